"""One video and one query as the network reads them."""

import functools
from dataclasses import dataclass, field

import numpy as np

from ...base.clock import Clock

LINES_PER_CLIP = 8
NOTHING = np.zeros((0, 0), np.float16)


@dataclass(frozen=True, eq=False)
class VideoArrays:
    clips: np.ndarray
    clock: Clock
    lines: np.ndarray = field(default_factory=lambda: NOTHING)
    line_sentences: np.ndarray = field(default_factory=lambda: NOTHING)
    line_clips: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """Each line's start and end, in clips."""

    @functools.cached_property
    def clip_lines(self) -> np.ndarray:
        """The lines spoken during each clip, counted from 1. Where there are too many, the shorter ones."""
        table, used = np.zeros((len(self.clips), LINES_PER_CLIP), np.int32), np.zeros(len(self.clips), int)
        for line in np.argsort(self.line_clips[:, 1] - self.line_clips[:, 0], kind="stable"):
            start, end = self.line_clips[line]
            # A line that only grazes a clip is not spoken in it.
            graze = min(0.25, (end - start) / 2)
            first = max(0, int(start + graze))
            clips = np.arange(first, min(len(used), max(first + (end > 0), int(np.ceil(end - graze)))))
            clips = clips[used[clips] < LINES_PER_CLIP]
            table[clips, used[clips]] = line + 1
            used[clips] += 1
        return table[:, : max(1, used.max())]


@dataclass(frozen=True, eq=False)
class QueryArrays:
    texts: np.ndarray
    """The query, its events and the neutral vector."""
    sentences: np.ndarray
    prior: np.ndarray | None
