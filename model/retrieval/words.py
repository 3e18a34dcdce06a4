"""Finds a query's exact words in lines: names, codes and phrases, also where a letter was misread.

`terms.py` normalises the words. A pass over the vocabulary makes a shortlist, which `spelling.py` compares in full.
`sounds.py` finds the words that a name was misheard as.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from ...base.quotes import quoted
from .sounds import MISHEARD, Mishearings, Sounds, Words, is_english, may_be_misheard, with_names
from .spelling import allowed_edits, english_frequency, joined_runs, phrase_similarity, similarity
from .terms import pieces, terms

pc: Any = pyarrow.compute

SHORTLIST = 150
"""The lines that are compared letter by letter."""
MOST_TERMS = 32
STOP_WORD_NATS = 5.5
"""The information in a word such as "with". It is subtracted from every word's."""
RAREST_NATS = 16.0
QUOTED_NATS = 10.0
"""The least information that a phrase in quotation marks is given."""
SCATTERED_SHARE = 0.85
"""The most that a line gets for holding all the words, but not in their order."""
SCATTERED_QUOTE_SHARE = 0.5
PIECE_CREDIT = 0.7
"""The most that pieces of a term earn a line towards the shortlist."""
CONTAINED_CREDIT = 0.6
"""What a longer word earns that has the term within it."""
LEAST_NEAR_CREDIT = 0.3
"""The least that a word earns which is within the allowed edits of the term."""
LOOKALIKE_PATTERNS = {"0": "[0o]", "1": "[1il]", "2": "[2z]", "5": "[5s]", "8": "[8b]"}


class Match(NamedTuple):
    lines: np.ndarray
    """Best first."""
    shares: np.ndarray
    """The share of `information` that each line holds. It is 1 if the line has all the words in their order."""
    information: float
    """In nats: about 2 for "the man", 4 for "dog", and over 10 for a name or a code."""
    is_quoted: bool = False
    """If so, only the phrases in quotation marks were sought."""


class Phrase(NamedTuple):
    terms: list[str]
    letters: str
    """All of it, without spaces."""


def terms_by_line(texts: pa.Array) -> pa.Array:
    """A list of terms for each line, as numbers in a vocabulary. Only the distinct words pass through Python."""
    # A chunk is what stands between spaces. It is read as bytes, since a writer that was killed leaves half a letter.
    chunks_by_line = pc.ascii_split_whitespace(texts)
    chunks = chunks_by_line.flatten().dictionary_encode()
    distinct_chunks = chunks.dictionary.cast(pa.large_binary()).to_pylist()
    terms_by_chunk = pa.array(
        (terms(chunk.decode(errors="replace")) for chunk in distinct_chunks), pa.list_(pa.string())
    )
    encoded = pa.ListArray.from_arrays(terms_by_chunk.offsets, terms_by_chunk.flatten().dictionary_encode())
    in_order = encoded.take(chunks.indices)
    return pa.ListArray.from_arrays(in_order.offsets.take(chunks_by_line.offsets), in_order.values)


