"""Whether words are a name as speech recognition misheard it: "cross skulls" or "Crusticles" for Kruskal.

Words are compared by their Metaphone codes, which keep the consonants as English says them. The words are terms, as
`terms.py` gives them.
"""

import re

import jellyfish
import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel, Levenshtein

from .spelling import REAL_WORD_FREQUENCY, english_frequency

MISHEARD = 0.85
"""What a line is worth that holds a name only by its sound."""
SHORTEST_SOUND = 4
"""A name with a shorter code sounds like too much else."""
DISTINCT_SOUND = 5
"""From this length on, a code may differ by one consonant, or be that of two real words."""
LEAST_SHARED_LETTERS = 0.7
"""Metaphone ignores vowels, so the spellings must be this much alike too."""
INVENTED_FREQUENCY = 1e-7
"""A word that is rarer in English may be one that speech recognition made up."""
COMMON_FREQUENCY = 2e-5
ENGLISH_SHARE = 0.4
"""Over 80% of the words in English speech are that common in English, and up to 20% of those in another language."""
VOWELS = "AEIOU"

Words = tuple[str, ...]
Mishearings = dict[str, list[Words]]
"""For each name, the words that stand for it."""


class Sounds:
    """The sound of every term in a vocabulary."""

    def __init__(self, vocabulary: list[str]) -> None:
        self._vocabulary = vocabulary
        self._sounds = [sound_of(term) for term in vocabulary]

    def mishearings(self, name: str, tokens: np.ndarray) -> list[Words]:
        """The pairs of neighbours in `tokens`, and then the single words, that sound like `name`."""
        sound = sound_of(name)
        near = process.extract(sound, self._sounds, scorer=Levenshtein.distance, score_cutoff=1, limit=None)
        single_words = [(self._vocabulary[token],) for _, _, token in near]
        candidates = [*sorted(self._pairs(sound, tokens)), *sorted(single_words)]
        return [words for words in candidates if sounds_like(name, words)]

    def _pairs(self, sound: str, tokens: np.ndarray) -> list[Words]:
        """Neighbours of which the first begins as `sound` does, and the second ends as it does."""
        may_begin = np.array([sound.startswith(part) for part in self._sounds], bool)
        may_end = np.array([sound.endswith(part.lstrip(VOWELS)) for part in self._sounds], bool)
        lengths = np.array([len(part) for part in self._sounds], int)
        positions = np.flatnonzero(may_begin[tokens[:-1]])
        first, second = tokens[positions], tokens[positions + 1]
        is_long_enough = lengths[first] + lengths[second] >= len(sound) - 1  # The first may have lost its final S.
        is_pair = may_end[second] & is_long_enough
        pairs = set(zip(first[is_pair].tolist(), second[is_pair].tolist(), strict=True))
        return [(self._vocabulary[first], self._vocabulary[second]) for first, second in pairs]


def with_names(line: list[str], mishearings: Mishearings) -> list[str]:
    """The words of a line, with each name in place of what it was misheard as."""
    text = f" {' '.join(line)} "
    for name, misheard_as in mishearings.items():
        for words in misheard_as:
            text = text.replace(f" {' '.join(words)} ", f" {name} ")
    return text.split()


def is_english(words: list[str]) -> bool:
    """In another language, every word would pass for an invented one."""
    common = [word for word in words if english_frequency(word) > COMMON_FREQUENCY]
    return len(common) >= ENGLISH_SHARE * len(words)


def sound_of(word: str) -> str:
    """A final S is dropped, so that "Kruskal" and "Kruskal's" are one name."""
    return jellyfish.metaphone(word).removesuffix("S")


def may_be_misheard(term: str) -> bool:
    """Speech recognition knows ordinary words, so only a name is sought by its sound."""
    return term.isascii() and term.isalpha() and len(sound_of(term)) >= SHORTEST_SOUND and not _is_ordinary(term)


def sounds_like(name: str, words: Words) -> bool:
    """An invented word shows that something was misheard. Real words may mean what they say, so must fit better."""
    heard = "".join(words)
    if name in words or not heard.isalpha():
        return False
    if Indel.normalized_similarity(_respelled(name), _respelled(heard)) < LEAST_SHARED_LETTERS:
        return False
    is_distinct = len(sound_of(name)) >= DISTINCT_SOUND
    edits = Levenshtein.distance(sound_of(name), sound_of(heard))
    if any(map(_is_invented, words)):
        return edits == 0 or (edits == 1 and is_distinct and len(words) == 1)
    return edits == 0 and is_distinct and len(words) > 1 and _syllables(name) == sum(map(_syllables, words))


def _is_ordinary(word: str) -> bool:
    """Common, or else in a dictionary, as "tricycle" is."""
    from lemminflect import getAllLemmas

    return english_frequency(word) > REAL_WORD_FREQUENCY or bool(getAllLemmas(word))


def _is_invented(word: str) -> bool:
    import wordfreq

    return wordfreq.get_frequency_dict("en", "large").get(word, 0.0) < INVENTED_FREQUENCY and not _is_ordinary(word)


def _respelled(word: str) -> str:
    """With one letter for the sounds that English writes in several ways."""
    word = re.sub("ck|q|c(?![eihy])", "k", word).replace("ph", "f").replace("y", "i").replace("z", "s")
    return re.sub(r"(.)\1+", r"\1", word).removesuffix("s")


def _syllables(word: str) -> int:
    without_silent_e = re.sub("(?<=[^aeiouyl])es?$", "", word)
    return max(1, len(re.findall("[aeiouy]+", without_silent_e)))
