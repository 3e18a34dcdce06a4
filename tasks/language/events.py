"""Splits an English query into events, in the order in which they happen, without a language model."""

import itertools
import re
from typing import NamedTuple

from ...base.quotes import QUOTATION
from .verbs import AUXILIARIES, CLAUSE_OPENERS, Word, parse, usual_tag

SPLITTER_VERSION = 2
"""Raise it when a query gets other events or another count of verbs: stored splits are keyed by it."""
MAX_EVENTS = 8
CONNECTIVE = re.compile(r"\b(?:and|then|before|after|afterwards?|followed)\b", re.IGNORECASE)
DOTTED = re.compile(r"(?<![\w.'’])(\w+(?:\.\w+)*)\.(?=\s+(\w+\.?)|[,;])")
IDIOM = re.compile(
    r"""\b(?:now\s+and\s+then | then\s+and\s+(?:there|now) | (?:since|until|till|from|the|even)\s+then
      | (?:^|(?<=,\s))(?:by|back|just)\s+then | (?:by|back)\s+then(?=\W*$)
      | (?!her|you)(\w{3,})\s+after\s+(?=(?-i:[a-z]))\1 | one\s+(?:\w+\s+)?after\s+(?:another|the\s+other))\b""",
    re.IGNORECASE | re.VERBOSE,
)
THEN = re.compile(
    r"""(?:[,;.]\s*|\s+)(?:and\s+)?
        (?:then|after\s+(?:that|which|this)(?=,|\s+(?!\w+ing\b))|afterwards?|followed\s+by)\b,?
      | (?:[,;.]\s*(?:and\s+)?|\s+and\s+)(?:next(?!\s+(?:to|door)\b)|later|finally|lastly)\b,?
      | \s+and\s+after\s+that\b | ; | [.!?]\s+(?=\w)(?!before\s+that\b)""",
    re.IGNORECASE | re.VERBOSE,
)
OPENING = re.compile(r"^\W*(?:(?:at\s+)?first(?!\s+(?:person|aid|class|lady)\b)|then|next(?!\s+to\b))\b,?", re.I)
OPENING_TAGS = {"PRP", "PRP$", "DT", "RB", "IN", "EX"}
FRONTED = re.compile(r"^(before|after|once)\s+(.+?),\s*(?!and\b|or\b)(.+)$", re.IGNORECASE)
BETWEEN = re.compile(r"[,.]?\s+(?:(?:and|but)\s+)?(?:(?:just|right|shortly)\s+)?(before(?:\s+that,?)?|after)\s+", re.I)
# "A boy riding a bike" can be an event, but not in "runs after a boy riding a bike".
PLACED = re.compile(
    r"""\b(?:(?:look|run|runn|ran|chas|rac|go|went|hurri|hurry|rush|follow|up)(?:e?s|e|ed|ing)?,?\s+after
      | (?:stand|stood|sit|sitt|sat|kneel|knelt|bow|pos|appear)(?:e?s|e|ed|ing)?,?\s+before)\s+$""",
    re.IGNORECASE | re.VERBOSE,
)

# Something new that is described at length is a scene to look for, even without a verb.
SCENE = re.compile(r"an?(?:\s+(?!and\b)\w+){4}", re.IGNORECASE)


class Event(NamedTuple):
    text: str
    stated: bool = True
    """False for a step that a language model inferred."""
    clause: str | None = None
    """The clause that it shares with other events, if they are joined by no more than "and"."""


class Seals:
    """Puts one letter that the query lacks in place of each stretch that must not be cut, and puts them back."""

    def __init__(self, query: str) -> None:
        self._letters = (letter for letter in map(chr, itertools.count(0x20000)) if letter not in query)
        self._texts: dict[int, str] = {}

    def seal(self, text: str) -> str:
        letter = next(self._letters)
        self._texts[ord(letter)] = text
        return letter

    def open(self, text: str) -> str:
        return text.translate(self._texts)


def split_events(query: str) -> list[Event]:
    whole, seals = [Event(query.strip())], Seals(query)
    text = " ".join(QUOTATION.sub(lambda match: seals.seal(match[0]), query).split())
    text = IDIOM.sub(lambda match: seals.seal(match[0]), text)
    # In this order, a plain search is spared the loading of the tagger.
    if not (CONNECTIVE.search(text) or (re.search(r"[,;.!?]", text.rstrip(" .!?")) and _is_english(text))):
        return whole
    text = DOTTED.sub(lambda match: _sealed_if_abbreviated(match, seals), text)
    events = [Event(seals.open(action), clause=clause and seals.open(clause)) for action, clause in _events(text)]
    if len(events) > MAX_EVENTS:
        events[MAX_EVENTS - 1 :] = [Event(", ".join(event.text for event in events[MAX_EVENTS - 1 :]))]
    return events if len(events) > 1 else whole


def _is_english(text: str) -> bool:
    """Names say nothing of the language, so capitalised words are left out."""
    words = [word for word in re.findall(r"[^\W\d]{2,}", text) if not word.istitle()]
    return sum(usual_tag(word.lower()) not in {None, "FW"} for word in words) > 2 / 3 * len(words)


def _sealed_if_abbreviated(match: re.Match[str], seals: Seals) -> str:
    word, following = match[1], match[2] or ""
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
    # In "they land in the U.S. He waves", the full stop ends the sentence too.
    opens_sentence = following[1:].islower() and following.istitle() and usual_tag(following.lower()) in OPENING_TAGS
    return word.replace(".", seals.seal(".")) + seals.seal(".") + "." * opens_sentence


