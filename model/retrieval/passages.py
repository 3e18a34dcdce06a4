"""Scores the lines of one track in a window. A passage is one line, or a few in a row.

`windows.py` supplies the lines and their scores for exact words. `texts` and `parts_s` are as in `pictures.py`.
"""

import numpy as np

from .calibration import ABSENT, Calibration, Features, enforce_quotes
from .footage import Lines
from .hits import TimedText
from .query import EmbeddedQuery

LONGEST_PASSAGE_S = 12
LONGEST_PAUSE_S = 1.5
"""A longer pause between two lines ends a passage."""
FULL_LENGTH_S = 6
"""A shorter passage matches by chance more easily, which the feature `brevity` makes up for."""


class Passages:
    """All passages of `lines`. `log_odds` is (texts, passages): that a passage says each of the query's texts."""

    def __init__(self, lines: Lines, word_scores: np.ndarray, query: EmbeddedQuery, calibration: Calibration) -> None:
        """`word_scores` is (texts, lines)."""
        self.matching = lines.matching
        self._lines = lines
        self._order = np.argsort(lines.times_s[:, 0], kind="stable")
        line_times_s = lines.times_s[self._order]
        self._first, self._last = _line_ranges(line_times_s, self.matching.lines_per_passage)

        # (passages, lines per passage): each passage's lines. A short one repeats its last.
        steps = np.arange(self.matching.lines_per_passage)
        self._members = np.minimum(self._first[:, None] + steps, self._last[:, None])
        starts_s = line_times_s[self._first, 0]
        ends_s = line_times_s[self._members, 1].max(axis=1)
        self.times_s = np.column_stack([starts_s, ends_s])

        meanings = self._summed(lines.sentences.astype(np.float32))
        products = query.sentences @ meanings.T
        words = self._summed(word_scores.T).T / (self._last + 1 - self._first)
        self.features: Features = {
            "bias": 1.0,
            "meaning": products / np.linalg.norm(meanings, axis=1).clip(1e-6),
            "words": words,
            "brevity": np.log((ends_s - starts_s).clip(0.5, FULL_LENGTH_S) / FULL_LENGTH_S),
            "reported": query.reports_speech[:, None],
        }
        log_odds = calibration.weigh(self.matching.calibration_part, self.features)
        self.log_odds = enforce_quotes(log_odds, query.has_quotes[:, None] & (words < 1e-6))

    def best(self, text: int, count: int) -> np.ndarray:
        return np.argsort(-self.log_odds[text], kind="stable")[:count]

    def best_at(self, texts: np.ndarray, parts_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the (..., texts, 2) parts, the best passage with the same start and end, and its log-odds."""
        distance_s = np.abs(parts_s[..., None, :] - self.times_s).sum(axis=-1)
        return self._best_of(texts, distance_s < 0.01)

    def best_during(self, texts: np.ndarray, parts_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `best_at`, among the passages whose every line shares with a part half of whichever is shorter."""
        part_start_s, part_end_s = parts_s[..., :1], parts_s[..., 1:]
        start_s, end_s = self._lines.times_s[self._order].T
        shared_s = np.minimum(end_s, part_end_s) - np.maximum(start_s, part_start_s)
        shorter_s = np.minimum(end_s - start_s, part_end_s - part_start_s)
        is_line_during = shared_s >= shorter_s / 2
        is_passage_during = np.asarray(is_line_during[..., self._members].all(axis=-1))
        return self._best_of(texts, is_passage_during)

    def lines_of(self, passages: np.ndarray) -> list[TimedText]:
        """Each line once, in the track's order."""
        rows = np.unique(self._order[self._members[passages]])
        return self._lines.take(rows).timed_texts()

    def _best_of(self, texts: np.ndarray, is_allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_odds = np.where(is_allowed, self.log_odds[texts], ABSENT)
        return log_odds.argmax(axis=-1), log_odds.max(axis=-1)

    def _summed(self, per_line: np.ndarray) -> np.ndarray:
        """From (lines, columns) to the sums over each passage, (passages, columns)."""
        running = np.pad(per_line[self._order].cumsum(axis=0), ((1, 0), (0, 0)))
        return running[self._last + 1] - running[self._first]


def _line_ranges(times_s: np.ndarray, most_lines: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last line of every passage. The lines are in the order of their starts."""
    starts_s, ends_s = times_s.T
    first = np.repeat(np.arange(len(times_s)), most_lines)
    last = first + np.tile(np.arange(most_lines), len(times_s))
    exists = last < len(times_s)
    first, last = first[exists], last[exists]

    pauses_before = np.append(0, starts_s[1:] - ends_s[:-1] > LONGEST_PAUSE_S).cumsum()
    has_no_pause = pauses_before[first] == pauses_before[last]
    is_short = ends_s[last] - starts_s[first] < LONGEST_PASSAGE_S
    is_passage = (first == last) | (has_no_pause & is_short)
    return first[is_passage], last[is_passage]
