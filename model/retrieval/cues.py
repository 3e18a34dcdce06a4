"""What the wording of an English query tells that no frame can."""

import re

SAYING = re.compile(
    r"""\b(?: sa(?:ys?|id|ying) | told | (?:hop|describ|argu|promis|apologi[sz]|advis)(?:es|ed)
        | (?:tell|talk|speak|ask|explain|mention|answer|discuss|thank|warn|admit|recommend|claim)(?:s|ed|ing)? )\b
        (?! \s(?:to|with|on|into|at)\b | \W*$)""",
    re.IGNORECASE | re.VERBOSE,
)
WHOLE = r"(?:the|this)\ (?:video|clip|film|movie|episode|talk|lecture|recording)"
PLACE = r"""(?: \b(?:{adjectives})\ (?:credits?|titles?|shot|scene|sequence|logo|slide) | \b{noun}
    | \b(?:at|in|near|towards?)\ the\ (?:very\ )?(?:{ends})
      (?: \ of\ {whole} | (?=[,.;]|$|\ (?:an?|the|he|she|they|we|there)\b) )
    | \b{whole}\ (?:{verbs})s | \bto\ (?:{verbs})\ {whole} )\b"""
START, END = (
    re.compile(PLACE.format(whole=WHOLE, **words), re.IGNORECASE | re.VERBOSE)
    for words in (
        {"adjectives": "opening|first", "noun": "intro", "ends": "start|beginning", "verbs": "start|begin|open"},
        {"adjectives": "closing|end|ending|final|last", "noun": "outro", "ends": "end", "verbs": "end|close"},
    )
)


def reports_speech(text: str) -> bool:
    """As "she says that it is late" does, and "a man talks to the camera" does not."""
    return bool(SAYING.search(text))


def stated_place(text: str) -> int:
    """-1 for "the opening titles", 1 for "at the end of the film", and 0 for most, such as "at the end of a pier"."""
    return bool(END.search(text)) - bool(START.search(text))