def _events(text: str) -> list[tuple[str, str | None]]:
    """Each action, with the clause that it shares with others."""
    events, subject = [], ""
    for part in THEN.split(OPENING.sub("", text)):
        clauses = _clauses(part.strip(" ,.;"))
        subject = next((found for _, clause in clauses if (found := _subject(clause))), subject)
        for _, clause in sorted(clauses):
            actions = _actions(clause, subject)
            events += [(action, clause if len(actions) > 1 else None) for action in actions]
    return events


def _clauses(text: str) -> list[tuple[tuple[int, ...], str]]:
    """The clauses around "before" and "after" as they are written, each with a key that sorts them in time."""
    if not (cut := _cut_in_time(text)):
        return [((), text)] if re.search(r"\w", text) else []
    left, right, swapped = cut
    sides = ((int(swapped), left), (int(not swapped), right))
    return [((rank, *key), clause) for rank, side in sides for key, clause in _clauses(side)]


def _cut_in_time(text: str) -> tuple[str, str, bool] | None:
    """The two sides of the first "before" or "after" that orders events, and whether the second happens first."""
    fronted = FRONTED.match(text) or FRONTED.match(_with_comma(text))
    # A long phrase that a comma sets off is a scene too.
    if fronted and (len(fronted[2].split()) >= 4 or _tells_event(fronted[2])):
        return fronted[2], fronted[3], fronted[1].lower() == "before"
    for match in BETWEEN.finditer(text):
        word, *that = match[1].lower().split()
        left, right = text[: match.start()], text[match.end() :]
        placed = bool(PLACED.search(text[: match.end()][-40:]))
        if that or _tells_event(right, placed) or (word == "after" and not placed and SCENE.match(right)):
            return left, right, word == "after" or bool(that)
    return None


def _tells_event(text: str, placed: bool = False) -> bool:
    """Whether `text` begins with a clause or a gerund, and not with a mere noun phrase such as "dinner"."""
    text = f"after {_beginning(text)}"
    for previous, word in itertools.pairwise(parse(text)):
        if word.lower in {"and", ","} and _opens_clause(text[word.end :]):
            break
        if word.lower in CLAUSE_OPENERS and (placed or word.lower != "who"):
            break
        if previous.start == 0 and word.tag == "VBG":
            return True
        if word.verb or word.tag == "MD" or word.lower in AUXILIARIES | {"he", "she", "they", "we", "i"}:
            is_participle = previous.start > 0 and (word.lower.endswith("ing") or word.tag == "VBN")
            return previous.lower not in {"and", ",", "to"} and not (placed and is_participle)
    return False


def _beginning(text: str) -> str:
    """Enough for a subject and its verb. To parse all the rest at each word would take quadratic time."""
    return " ".join(text.split(maxsplit=16)[:16])


def _with_comma(text: str) -> str:
    """Put the comma into "after a car stops a dog barks"."""
    words = parse(text) if text.lower().startswith(("before ", "after ", "once ")) else []
    first_verb = next((index for index, word in enumerate(words) if word.verb), len(words))
    for previous, word in itertools.pairwise(words[first_verb:]):
        if previous.tag not in {"CC", "DT"} and _opens_clause(text[word.start :]):
            return f"{text[: previous.end]}, {text[word.start :]}"
    return text


def _actions(clause: str, subject: str) -> list[str]:
    """Cut "A walks in and sits down" at each joined verb, and give a subject to the parts that have none."""
    lead = "he " if _opens_with_verb(clause) else ""
    text = lead + clause
    words = parse(text)[bool(lead) :]
    pieces: list[list[Word]] = [[]]
    for index, word in enumerate(words):
        joins = word.lower in {"and", ","} and any(earlier.verb for earlier in pieces[-1])
        if joins and _opens_action(words[index + 1 :], text[word.end :]):
            pieces.append([])
        else:
            pieces[-1].append(word)
    actions = []
    for piece in pieces:
        action = text[piece[0].start : piece[-1].end].strip(" ,")
        if _leads_with_verb(piece):
            actions.append(f"{subject} {action}".strip())
        else:
            subject = _subject(action) or subject
            actions.append(action)
    return actions


def _opens_with_verb(clause: str) -> bool:
    """Whether a clause such as "hands Park a coffee" reads as a predicate once it follows a subject."""
    alone, words = parse(clause), parse(f"he {clause}")[1:]
    is_subject = len(alone) > 1 and alone[1].verb and not alone[0].verb
    is_noun = [word.tag for word in alone[:2]] == ["NN", "IN"] and not alone[0].lower.endswith("ing")  # man in black
    return _leads_with_verb(words) and not (is_subject or is_noun)


def _leads_with_verb(words: list[Word]) -> bool:
    first = next((word for word in words if word.tag != "RB"), None)
    return first is not None and (first.verb or first.lower in AUXILIARIES)


def _opens_action(words: list[Word], text: str) -> bool:
    return _opens_clause(text) or (_leads_with_verb(words) and not words[0].lower.endswith("ing"))


def _opens_clause(text: str) -> bool:
    """Whether `text` begins with a subject and a verb in a simple tense. "A man is talking" goes on meanwhile."""
    words = parse(_beginning(text))
    verb = next((index for index, word in enumerate(words) if word.verb), 0)
    subject = " ".join(word.tag for word in words[:verb])
    is_simple = verb > 0 and words[verb].lower.endswith(("s", "ed")) and words[verb].lower not in AUXILIARIES
    return is_simple and bool(re.fullmatch(r"PRP|NNP|(DT|PRP\$)( JJ| NN)* NN", subject))


def _subject(text: str) -> str:
    if _opens_with_verb(text):
        return ""
    first = next((word for word in parse(text) if word.verb or word.lower in AUXILIARIES), None)
    return text[: first.start].strip() if first else ""
