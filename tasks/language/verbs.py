"""Finds the verbs of an English sentence.

TextBlob's tagger gives each word its most common tag, so "hands" is always a noun. A lexicon says which words can
be verbs, and their neighbours decide.
"""

import functools
import re
from dataclasses import dataclass

from ...base.imports import import_alone

TAGGER = "textblob.en"
"""Imported alone: its package imports NLTK, and that SciPy and scikit-learn, which take seconds."""
WORD = re.compile(r"(?:Mrs?|Ms|Dr|St)\.|\d+(?:[.,:]\d+)+|\w+(?:-\w+)*|['’]\w+|[^\w\s]")
AUXILIARIES = {"is", "are", "was", "were", "be", "been", "being", "am", "has", "have", "had", "do", "does", "did"}
DETERMINERS = {"DT", "PRP$", "POS", "CD"}
SUBJECTS = {"NN", "NNS", "NNP", "NNPS", "PRP", "WP", "WDT"}
AFTER_A_VERB = {"DT", "PRP", "PRP$", "NNP", "IN", "RP", "TO", "RB", "CD"}
JOINERS = {"and", "then", ",", "but"}
CLAUSE_OPENERS = {"while", "when", "as", "after", "before", "because", "who", "until", "that", "then", "."}


@dataclass
class Word:
    text: str
    start: int
    end: int
    tag: str
    verb: bool = False

    @property
    def lower(self) -> str:
        return self.text.lower()


def parse(sentence: str) -> list[Word]:
    """The sentence's words, with its verbs marked. An auxiliary and its participle count as one verb."""
    matches = list(WORD.finditer(sentence))
    tags = import_alone(TAGGER).parser.find_tags([match[0] for match in matches])
    words = [Word(match[0], *match.span(), tag) for match, (_, tag) in zip(matches, tags, strict=True)]
    for word in words[1:]:
        if word.text.istitle() and word.tag not in {"PRP", "DT", "RB", "IN", "PRP$", "CC"}:
            word.tag = "NNP"
    earlier: list[Word] = []
    clause_has_verb = False
    for index, word in enumerate(words):
        later = [w for w in words[index + 1 : index + 4] if not _is_filler(w)]
        word.verb = _is_verb(word, earlier, later[0] if later else None, clause_has_verb)
        clause_has_verb = word.verb or (clause_has_verb and word.lower not in CLAUSE_OPENERS)
        if word.tag != "RB" or word.lower == "then":
            earlier.append(word)
    return words


def usual_tag(word: str) -> str | None:
    """None for a word that is not in the tagger's English lexicon, which lists abbreviations with their full stop."""
    return import_alone(TAGGER).lexicon.get(word)


def count_verbs(sentence: str) -> int:
    return sum(word.verb for word in parse(sentence))


def _is_filler(word: Word) -> bool:
    return word.lower.endswith("ly") or word.lower in {"not", "also", "still", "'t", "’t"}


def _is_verb(word: Word, earlier: list[Word], following: Word | None, clause_has_verb: bool) -> bool:
    previous = earlier[-1] if earlier else None
    if word.lower in AUXILIARIES:
        return following is None or not following.tag.startswith("VB")
    if word.tag in {"NNP", "MD"} or not _can_be_verb(word.lower):
        return False
    if previous is None:
        return word.tag.startswith("VB") and (following is None or not following.lower.endswith("s"))
    takes_object = following is not None and following.tag in AFTER_A_VERB and following.lower != "of"
    gerund = word.lower.endswith("ing")
    if previous.tag in DETERMINERS and previous.lower not in {"her", "both", "that", "all", "another", "one"}:
        return False
    if word.tag.startswith("VB"):
        if previous.tag == "JJ":
            return word.tag == "VBZ" or (gerund and takes_object)
        if previous.tag == "IN" and previous.lower not in CLAUSE_OPENERS:
            return gerund
        return word.tag != "VB" or previous.lower != "her" or takes_object
    if word.tag not in {"NN", "NNS", "JJ"}:
        return False
    if gerund:
        return previous.lower in AUXILIARIES | CLAUSE_OPENERS or (takes_object and previous.tag != "JJ")
    if previous.tag in {"TO", "MD"}:
        return following is not None and following.tag in {"DT", "PRP", "PRP$", "NNP", "RP"}
    third_person = word.lower.endswith("s") and not word.lower.endswith("ss")
    if previous.lower in JOINERS:
        last_verb = next((w for w in reversed(earlier) if w.verb), None)
        agrees = last_verb is not None and last_verb.lower.endswith("s") == third_person
        return agrees and (takes_object or previous.lower == "then" or (third_person and word.lower in GESTURES))
    if previous.tag in SUBJECTS and not previous.verb:
        if not clause_has_verb:
            return (third_person or takes_object) and not (following and following.tag in {"VBZ", "VBP"})
        return third_person and previous.tag in {"NNP", "PRP"} and len(earlier) > 1 and earlier[-2].lower in JOINERS
    return False


# Verbs that end a sentence without an object, where the tagger sees a plural noun.
GESTURES = {"leaves", "smiles", "nods", "laughs", "waves", "sighs", "shrugs", "exits", "drinks", "cries", "talks"}


@functools.lru_cache(maxsize=65536)
def _can_be_verb(word: str) -> bool:
    from lemminflect import getAllLemmas

    return bool(getAllLemmas(word, upos="VERB"))
