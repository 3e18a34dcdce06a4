"""Finds a query's exact words in lines: names, codes and phrases, also where a letter was misread."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from ...base.quotes import quoted
from .terms import parts, terms

pc: Any = pyarrow.compute

CANDIDATES = 150
"""The lines that are compared letter by letter."""
COMMON, RAREST = 5.5, 16.0
"""In nats: how much a word such as `with` tells, which is taken to be nothing, and the most that any word tells."""
QUOTED = 10.0
"""The least strength of a phrase in quotation marks."""
MOST_TERMS = 32
LOOKALIKES = str.maketrans("oilsbz", "011582")
ALIKE = {"0": "[0o]", "1": "[1il]", "2": "[2z]", "5": "[5s]", "8": "[8b]"}


class Match(NamedTuple):
    lines: np.ndarray
    """Best first."""
    scores: np.ndarray
    """The share of `strength` that each line holds: 1 if it has all the words in their order, at most 0.85 if not."""
    strength: float
    """How much the words tell, in nats: about 2 for `the man`, 4 for `dog`, and over 10 for a name or a code."""
    is_quoted: bool = False
    """If so, only the phrases in quotation marks were sought."""


class Words:
    """Lines as numbers in a vocabulary. Only the vocabulary passes through Python, so a million lines take a second."""

    def __init__(self, texts: pa.Array | pa.ChunkedArray) -> None:
        self._texts = pa.chunked_array(texts).cast(pa.large_string()).combine_chunks()
        chunks = pc.ascii_split_whitespace(self._texts)
        encoded = chunks.flatten().dictionary_encode()
        as_terms = pa.array(map(terms, encoded.dictionary.to_pylist()), pa.list_(pa.string()))
        vocabulary = as_terms.flatten().dictionary_encode()
        in_chunks = pa.ListArray.from_arrays(as_terms.offsets, vocabulary.indices).take(encoded.indices)
        self._tokens: np.ndarray = in_chunks.flatten().to_numpy()
        self._ends = in_chunks.offsets.to_numpy()[chunks.offsets.to_numpy()[1:]]
        self._vocabulary, self._terms = vocabulary.dictionary, vocabulary.dictionary.to_pylist()
        self._numbers = {term: number for number, term in enumerate(self._terms)}
        self._counts = np.bincount(self._tokens, minlength=len(self._terms))

    def match(self, query: str, within: np.ndarray | None = None) -> Match:
        """`within` is a mask of the lines that may be found."""
        phrases = [phrase for phrase in quoted(query) if terms(phrase)]
        sought = [(terms(phrase)[:MOST_TERMS], "".join(parts(phrase))) for phrase in phrases or [query]]
        weights = {term: self._weight(term) for own, _ in sought for term in own}
        total = sum(weights.values())
        telling = {term: weight for term, weight in weights.items() if phrases or weight > total / 40}
        lines = self._candidates(telling, within)
        scores = np.zeros(len(lines))
        for place, line in enumerate(lines.tolist()):
            before, own, after = (self._parts(line + step) for step in (-1, 0, 1))
            runs = list(_runs(own, 0, len(own), max(map(len, weights)) + 2))
            found = {term: _likeness(term, runs) for term in weights}
            shares = []
            for own_terms, whole in sought:
                apart = sum(weights[term] * found[term] for term in own_terms) / sum(
                    map(weights.__getitem__, own_terms)
                )
                if len(own_terms) > 1:
                    apart = max((0.5 if phrases else 0.85) * apart, _phrase(whole, before, own, after))
                shares.append(apart)
            scores[place] = np.mean(shares)
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        return Match(lines[order], scores[order], max(total, QUOTED * bool(phrases)), bool(phrases))

    def _parts(self, line: int) -> list[str]:
        return parts(self._texts[line].as_py()) if 0 <= line < len(self._texts) else []

    def _weight(self, term: str) -> float:
        """A word is rare if it is rare in English and in these lines, which may be few or in another language."""
        count = self._counts[self._numbers[term]] if term in self._numbers else 0
        share = max(_english(term), (count - 3) / (len(self._tokens) + 50_000), math.exp(-RAREST))
        is_code = len(term) > 3 and not term.isalpha() and not term.isdigit()
        return max(0.3, -math.log(share) - COMMON) * (1 + is_code)

    def _candidates(self, weights: dict[str, float], within: np.ndarray | None) -> np.ndarray:
        """The lines that hold most of the terms, or what may be a misreading or a piece of one."""
        credits = {term: self._credits(term) for term in weights}
        wanted = np.zeros(len(self._terms), bool)
        wanted[[number for own in credits.values() for number in own]] = True
        places = np.flatnonzero(wanted[self._tokens])
        tokens, lines = self._tokens[places], np.searchsorted(self._ends, places, "right")
        firsts = np.flatnonzero(np.diff(lines, prepend=-1))
        lines, sums = lines[firsts], np.zeros(len(firsts))
        for term, own in credits.items() if len(lines) else ():
            table = np.zeros(len(self._terms), np.float32)
            table[list(own)] = list(own.values())
            held = table[tokens]
            sums += weights[term] * np.maximum(
                np.maximum.reduceat(held, firsts), np.add.reduceat(held, firsts).clip(max=0.7)
            )
        if within is not None:
            lines, sums = lines[within[lines]], sums[within[lines]]
        best = np.argpartition(-sums, CANDIDATES)[:CANDIDATES] if len(sums) > CANDIDATES else np.arange(len(sums))
        return np.sort(lines[best])

    def _credits(self, term: str) -> dict[int, float]:
        """How likely each word of the vocabulary is to be `term`, or to help make it up."""
        credits: dict[str, float] = {}
        if not term.isalpha():
            for first, last in itertools.combinations(range(min(len(term), 24) + 1), 2):
                credits[term[first:last]] = credits[term[first] + "0"] = 0.7 * (last - first) / len(term)
        for cut in range(3, len(term) - 2):
            credits |= {term[:cut]: 0.7 * cut / len(term), term[cut:]: 0.7 * (1 - cut / len(term))}
        if len(term) > 3 or term.isdigit():
            pattern = "".join(ALIKE.get(letter, letter) for letter in term) if len(term) > 3 else term
            holders = self._vocabulary.filter(pc.match_substring_regex(self._vocabulary, pattern))
            credits |= dict.fromkeys(holders.to_pylist(), 0.6)
        if _edits(term):
            near = process.extract(
                term, self._terms, scorer=Levenshtein.distance, score_cutoff=_edits(term), limit=None
            )
            credits |= {other: max(0.3, _likeness(term, [other])) for other, _, _ in near}
        credits[term] = 1.0
        return {self._numbers[other]: credit for other, credit in credits.items() if other in self._numbers}


def _english(term: str) -> float:
    """Its share of the words in English text, or 0 for one that is rarer than one in a million."""
    import wordfreq

    if term.isdigit():
        return 10.0 ** -(2 + 1.2 * len(term))
    return wordfreq.get_frequency_dict("en", "small").get(term, 0.0)


def _edits(letters: str) -> int:
    return max(len(letters) // 6, len(letters) > 3)


def _runs(own: list[str], first: int, last: int, longest: int) -> Iterator[str]:
    """Neighbouring parts joined, since spaces and hyphens are the first things to be misread."""
    for start in range(first, last):
        yield from itertools.takewhile(lambda run: len(run) <= longest, itertools.accumulate(own[start:]))


def _likeness(sought: str, runs: list[str]) -> float:
    """1 if it is among `runs`, and less if only a misreading is. Another word or number is hardly a misreading."""
    if sought in runs:
        return 1.0
    if not sought.isalpha() and sought.translate(LOOKALIKES) in (
        r.translate(LOOKALIKES) for r in runs if not r.isalpha()
    ):
        return 0.95
    best = 0.0
    for run, edits, _ in process.extract(sought, runs, scorer=Levenshtein.distance, score_cutoff=_edits(sought)):
        if sought.isalpha() and min(_english(sought), _english(run)) > 3e-6:
            best = max(best, 0.8 * (run.startswith(sought) or sought.startswith(run)) * (max(run, sought)[-1] in "sd"))
        elif _digits(sought) != _digits(run) and len(_digits(sought)) == len(_digits(run)):
            best = max(best, 0.6 * (len(sought) > 4))
        else:
            best = max(best, 0.95 - 0.5 * edits / len(sought) - 0.2 * (_digits(sought) != _digits(run)))
    return best


def _digits(letters: str) -> str:
    return "".join(filter(str.isdigit, letters))


def _phrase(whole: str, before: list[str], own: list[str], after: list[str]) -> float:
    """A phrase may reach into the neighbouring lines, and belongs to the line that has most of it."""
    every, first, size = [*before, *own, *after], len("".join(before)), len("".join(own))
    offsets, runs = [0, *itertools.accumulate(map(len, every))], []
    for start, offset in enumerate(offsets[:-1]):
        if first <= offset + len(whole) / 2 <= first + size:
            joined = _runs(every, start, start + 1, len(whole) + _edits(whole))
            runs += [run for run in joined if len(run) >= len(whole) - _edits(whole)]
    return _likeness(whole, runs)
