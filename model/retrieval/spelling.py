"""Whether a word or phrase is in a line, allowing for letters that were misread or misheard.

`terms.py` splits a line into the pieces that are compared here, and `words.py` chooses the lines.
"""

import itertools

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

LOOKALIKE_DIGITS = str.maketrans("oilsbz", "011582")
"""The letters that OCR confuses with digits."""
REAL_WORD_FREQUENCY = 3e-6
"""A word that is commoner in English is a word of its own, and no misreading of another."""

MISREAD = 0.95
"""The similarity of a spelling that differs only by look-alike digits. Other edits lower it further."""
EDIT_COST = 0.5
"""It is multiplied by the share of the letters that are edited."""
LOST_DIGIT_COST = 0.2
INFLECTED = 0.8
"""The similarity of "houses" to "house"."""
OTHER_NUMBER = 0.6
"""The similarity of E-4418 to E-4417."""


def english_frequency(term: str) -> float:
    """Its share of the words in English text, or 0 for one that is rarer than one in a million."""
    import wordfreq

    if term.isdigit():
        return 10.0 ** -(2 + 1.2 * len(term))
    return wordfreq.get_frequency_dict("en", "small").get(term, 0.0)


def allowed_edits(term: str) -> int:
    """A word of up to three letters must be exact. A longer one may have one edit for every six, and at least one."""
    return 0 if len(term) <= 3 else max(1, len(term) // 6)


def joined_runs(pieces: list[str], longest: int) -> list[str]:
    """Every run of neighbouring pieces, joined, since spaces and hyphens are the first things to be misread."""
    return [run for first in range(len(pieces)) for run in _runs_from(pieces, first, longest)]


def similarity(term: str, spellings: list[str]) -> float:
    """1 if `term` is among `spellings`, less if only a misreading of it is, and 0 if none is."""
    if term in spellings:
        return 1.0
    if not term.isalpha():
        codes = (spelling.translate(LOOKALIKE_DIGITS) for spelling in spellings if not spelling.isalpha())
        if term.translate(LOOKALIKE_DIGITS) in codes:
            return MISREAD
    near = process.extract(term, spellings, scorer=Levenshtein.distance, score_cutoff=allowed_edits(term))
    return max((_similarity_of_near(term, spelling, edits) for spelling, edits, _ in near), default=0.0)


def phrase_similarity(phrase: str, before: list[str], line: list[str], after: list[str]) -> float:
    """As `similarity`, for a phrase without its spaces, in the pieces of a line.

    A phrase may reach into the lines before and after. It belongs to the line that holds its middle.
    """
    pieces = [*before, *line, *after]
    line_start = sum(map(len, before))
    line_end = line_start + sum(map(len, line))
    edits = allowed_edits(phrase)
    spellings = []
    offset = 0
    for first, piece in enumerate(pieces):
        if line_start <= offset + len(phrase) / 2 <= line_end:
            runs = _runs_from(pieces, first, len(phrase) + edits)
            spellings += [run for run in runs if len(run) >= len(phrase) - edits]
        offset += len(piece)
    return similarity(phrase, spellings)


def _runs_from(pieces: list[str], first: int, longest: int) -> list[str]:
    return list(itertools.takewhile(lambda run: len(run) <= longest, itertools.accumulate(pieces[first:])))


def _similarity_of_near(term: str, spelling: str, edits: float) -> float:
    """Another word, or another number, is hardly a misreading."""
    are_both_words = term.isalpha() and min(map(english_frequency, (term, spelling))) > REAL_WORD_FREQUENCY
    if are_both_words:
        shorter, longer = sorted((term, spelling), key=len)
        is_inflection = longer.startswith(shorter) and longer.endswith(("s", "d"))
        return INFLECTED if is_inflection else 0.0

    term_digits, spelling_digits = _digits(term), _digits(spelling)
    misread = MISREAD - EDIT_COST * edits / len(term)
    if term_digits == spelling_digits:
        return misread
    if len(term_digits) != len(spelling_digits):
        return misread - LOST_DIGIT_COST
    return OTHER_NUMBER if len(term) > 4 else 0.0


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))
