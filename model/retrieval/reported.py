"""Whether an English query tells of something that is said, and what the speaker's own words may have been."""

import re

SAYING = re.compile(
    r"""\b(?: sa(?:ys?|id|ying) | told | repl(?:y|ies|ied) | beg(?:s|ged) | wants\ to\ know
        | (?: hop|describ|argu|promis|apologi[sz]|advis|announc|declar|accus|urg|assur|confid|prais|propos )(?:es|ed)
        | (?: tell|ask|explain|mention|answer|discuss|thank|warn|admit|recommend|claim|boast|brag|complain
            | confess|demand|insist|insult|plead|remark|remind|suggest|threaten|wonder )(?:s|es|ed|ing)?
        | (?: talk|speak )(?:s|ed|ing)? (?=.*\babout\b)  # "Talks to the camera" reports nothing that is said.
        )\b (?! \ the\ (?:phone|door)\b | \W*$ )
    """,
    re.IGNORECASE | re.VERBOSE,
)
THAT_CLAUSE = re.compile(
    r"""\b(?:he|she|they|someone|somebody)\ \w+(?:\ \w+)?\ that\ (?=\S+\ \S+\ \S)  # he points out that ...
      | \w(?:s|ed)\ that\ (?=(?:he|she|it|they|we|i|you|this|there)\b)             # Ann jokes that it ...
    """,
    re.IGNORECASE | re.VERBOSE,
)
DIRECT_SPEECH = re.compile(r"\b(?:I|[Ww]e|[Yy]ou|[Yy]our)\b")
""""Me" and "my" are left out, since people say them of what they have filmed."""
LINKING_WORDS = re.compile(r"^\s*(?:(?:him|her|them|us) )?(?:(?:that|to|about|of|for|whether|if) )?", re.IGNORECASE)
OWN_WORDS = {
    "s?he is": "I am",
    "s?he has": "I have",
    "s?he": "I",
    "(?:him|her)self": "myself",
    "his|her|their": "my",
    "him": "you",
    "they": "we",
}


def reports_speech(text: str) -> bool:
    """True for "she says that it is late" and "I am late", and false for "a man talks to the camera"."""
    return any(pattern.search(text) for pattern in (SAYING, THAT_CLAUSE, DIRECT_SPEECH))


def as_spoken(text: str) -> str:
    """From "she complains that she is late" to "I am late". A text that reports no speech stays as it is."""
    report = THAT_CLAUSE.search(text) or SAYING.search(text)
    if not report:
        return text
    spoken = LINKING_WORDS.sub("", text[report.end() :])
    for third_person, first_person in OWN_WORDS.items():
        spoken = re.sub(rf"\b(?:{third_person})\b", first_person, spoken, flags=re.IGNORECASE)
    return spoken or text
