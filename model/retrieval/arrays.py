"""One video and one query as the network reads them."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np

from ...base.clock import Clock

LINES_PER_CLIP = 8
LEAST_OVERLAP = 0.25
"""A line that overlaps a clip by less than this share of the clip is not spoken in it."""
NOTHING = np.zeros((0, 0), np.float16)


@dataclass(frozen=True, eq=False)
class VideoArrays:
    clips: np.ndarray
    """(clips, clip_width): the picture encoder's vectors."""
    clock: Clock
    lines: np.ndarray = field(default_factory=lambda: NOTHING)
    """(lines, text_width): the subtitles, as the picture encoder's text vectors."""
    line_sentences: np.ndarray = field(default_factory=lambda: NOTHING)
    """(lines, sentence_width): the subtitles, as the sentence model's vectors."""
    line_clips: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """(lines, 2): each line's start and end, in clips."""

    @functools.cached_property
    def clip_lines(self) -> np.ndarray:
        """A row for each clip with the lines spoken during it, counted from 1 and padded with 0.

        Where there are more than `LINES_PER_CLIP`, the shortest are kept.
        """
        table = np.zeros((len(self.clips), LINES_PER_CLIP), np.int32)
        line_counts = np.zeros(len(self.clips), int)
        durations = self.line_clips[:, 1] - self.line_clips[:, 0]
        for line in np.argsort(durations, kind="stable"):
            clips = self._clips_during(*self.line_clips[line])
            clips = clips[line_counts[clips] < LINES_PER_CLIP]
            table[clips, line_counts[clips]] = line + 1
            line_counts[clips] += 1
        return table[:, : max(1, line_counts.max())]

    def _clips_during(self, start: float, end: float) -> np.ndarray:
        """The clips in which a line is spoken. However short, a line within the video has one."""
        if end <= 0:
            return np.arange(0)
        margin = min(LEAST_OVERLAP, (end - start) / 2)
        first = max(0, int(start + margin))
        stop = max(first + 1, math.ceil(end - margin))
        return np.arange(first, min(stop, len(self.clips)))


@dataclass(frozen=True, eq=False)
class QueryArrays:
    texts: np.ndarray
    """(1 + events + 1, text_width): the query, its events and the neutral vector."""
    sentences: np.ndarray
    """(1 + events, sentence_width): the query and its events, to compare with subtitles. It is empty without any."""
    prior: np.ndarray | None
    """(steps, text_width), in order. A prior of several samples is already pooled."""

    @property
    def query(self) -> np.ndarray:
        return self.texts[0]

    @property
    def events(self) -> np.ndarray:
        return self.texts[1:-1]

    @property
    def neutral(self) -> np.ndarray:
        """The mean vector of texts that say nothing, such as "a photo"."""
        return self.texts[-1]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
