"""Splits an English query into events, in the order in which they happen, without a language model.

The query is cut three times: at words such as "then", around "before" and "after", and where "and" joins two verbs.
Quotations, idioms and abbreviations are masked first, so that no cut falls inside them.
"""

import itertools
import re
from typing import NamedTuple

from ...base.quotes import QUOTATION
from .verbs import AUXILIARIES, CLAUSE_OPENERS, Word, parse, usual_tag

SPLITTER_VERSION = 2
"""Raise it when a query gets other events or another count of verbs: stored splits are keyed by it."""
MAX_EVENTS = 8

CONNECTIVE = re.compile(r"\b(?:and|then|before|after|afterwards?|followed)\b", re.IGNORECASE)
# A word with a full stop, which may be an abbreviation, and the word that follows it.
DOTTED = re.compile(r"(?<![\w.'’])(\w+(?:\.\w+)*)\.(?=\s+(\w+\.?)|[,;])")
# The capitalised words with these tags start a sentence, and are not names.
OPENING_TAGS = {"PRP", "PRP$", "DT", "RB", "IN", "EX"}
# Phrases in which "then" or "after" orders nothing: "now and then", "day after day".
IDIOM = re.compile(
    r"""\b(?:now\s+and\s+then | then\s+and\s+(?:there|now) | (?:since|until|till|from|the|even)\s+then
      | (?:^|(?<=,\s))(?:by|back|just)\s+then | (?:by|back)\s+then(?=\W*$)
      | (?!her|you)(\w{3,})\s+after\s+(?=(?-i:[a-z]))\1 | one\s+(?:\w+\s+)?after\s+(?:another|the\s+other))\b""",
    re.IGNORECASE | re.VERBOSE,
)
# What separates events that are told in the order in which they happen.
THEN = re.compile(
    r"""(?:[,;.]\s*|\s+)(?:and\s+)?
        (?:then|after\s+(?:that|which|this)(?=,|\s+(?!\w+ing\b))|afterwards?|followed\s+by)\b,?
      | (?:[,;.]\s*(?:and\s+)?|\s+and\s+)(?:next(?!\s+(?:to|door)\b)|later|finally|lastly)\b,?
      | \s+and\s+after\s+that\b | ; | [.!?]\s+(?=\w)(?!before\s+that\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# A leading "first", "then" or "next", which is no part of the event.
OPENING = re.compile(r"^\W*(?:(?:at\s+)?first(?!\s+(?:person|aid|class|lady)\b)|then|next(?!\s+to\b))\b,?", re.I)
# "After he sits down, he eats."
FRONTED = re.compile(r"^(before|after|once)\s+(.+?),\s*(?!and\b|or\b)(.+)$", re.IGNORECASE)
# "He eats after he sits down."
BETWEEN = re.compile(r"[,.]?\s+(?:(?:and|but)\s+)?(?:(?:just|right|shortly)\s+)?(before(?:\s+that,?)?|after)\s+", re.I)
# "Before" or "after" as a place. "A boy riding a bike" can be an event, but not in "runs after a boy riding a bike".
SPATIAL = re.compile(
    r"""\b(?:(?:look|run|runn|ran|chas|rac|go|went|hurri|hurry|rush|follow|up)(?:e?s|e|ed|ing)?,?\s+after
      | (?:stand|stood|sit|sitt|sat|kneel|knelt|bow|pos|appear)(?:e?s|e|ed|ing)?,?\s+before)\s+$""",
    re.IGNORECASE | re.VERBOSE,
)

# Something new that is described at length is a scene to look for, even without a verb.
SCENE = re.compile(r"an?(?:\s+(?!and\b)\w+){4}", re.IGNORECASE)
SUBJECT_PRONOUNS = {"he", "she", "they", "we", "i"}
# The tags of a short subject: a pronoun, a name, or a phrase such as "the old man".
SUBJECT_TAGS = re.compile(r"PRP|NNP|(DT|PRP\$)( JJ| NN)* NN")


class Event(NamedTuple):
    text: str
    stated: bool = True
    """False for a step that a language model inferred."""
    clause: str | None = None
    """The clause that it shares with other events, if they are joined by no more than "and"."""


class Clause(NamedTuple):
    time_order: tuple[int, ...]
    """Sorting by this puts the clauses of a sentence in the order in which they happen."""
    text: str


class TemporalCut(NamedTuple):
    """The two sides of a "before" or an "after", in the order in which they are written."""

    left: str
    right: str
    right_happens_first: bool


class Masks:
    """Replaces text that must not be cut with a placeholder letter that the query lacks, and restores it later."""

    def __init__(self, query: str) -> None:
        rare_letters = map(chr, itertools.count(0x20000))
        self._placeholders = (letter for letter in rare_letters if letter not in query)
        self._originals: dict[int, str] = {}

    def mask(self, text: str) -> str:
        placeholder = next(self._placeholders)
        self._originals[ord(placeholder)] = text
        return placeholder

    def restore(self, text: str) -> str:
        return text.translate(self._originals)


def split_events(query: str) -> list[Event]:
    unsplit = [Event(query.strip())]
    masks = Masks(query)
    text = QUOTATION.sub(lambda match: masks.mask(match[0]), query)
    text = " ".join(text.split())
    text = IDIOM.sub(lambda match: masks.mask(match[0]), text)
    if not _may_have_several_events(text):
        return unsplit
    text = DOTTED.sub(lambda match: _mask_abbreviation(match, masks), text)

    events = []
    for event in _events(text):
        clause = masks.restore(event.clause) if event.clause else None
        events.append(Event(masks.restore(event.text), clause=clause))
    if len(events) <= 1:
        return unsplit
    if len(events) > MAX_EVENTS:
        merged_rest = Event(", ".join(event.text for event in events[MAX_EVENTS - 1 :]))
        return [*events[: MAX_EVENTS - 1], merged_rest]
    return events


def _may_have_several_events(text: str) -> bool:
    if CONNECTIVE.search(text):
        return True
    # Punctuation is tested first, so that a plain search does not have to load the tagger.
    has_inner_punctuation = re.search(r"[,;.!?]", text.rstrip(" .!?")) is not None
    return has_inner_punctuation and _is_english(text)


def _is_english(text: str) -> bool:
    """Names say nothing of the language, so capitalised words are left out."""
    words = [word for word in re.findall(r"[^\W\d]{2,}", text) if not word.istitle()]
    english_words = [word for word in words if usual_tag(word.lower()) not in {None, "FW"}]
    return len(english_words) > 2 / 3 * len(words)


def _mask_abbreviation(match: re.Match[str], masks: Masks) -> str:
    """The text of a `DOTTED` match, with its full stops masked if it is an abbreviation."""
    word = match[1]
    following = match[2] or ""
    is_known = usual_tag(word.lower()) is not None
    is_abbreviated = (
        re.fullmatch(r"(?:[a-z]{1,2}\.)*[a-z]|[b-df-hj-np-tv-xz]+", word, re.IGNORECASE)  # U.S., J., Sgt.
        or (len(word) <= 4 and usual_tag(f"{word}.") in {"NNP", "FW"})  # Prof.
        or following.isdigit()  # fig. 2
        or (not is_known and word.islower() and following.islower())  # approx.
        or (not is_known and word.istitle() and match.start() == 0)  # Insp.
    )
    if not is_abbreviated:
        return match[0]
    masked = word.replace(".", masks.mask(".")) + masks.mask(".")
    # In "they land in the U.S. He waves", the full stop ends the sentence too.
    ends_sentence = following[1:].islower() and following.istitle() and usual_tag(following.lower()) in OPENING_TAGS
    return f"{masked}." if ends_sentence else masked


def _events(text: str) -> list[Event]:
    """The events of a masked query, in order of time. One without a subject takes the latest that was named."""
    events = []
    subject = ""
    for part in THEN.split(OPENING.sub("", text)):
        clauses = _clauses(part.strip(" ,.;"))
        subject = _first_subject(clauses) or subject
        for clause in sorted(clauses):
            actions = _actions(clause.text, subject)
            shared_clause = clause.text if len(actions) > 1 else None
            events += [Event(action, clause=shared_clause) for action in actions]
    return events


def _first_subject(clauses: list[Clause]) -> str:
    for clause in clauses:
        subject = _subject(clause.text)
        if subject:
            return subject
    return ""


def _clauses(text: str, time_order: tuple[int, ...] = ()) -> list[Clause]:
    """The clauses around "before" and "after", in the order in which they are written."""
    cut = _temporal_cut(text)
    if cut is None:
        has_words = re.search(r"\w", text) is not None
        return [Clause(time_order, text)] if has_words else []
    earlier = (*time_order, 0)
    later = (*time_order, 1)
    if cut.right_happens_first:
        return _clauses(cut.left, later) + _clauses(cut.right, earlier)
    return _clauses(cut.left, earlier) + _clauses(cut.right, later)


def _temporal_cut(text: str) -> TemporalCut | None:
    """The cut at the first "before" or "after" that orders events."""
    fronted = FRONTED.match(text) or FRONTED.match(_with_comma(text))
    if fronted:
        connective, left, right = fronted.groups()
        # A long phrase that a comma sets off is a scene too.
        if len(left.split()) >= 4 or _tells_event(left):
            return TemporalCut(left, right, right_happens_first=connective.lower() == "before")

    for match in BETWEEN.finditer(text):
        connective = match[1].lower()
        left = text[: match.start()]
        right = text[match.end() :]
        if connective.endswith(("that", "that,")):  # "He eats. Before that, he cooks."
            return TemporalCut(left, right, right_happens_first=True)
        is_spatial = SPATIAL.search(text[: match.end()][-40:]) is not None
        follows_scene = connective == "after" and not is_spatial and SCENE.match(right)
        if _tells_event(right, is_spatial) or follows_scene:
            return TemporalCut(left, right, right_happens_first=connective == "after")
    return None


def _tells_event(text: str, is_spatial: bool = False) -> bool:
    """Whether `text` begins with a clause or a gerund, and not with a mere noun phrase such as "dinner"."""
    text = f"after {_beginning(text)}"
    for previous, word in itertools.pairwise(parse(text)):
        if word.lower in {"and", ","} and _opens_clause(text[word.end :]):
            return False
        if word.lower in CLAUSE_OPENERS and (is_spatial or word.lower != "who"):
            return False
        is_first_word = previous.start == 0
        if is_first_word and word.tag == "VBG":
            return True
        if _is_verb_or_auxiliary(word) or word.tag == "MD" or word.lower in SUBJECT_PRONOUNS:
            if previous.lower in {"and", ",", "to"}:
                return False
            is_participle = not is_first_word and (word.lower.endswith("ing") or word.tag == "VBN")
            return not (is_spatial and is_participle)
    return False


def _beginning(text: str) -> str:
    """Enough for a subject and its verb. To parse all the rest at each word would take quadratic time."""
    return " ".join(text.split(maxsplit=16)[:16])


def _with_comma(text: str) -> str:
    """Put the comma into "after a car stops a dog barks"."""
    if not text.lower().startswith(("before ", "after ", "once ")):
        return text
    from_first_verb = itertools.dropwhile(lambda word: not word.verb, parse(text))
    for previous, word in itertools.pairwise(from_first_verb):
        if previous.tag not in {"CC", "DT"} and _opens_clause(text[word.start :]):
            return f"{text[: previous.end]}, {text[word.start :]}"
    return text


def _actions(clause: str, subject: str) -> list[str]:
    """Cut "A walks in and sits down" at each joined verb, and give a subject to the parts that have none."""
    if _opens_with_verb(clause):
        text = f"he {clause}"  # The tagger needs a subject to recognise the verb.
        words = parse(text)[1:]
    else:
        text = clause
        words = parse(text)

    actions = []
    for phrase in _cut_at_joined_verbs(words, text):
        action = text[phrase[0].start : phrase[-1].end].strip(" ,")
        if _leads_with_verb(phrase):
            actions.append(f"{subject} {action}".strip())
        else:
            subject = _subject(action) or subject
            actions.append(action)
    return actions


def _cut_at_joined_verbs(words: list[Word], text: str) -> list[list[Word]]:
    """The words of each action, without the "and" or the comma between them."""
    phrases: list[list[Word]] = [[]]
    for index, word in enumerate(words):
        may_end_phrase = word.lower in {"and", ","} and any(earlier.verb for earlier in phrases[-1])
        if may_end_phrase and _opens_action(words[index + 1 :], text[word.end :]):
            phrases.append([])
        else:
            phrases[-1].append(word)
    return phrases


def _opens_with_verb(clause: str) -> bool:
    """Whether a clause such as "hands Park a coffee" reads as a predicate once it follows a subject."""
    words = parse(clause)
    if len(words) > 1 and words[1].verb and not words[0].verb:
        return False  # Its first word is the subject.
    first_tags = [word.tag for word in words[:2]]
    if first_tags == ["NN", "IN"] and not words[0].lower.endswith("ing"):
        return False  # "man in black"
    return _leads_with_verb(parse(f"he {clause}")[1:])


def _leads_with_verb(words: list[Word]) -> bool:
    """Whether the first word that is no adverb is a verb."""
    for word in words:
        if word.tag != "RB":
            return _is_verb_or_auxiliary(word)
    return False


def _is_verb_or_auxiliary(word: Word) -> bool:
    return word.verb or word.lower in AUXILIARIES


def _opens_action(words: list[Word], text: str) -> bool:
    if _opens_clause(text):
        return True
    return _leads_with_verb(words) and not words[0].lower.endswith("ing")


def _opens_clause(text: str) -> bool:
    """Whether `text` begins with a subject and a verb in a simple tense. "A man is talking" goes on meanwhile."""
    subject_tags = []
    for word in parse(_beginning(text)):
        if word.verb:
            is_simple_tense = word.lower.endswith(("s", "ed")) and word.lower not in AUXILIARIES
            return is_simple_tense and SUBJECT_TAGS.fullmatch(" ".join(subject_tags)) is not None
        subject_tags.append(word.tag)
    return False


def _subject(text: str) -> str:
    """What stands before the first verb."""
    if _opens_with_verb(text):
        return ""
    for word in parse(text):
        if _is_verb_or_auxiliary(word):
            return text[: word.start].strip()
    return ""
