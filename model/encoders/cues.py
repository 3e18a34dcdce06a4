"""From a transcript's timed words to lines, as subtitles would show them."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
from rapidfuzz import fuzz

from .speech import Word

PAUSE_S = 1.0
"""A line ends with its sentence, or at a longer pause than this."""

LINE_S = 7.0
"""A sentence that lasts longer is divided."""

LEAST_LOG_PROBABILITY = -1.0
"""Whisper's own bound on the mean log-probability of what was really said."""

TITLE = re.compile(r" ?(Mr|Mrs|Ms|Dr|St|Prof|Sr|Sra)\.")
SENTENCE_END = re.compile(r"[.!?。！？؟।]\W*$")

Cue = tuple[str, float, float]
"""A line's text, start and end."""


def to_cues(words: Sequence[Word], origin_s: float) -> Iterator[Cue]:
    """The words' times count from `origin_s`."""
    for sentence in _sentences(words):
        if not _is_speech(sentence):
            continue
        for line in _divided(sentence):
            text = "".join(word.text for word in line).strip()
            yield text, round(origin_s + line[0].start_s, 2), round(origin_s + line[-1].end_s, 2)


def is_same_cue(cue: Cue, other: Cue) -> bool:
    """One voice can reach two tracks that are otherwise different."""
    text, start_s, _ = cue
    other_text, other_start_s, _ = other
    return abs(start_s - other_start_s) < 0.5 and fuzz.ratio(text.lower(), other_text.lower()) > 85


def _sentences(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    first = 0
    for index, (word, following) in enumerate(itertools.pairwise(words), 1):
        if following.start_s - word.end_s > PAUSE_S or _ends_sentence(word.text, following.text):
            yield words[first:index]
            first = index
    if words:
        yield words[first:]


def _ends_sentence(word: str, following: str) -> bool:
    goes_on = following.strip()[:1].islower()
    return bool(SENTENCE_END.search(word)) and not TITLE.fullmatch(word) and not goes_on


def _is_speech(words: Sequence[Word]) -> bool:
    """Whisper puts words to a gasp or a note too, but unsurely, or in no time at all."""
    duration_s = words[-1].end_s - words[0].start_s
    bound = LEAST_LOG_PROBABILITY if duration_s < 2 else 2 * LEAST_LOG_PROBABILITY
    is_sure = bool(np.mean([word.log_probability for word in words]) > bound)
    takes_time = duration_s > 0.06 * len(words)
    has_letters = any(re.search(r"\w", word.text) for word in words)
    return is_sure and takes_time and has_letters


def _divided(words: Sequence[Word]) -> list[Sequence[Word]]:
    """A long sentence is divided at a comma or a pause near its middle."""
    start_s = words[0].start_s
    duration_s = words[-1].end_s - start_s
    if duration_s <= LINE_S or len(words) < 4:
        return [words]

    def merit_of_break_before(index: int) -> float:
        previous, word = words[index - 1], words[index]
        pause_s = word.start_s - previous.end_s
        punctuation_bonus = 0.0 if previous.text[-1].isalnum() else 0.4
        off_centre = (word.start_s - start_s) / duration_s - 0.5
        return pause_s + punctuation_bonus - 4 * off_centre**2

    cut = max(range(2, len(words) - 1), key=merit_of_break_before)
    return _divided(words[:cut]) + _divided(words[cut:])
