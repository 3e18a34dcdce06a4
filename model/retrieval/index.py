"""An Index is an immutable snapshot of videos and their tracks. Videos are known by number."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .footage import Footage, Frames, Lines
from .matching import PICTURE, LineMatching
from .nearest import TrackVectors
from .words import WordIndex


@dataclass(frozen=True, eq=False)
class PictureTrack:
    """Every video has one."""

    vectors: TrackVectors
    """`vectors.counts` has each video's number of frames."""
    read: Callable[[int], Frames]
    """One video's frames. It is called only for the videos that a search looks into."""


@dataclass(frozen=True, eq=False)
class LineTrack:
    """Speech, on-screen text or another track of timed lines."""

    matching: LineMatching
    vectors: TrackVectors
    """From the sentence model. `vectors.counts` has each video's number of lines, which is 0 if it lacks the track."""
    read: Callable[[int], Lines]
    """One video's lines."""
    load_words: Callable[[], WordIndex] | None = None
    """A quicker way to `words` than to read every video."""

    @functools.cached_property
    def is_empty(self) -> bool:
        return not self.vectors.counts.any()

    @functools.cached_property
    def words(self) -> WordIndex:
        """Its lines are numbered through all videos, in their order."""
        if self.load_words:
            return self.load_words()
        videos = np.flatnonzero(self.vectors.counts).tolist()
        return WordIndex(pa.chunked_array([self.read(video).texts for video in videos]))


@dataclass(frozen=True, eq=False)
class Index:
    durations_s: np.ndarray
    picture: PictureTrack
    lines: Mapping[str, LineTrack]
    """The other tracks, by name."""

    def __len__(self) -> int:
        return len(self.durations_s)

    def __getitem__(self, video: int) -> Footage:
        return Footage(self.picture.read(video), {name: track.read(video) for name, track in self.lines.items()})

    @property
    def track_names(self) -> list[str]:
        return [PICTURE, *self.lines]

    @property
    def has_lines(self) -> bool:
        return not all(track.is_empty for track in self.lines.values())

    def load_words(self) -> None:
        """Spares the first search this work."""
        for track in self.lines.values():
            if not track.is_empty:
                _ = track.words

    @staticmethod
    def of(videos: Sequence[Footage]) -> "Index":
        """An Index of videos that are in memory. It has every track that any of them has."""
        pictures = [video.picture for video in videos]
        blank_frames = [(video, row) for video, frames in enumerate(pictures) for row in np.flatnonzero(frames.blank)]
        frame_vectors = TrackVectors.of(
            [frames.vectors for frames in pictures], np.array(blank_frames, int).reshape(-1, 2)
        )

        matchings = {name: lines.matching for video in videos for name, lines in video.lines.items()}
        line_tracks = {}
        for name, matching in matchings.items():
            lines_by_video = [video.lines.get(name, Lines(matching)) for video in videos]
            sentences = TrackVectors.of([lines.sentences for lines in lines_by_video])
            line_tracks[name] = LineTrack(matching, sentences, lines_by_video.__getitem__)

        durations_s = np.array([frames.end_s for frames in pictures])
        return Index(durations_s, PictureTrack(frame_vectors, pictures.__getitem__), line_tracks)