class WordIndex:
    def __init__(self, texts: pa.Array | pa.ChunkedArray, line_terms: pa.Array | None = None) -> None:
        """`line_terms` is what `terms_by_line` gives for `texts`, if that is known already."""
        self._texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        term_lists: Any = terms_by_line(self._texts) if line_terms is None else line_terms
        encoded_terms = term_lists.flatten()
        self._tokens: np.ndarray = encoded_terms.indices.to_numpy()
        """The terms of all lines, one after another, as their numbers in the vocabulary."""
        self._line_ends = term_lists.offsets.to_numpy()[1:]
        self._vocabulary = encoded_terms.dictionary
        self._terms: list[str] = self._vocabulary.to_pylist()
        self._token_of = {term: token for token, term in enumerate(self._terms)}
        self._counts = np.bincount(self._tokens, minlength=len(self._terms))

    def match(self, query: str, within: np.ndarray | None = None, by_sound: bool = False) -> Match:
        """`within` is a mask of the lines that may be found. With `by_sound`, names are also found where misheard."""
        quotes = [quote for quote in quoted(query) if terms(quote)]
        is_quoted = bool(quotes)
        phrases = [Phrase(terms(text)[:MOST_TERMS], "".join(pieces(text))) for text in quotes or [query]]
        weights = {term: self._information(term) for phrase in phrases for term in phrase.terms}
        information = sum(weights.values())

        key_terms = {term: weight for term, weight in weights.items() if is_quoted or weight > information / 40}
        names = [term for term in key_terms if by_sound and may_be_misheard(term)]
        mishearings = {name: self._sounds.mishearings(name, self._tokens) for name in names}
        lines = self._shortlist(key_terms, mishearings, within)

        shares = np.zeros(len(lines))
        for number, line in enumerate(lines.tolist()):
            written = self._pieces(line)
            shares[number] = self._share(line, written, phrases, weights, is_quoted)
            corrected = with_names(written, mishearings)
            if corrected != written and is_english([*self._pieces(line - 1), *corrected, *self._pieces(line + 1)]):
                misheard_share = MISHEARD * self._share(line, corrected, phrases, weights, is_quoted)
                shares[number] = max(shares[number], misheard_share)
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        if is_quoted:
            information = max(information, QUOTED_NATS)
        return Match(lines[order], shares[order], information, is_quoted)

    @functools.cached_property
    def _sounds(self) -> Sounds:
        return Sounds(self._terms)

    def _share(
        self, line: int, line_pieces: list[str], phrases: list[Phrase], weights: dict[str, float], is_quoted: bool
    ) -> float:
        """How much of the phrases a line holds, from 0 to 1."""
        spellings = joined_runs(line_pieces, longest=max(map(len, weights)) + 2)
        similarities = {term: similarity(term, spellings) for term in weights}
        shares = []
        for phrase in phrases:
            held = sum(weights[term] * similarities[term] for term in phrase.terms)
            share = held / sum(weights[term] for term in phrase.terms)
            if len(phrase.terms) > 1:
                scattered = share * (SCATTERED_QUOTE_SHARE if is_quoted else SCATTERED_SHARE)
                in_order = phrase_similarity(
                    phrase.letters, self._pieces(line - 1), line_pieces, self._pieces(line + 1)
                )
                share = max(scattered, in_order)
            shares.append(share)
        return sum(shares) / len(shares)

    def _pieces(self, line: int) -> list[str]:
        return pieces(self._texts[line].as_py()) if 0 <= line < len(self._texts) else []

    def _information(self, term: str) -> float:
        """A word is rare if it is rare both in English and in these lines, which may be few or in another language."""
        count = self._counts[self._token_of[term]] if term in self._token_of else 0
        local_frequency = (count - 3) / (len(self._tokens) + 50_000)
        frequency = max(english_frequency(term), local_frequency, math.exp(-RAREST_NATS))
        nats = max(0.3, -math.log(frequency) - STOP_WORD_NATS)
        is_code = len(term) > 3 and not term.isalpha() and not term.isdigit()
        return 2 * nats if is_code else nats

    def _shortlist(self, weights: dict[str, float], mishearings: Mishearings, within: np.ndarray | None) -> np.ndarray:
        """The lines that hold most of the terms, or what may be a misreading or a piece of one."""
        credits = {term: self._credits(term, mishearings.get(term, [])) for term in weights}
        is_wanted = np.zeros(len(self._terms), bool)
        for credit in credits.values():
            is_wanted |= credit > 0
        positions = np.flatnonzero(is_wanted[self._tokens])
        if not len(positions):
            return np.zeros(0, int)

        tokens = self._tokens[positions]
        line_of_token = np.searchsorted(self._line_ends, positions, "right")
        line_starts = np.flatnonzero(np.diff(line_of_token, prepend=-1))
        lines = line_of_token[line_starts]
        scores = np.zeros(len(lines))
        for term, credit in credits.items():
            best_token = np.maximum.reduceat(credit[tokens], line_starts)
            all_pieces = np.add.reduceat(credit[tokens], line_starts).clip(max=PIECE_CREDIT)
            scores += weights[term] * np.maximum(best_token, all_pieces)

        if within is not None:
            is_allowed = within[lines]
            lines, scores = lines[is_allowed], scores[is_allowed]
        if len(lines) > SHORTLIST:
            lines = lines[np.argpartition(-scores, SHORTLIST)[:SHORTLIST]]
        return np.sort(lines)

    def _credits(self, term: str, misheard_as: list[Words]) -> np.ndarray:
        """For each term of the vocabulary, how likely it is to be `term` or to help make it up, from 0 to 1."""
        credits = _piece_credits(term)
        credits |= dict.fromkeys(self._terms_containing(term), CONTAINED_CREDIT)
        if allowed_edits(term):
            near = process.extract(
                term, self._terms, scorer=Levenshtein.distance, score_cutoff=allowed_edits(term), limit=None
            )
            credits |= {spelling: max(LEAST_NEAR_CREDIT, similarity(term, [spelling])) for spelling, _, _ in near}
        for words in misheard_as:
            for word in words:
                credits[word] = max(credits.get(word, 0), MISHEARD * len(word) / len("".join(words)))
        credits[term] = 1.0

        by_token = np.zeros(len(self._terms), np.float32)
        for spelling, credit in credits.items():
            if spelling in self._token_of:
                by_token[self._token_of[spelling]] = credit
        return by_token

    def _terms_containing(self, term: str) -> list[str]:
        """A word of up to three letters is in too many others to count."""
        if len(term) > 3:
            pattern = "".join(LOOKALIKE_PATTERNS.get(letter, letter) for letter in term)
        elif term.isdigit():
            pattern = term
        else:
            return []
        return self._vocabulary.filter(pc.match_substring_regex(self._vocabulary, pattern)).to_pylist()


def _piece_credits(term: str) -> dict[str, float]:
    """What each piece of a term earns. A code may be split anywhere, and a word into two halves."""
    credits = {}
    if not term.isalpha():
        for first, stop in itertools.combinations(range(min(len(term), 24) + 1), 2):
            credit = PIECE_CREDIT * (stop - first) / len(term)
            credits[term[first:stop]] = credit
            credits[term[first] + "0"] = credit  # A spoken "forty-four" begins with the term 40.
    for split in range(3, len(term) - 2):
        credits[term[:split]] = PIECE_CREDIT * split / len(term)
        credits[term[split:]] = PIECE_CREDIT * (1 - split / len(term))
    return credits
