"""The tracks of one video, or of a window of it. Times always count from the start of the video."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...base.clock import Clock, clip_count
from .arrays import NOTHING, VideoArrays
from .hits import TimedText
from .matching import LineMatching


@dataclass(frozen=True, eq=False)
class Frames:
    """The sampled frames. Frame `i` stands for the time from `edges_s[i]` to `edges_s[i + 1]`."""

    vectors: np.ndarray
    edges_s: np.ndarray
    blank: np.ndarray
    """Whether each frame shows nothing."""
    cuts_s: np.ndarray | None = None
    """Shot boundaries, if they were sought."""
    clip_seconds: float | None = None
    """Set if the frames are evenly spaced."""

    @staticmethod
    def even(vectors: np.ndarray, clip_seconds: float, duration_s: float, blank: np.ndarray | None = None) -> "Frames":
        clock = Clock(len(vectors), clip_seconds, duration_s)
        edges_s = clock.to_seconds(np.arange(len(vectors) + 1))
        if blank is None:
            blank = np.zeros(len(vectors), bool)
        return Frames(vectors, edges_s, blank, clip_seconds=clip_seconds)

    @property
    def start_s(self) -> float:
        return float(self.edges_s[0])

    @property
    def end_s(self) -> float:
        return float(self.edges_s[-1])

    @property
    def middles_s(self) -> np.ndarray:
        return (self.edges_s[:-1] + self.edges_s[1:]) / 2

    def at(self, seconds: np.ndarray | float) -> np.ndarray:
        """The number of the frame that stands for each time."""
        return np.searchsorted(self.edges_s[1:-1], seconds, "right")

    def between(self, start_s: float, end_s: float) -> "Frames":
        first = self.at(start_s)
        stop = self.at(end_s) + 1
        edges_s = self.edges_s[first : stop + 1]
        return Frames(self.vectors[first:stop], edges_s, self.blank[first:stop], self.cuts_s, self.clip_seconds)


@dataclass(frozen=True, eq=False)
class Lines:
    """Timed pieces of text, such as what is said or what is written on screen."""

    matching: LineMatching
    texts: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    times_s: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """Each line's start and end."""
    sentences: np.ndarray = field(default_factory=lambda: NOTHING)
    """Each line's vector from the sentence model."""
    vectors: np.ndarray = field(default_factory=lambda: NOTHING)
    """Each line's vector from the picture encoder. Only a trained network reads these, so they may be missing."""

    def __len__(self) -> int:
        return len(self.texts)

    def rows_during(self, start_s: float, end_s: float) -> np.ndarray:
        return np.flatnonzero((self.times_s[:, 1] > start_s) & (self.times_s[:, 0] < end_s))

    def take(self, rows: np.ndarray) -> "Lines":
        vectors = self.vectors[rows] if len(self.vectors) else self.vectors
        return Lines(self.matching, self.texts.take(rows), self.times_s[rows], self.sentences[rows], vectors)

    def timed_texts(self) -> list[TimedText]:
        pairs = zip(self.texts.to_pylist(), self.times_s.tolist(), strict=True)
        return [TimedText(text, start_s, end_s) for text, (start_s, end_s) in pairs]


@dataclass(frozen=True, eq=False)
class Footage:
    picture: Frames
    lines: Mapping[str, Lines] = field(default_factory=dict)
    """By the name of their track."""

    def on_grid(self, clip_seconds: float | None = None) -> VideoArrays:
        """As a network reads it: even clips, by default the frames' own, with times that count from the first clip."""
        frames = self.picture
        duration_s = frames.end_s - frames.start_s
        clip_seconds = clip_seconds or frames.clip_seconds or 1.0
        if clip_seconds == frames.clip_seconds:
            clock = Clock(len(frames.vectors), clip_seconds, duration_s)
            clips = frames.vectors
        else:
            clock = Clock(clip_count(duration_s, clip_seconds), clip_seconds, duration_s)
            middles_s = frames.start_s + clock.to_seconds(np.arange(clock.clips) + 0.5)
            clips = frames.vectors[frames.at(middles_s)]

        for lines in self.lines.values():
            if lines.matching.known_to_network and len(lines):
                line_clips = clock.to_clips(lines.times_s - frames.start_s)
                return VideoArrays(clips, clock, lines.vectors, lines.sentences, line_clips)
        return VideoArrays(clips, clock)
