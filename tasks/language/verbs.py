"""Finds the verbs of an English sentence.

TextBlob's tagger gives each word its most common tag, so "hands" is always a noun. A lexicon says which words can
be verbs, and their neighbours decide.

The tags are the Penn Treebank's: NN noun, NNP name, PRP pronoun, PRP$ possessive, DT determiner, JJ adjective,
RB adverb, IN preposition, RP particle, MD modal, CC conjunction, CD number, FW foreign word, and VB... for verbs.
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
# Determiners that can also stand for a noun, and so come before a verb: "both laugh".
STANDALONE_DETERMINERS = {"her", "both", "that", "all", "another", "one"}
NEVER_NAMES = {"PRP", "DT", "RB", "IN", "PRP$", "CC"}
SUBJECTS = {"NN", "NNS", "NNP", "NNPS", "PRP", "WP", "WDT"}
AFTER_A_VERB = {"DT", "PRP", "PRP$", "NNP", "IN", "RP", "TO", "RB", "CD"}
JOINERS = {"and", "then", ",", "but"}
CLAUSE_OPENERS = {"while", "when", "as", "after", "before", "because", "who", "until", "that", "then", "."}
# Verbs that end a sentence without an object, where the tagger sees a plural noun.
GESTURES = {"leaves", "smiles", "nods", "laughs", "waves", "sighs", "shrugs", "exits", "drinks", "cries", "talks"}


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
    words = _tagged_words(sentence)
    earlier: list[Word] = []
    clause_has_verb = False
    for index, word in enumerate(words):
        following = next((later for later in words[index + 1 : index + 4] if not _is_filler(later)), None)
        word.verb = _is_verb(word, earlier, following, clause_has_verb)
        if word.verb:
            clause_has_verb = True
        elif word.lower in CLAUSE_OPENERS:
            clause_has_verb = False
        # Adverbs are passed over, so that "he slowly waves" reads as "he waves".
        if word.tag != "RB" or word.lower == "then":
            earlier.append(word)
    return words


def _tagged_words(sentence: str) -> list[Word]:
    """Each word with its most common tag. A capitalised word inside the sentence is taken for a name."""
    matches = list(WORD.finditer(sentence))
    tags = import_alone(TAGGER).parser.find_tags([match[0] for match in matches])
    words = [Word(match[0], match.start(), match.end(), tag) for match, (_, tag) in zip(matches, tags, strict=True)]
    for word in words[1:]:
        if word.text.istitle() and word.tag not in NEVER_NAMES:
            word.tag = "NNP"
    return words


def usual_tag(word: str) -> str | None:
    """None for a word that is not in the tagger's English lexicon, which lists abbreviations with their full stop."""
    return import_alone(TAGGER).lexicon.get(word)


def count_verbs(sentence: str) -> int:
    return sum(word.verb for word in parse(sentence))


def _is_filler(word: Word) -> bool:
    return word.lower.endswith("ly") or word.lower in {"not", "also", "still", "'t", "’t"}


def _is_verb(word: Word, earlier: list[Word], following: Word | None, clause_has_verb: bool) -> bool:
    if word.lower in AUXILIARIES:
        return following is None or not following.tag.startswith("VB")
    if word.tag in {"NNP", "MD"} or not _can_be_verb(word.lower):
        return False
    if not earlier:
        return word.tag.startswith("VB") and (following is None or not following.lower.endswith("s"))
    previous = earlier[-1]
    if previous.tag in DETERMINERS and previous.lower not in STANDALONE_DETERMINERS:
        return False
    if word.tag.startswith("VB"):
        return _usual_verb_is_verb(word, previous, following)
    if word.tag in {"NN", "NNS", "JJ"}:
        return _usual_noun_is_verb(word, earlier, following, clause_has_verb)
    return False


def _usual_verb_is_verb(word: Word, previous: Word, following: Word | None) -> bool:
    """For a word that the tagger calls a verb, which "a long walk" or "for help" may still use as a noun."""
    is_gerund = word.lower.endswith("ing")
    if previous.tag == "JJ":
        return word.tag == "VBZ" or (is_gerund and _can_follow_verb(following))
    if previous.tag == "IN" and previous.lower not in CLAUSE_OPENERS:
        return is_gerund
    if word.tag == "VB" and previous.lower == "her":
        return _can_follow_verb(following)
    return True


def _usual_noun_is_verb(word: Word, earlier: list[Word], following: Word | None, clause_has_verb: bool) -> bool:
    """For a word that the tagger calls a noun or an adjective, such as "hands" in "she hands him a cup"."""
    previous = earlier[-1]
    takes_object = _can_follow_verb(following)
    is_third_person = word.lower.endswith("s") and not word.lower.endswith("ss")

    if word.lower.endswith("ing"):
        return previous.lower in AUXILIARIES | CLAUSE_OPENERS or (takes_object and previous.tag != "JJ")
    if previous.tag in {"TO", "MD"}:  # "to hand him a cup"
        return following is not None and following.tag in {"DT", "PRP", "PRP$", "NNP", "RP"}
    if previous.lower in JOINERS:  # "walks in and hands him a cup", where both verbs have the same form
        last_verb = next((earlier_word for earlier_word in reversed(earlier) if earlier_word.verb), None)
        if last_verb is None or last_verb.lower.endswith("s") != is_third_person:
            return False
        return takes_object or previous.lower == "then" or (is_third_person and word.lower in GESTURES)
    if previous.tag not in SUBJECTS or previous.verb:
        return False
    if not clause_has_verb:
        real_verb_follows = following is not None and following.tag in {"VBZ", "VBP"}
        return (is_third_person or takes_object) and not real_verb_follows
    # In "Ross sits and Rachel waves", a second subject has a verb of its own.
    follows_new_subject = previous.tag in {"NNP", "PRP"} and len(earlier) > 1 and earlier[-2].lower in JOINERS
    return is_third_person and follows_new_subject


def _can_follow_verb(word: Word | None) -> bool:
    return word is not None and word.tag in AFTER_A_VERB and word.lower != "of"


@functools.lru_cache(maxsize=65536)
def _can_be_verb(word: str) -> bool:
    from lemminflect import getAllLemmas

    return bool(getAllLemmas(word, upos="VERB"))
