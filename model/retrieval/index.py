"""An Index is an immutable snapshot of videos, with a track for each kind of evidence. Videos are known by number."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numkong
import numpy as np
import pyarrow as pa

from ...base.clock import Clock, clip_count
from .arrays import NOTHING, VideoArrays
from .sketch import Sketch
from .words import Words

T = TypeVar("T")
CELL = 32
"""The first pass offers the best of every so many rows, so that one long moment does not fill its list."""
FEWEST_READS = 4096


@dataclass(frozen=True, eq=False)
class Samples:
    """A video's pictures. Vector `i` stands for the time from `edges_s[i]` to `edges_s[i + 1]`."""

    vectors: np.ndarray
    edges_s: np.ndarray
    blank: np.ndarray
    cuts_s: np.ndarray | None = None
    """Shot boundaries, if they were sought."""
    clip_seconds: float | None = None
    """Set if the samples are an even grid."""

    @staticmethod
    def even(vectors: np.ndarray, clip_seconds: float, duration_s: float, blank: np.ndarray | None = None) -> "Samples":
        edges_s = Clock(len(vectors), clip_seconds, duration_s).to_seconds(np.arange(len(vectors) + 1))
        return Samples(vectors, edges_s, np.zeros(len(vectors), bool) if blank is None else blank, None, clip_seconds)

    def at(self, seconds: np.ndarray | float) -> np.ndarray:
        """The sample that stands for each time."""
        return np.searchsorted(self.edges_s[1:-1], seconds, "right")

    def part(self, first: int, last: int) -> "Samples":
        vectors, edges_s = self.vectors[first:last], self.edges_s[first : last + 1]
        return Samples(vectors, edges_s, self.blank[first:last], self.cuts_s, self.clip_seconds)


@dataclass(frozen=True, eq=False)
class Lines:
    """What is said or written in a video."""

    texts: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    times_s: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    sentences: np.ndarray = field(default_factory=lambda: NOTHING)
    vectors: np.ndarray = field(default_factory=lambda: NOTHING)
    """From the picture encoder's text tower. Only a trained network reads them."""

    def __len__(self) -> int:
        return len(self.texts)

    def during(self, start_s: float, end_s: float) -> np.ndarray:
        return np.flatnonzero((self.times_s[:, 1] > start_s) & (self.times_s[:, 0] < end_s))

    def take(self, rows: np.ndarray) -> "Lines":
        vectors = self.vectors[rows] if len(self.vectors) else self.vectors
        return Lines(self.texts.take(rows), self.times_s[rows], self.sentences[rows], vectors)


@dataclass(frozen=True, eq=False)
class Footage:
    """A video's tracks, or a stretch of them. Times count from the start of the video."""

    picture: Samples
    speech: Lines = field(default_factory=Lines)
    text: Lines = field(default_factory=Lines)

    def on_grid(self, clip_seconds: float | None = None) -> VideoArrays:
        """For a network: even clips, by default the samples' own, with times that count from the first of them."""
        picture, speech = self.picture, self.speech
        start_s, duration_s = picture.edges_s[0], picture.edges_s[-1] - picture.edges_s[0]
        clip_seconds = clip_seconds or picture.clip_seconds or 1.0
        if clip_seconds == picture.clip_seconds:
            clock, clips = Clock(len(picture.vectors), clip_seconds, duration_s), picture.vectors
        else:
            clock = Clock(clip_count(duration_s, clip_seconds), clip_seconds, duration_s)
            clips = picture.vectors[picture.at(start_s + clock.to_seconds(np.arange(clock.clips) + 0.5))]
        return VideoArrays(clips, clock, speech.vectors, speech.sentences, clock.to_clips(speech.times_s - start_s))


class Peak(NamedTuple):
    video: int
    row: int
    score: float


class Track(Generic[T]):
    """One kind of evidence in all videos: their vectors in one array, and the rest read on demand.

    `places` has a row for each video: its offset in `flat`, its number of vectors, and their width. `blanks` holds
    pairs of a video and a row that the first pass must not offer.
    """

    def __init__(
        self,
        flat: np.ndarray,
        places: np.ndarray,
        read: Callable[[int], T],
        blanks: np.ndarray | None = None,
        sketch: Sketch | None = None,
    ) -> None:
        self.flat, self.places, self.read, self.sketch = flat, places, read, sketch
        self.blanks = np.zeros((0, 2), int) if blanks is None else blanks

    def __bool__(self) -> bool:
        return bool(self.places[:, 1].any())

    def nearest(self, vector: np.ndarray, count: int, within: np.ndarray | None = None) -> list[Peak]:
        """The first pass: the `count` rows that are most like `vector`, best first and at most one from a cell."""
        reads = max(FEWEST_READS, 2 * CELL * count)
        if self.sketch and self.sketch.pays(self.places[slice(None) if within is None else within, 1].sum(), reads):
            return (self._all_sketched if within is None else _Sketched(self, within)).peaks(vector, count, reads)
        stack = self._whole if within is None else _Stack(self, within)
        return stack.peaks(np.concatenate([dot(run, vector) for run in stack.runs]), count) if stack.runs else []

    @functools.cached_property
    def words(self: "Track[Lines]") -> Words:
        """Of all lines, counted through the videos in their order."""
        return Words(pa.chunked_array([self.read(video).texts for video in self.places[:, 1].nonzero()[0].tolist()]))

    @functools.cached_property
    def _whole(self) -> "_Stack":
        return _Stack(self, np.ones(len(self.places), bool))

    @functools.cached_property
    def _all_sketched(self) -> "_Sketched":
        return _Sketched(self, np.ones(len(self.places), bool))


class _Sketched:
    """The first pass over some videos of a large track. It reads only the rows that the sketch offers."""

    def __init__(self, track: Track, within: np.ndarray) -> None:
        assert track.sketch is not None
        self.sketch, (total, width) = track.sketch, track.sketch.matrix.shape
        starts, counts = track.places[:, 0] // width, track.places[:, 1]
        videos = np.flatnonzero(within & (counts > 0))
        self.videos = videos[np.unique(starts[videos], return_index=True)[1]]
        self.starts = starts[self.videos]
        edges = np.r_[0, np.c_[self.starts, self.starts + counts[self.videos]].ravel(), total]
        wanted = np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))
        wanted[starts[track.blanks[:, 0]] + track.blanks[:, 1]] = False
        self.rest, self.bitmap = np.flatnonzero(wanted[self.sketch.rows :]), np.packbits(wanted, bitorder="little")

    def peaks(self, vector: np.ndarray, count: int, reads: int) -> list[Peak]:
        matrix, sketched = self.sketch.matrix, self.sketch.rows
        offered = np.sort(self.sketch.candidates(vector, reads, self.bitmap))
        rows = np.r_[offered, sketched + self.rest]
        scores = np.r_[dot(self.sketch.read(offered), vector), dot(matrix[sketched:], vector)[self.rest]]
        best = np.argpartition(-scores, min(reads, len(scores) - 1))[:reads]
        places = np.searchsorted(self.starts, rows[best], "right") - 1
        videos, rows, scores = self.videos[places], rows[best] - self.starts[places], scores[best]
        cells: dict[tuple[int, int], Peak] = {}
        order = np.lexsort((rows, videos, -scores))
        for video, row, score in zip(*(own[order].tolist() for own in (videos, rows, scores)), strict=True):
            if len(cells) < count:
                cells.setdefault((video, row // CELL), Peak(video, row, score))
        return list(cells.values())


class _Stack:
    """The vectors of some videos as if they were one matrix. Neighbours in the file are multiplied in one call."""

    def __init__(self, track: Track, within: np.ndarray) -> None:
        videos = np.flatnonzero(within & (track.places[:, 1] > 0))
        videos = videos[np.argsort(track.places[videos, 0], kind="stable")]
        offsets, counts, widths = track.places[videos].T
        ends, starts = offsets + counts * widths, np.zeros(len(within), int)
        firsts, lasts = offsets != np.r_[-1, ends[:-1]], ends != np.r_[offsets[1:], -1]
        bounds = zip(offsets[firsts], ends[lasts], strict=True)
        self.runs = [track.flat[start:end].reshape(-1, widths[0]) for start, end in bounds]
        starts[videos], cells = counts.cumsum() - counts, -(-counts // CELL)
        self.cell_videos = np.repeat(videos, cells)
        self.cell_rows = CELL * (np.arange(cells.sum()) - np.repeat(cells.cumsum() - cells, cells))
        self.cell_edges = np.r_[starts[self.cell_videos] + self.cell_rows, counts.sum()]
        blanks = track.blanks[within[track.blanks[:, 0]]]
        self.blanks = starts[blanks[:, 0]] + blanks[:, 1]

    def peaks(self, scores: np.ndarray, count: int) -> list[Peak]:
        scores[self.blanks] = -np.inf
        best, edges = np.maximum.reduceat(scores, self.cell_edges[:-1]), self.cell_edges
        # Ties go by the video's number, so that the order of the file decides nothing.
        cells = np.flatnonzero(best >= np.partition(best, -min(count, len(best)))[-min(count, len(best))])
        cells = cells[np.lexsort((self.cell_rows[cells], self.cell_videos[cells], -best[cells]))[:count]]
        rows = [self.cell_rows[cell] + scores[edges[cell] : edges[cell + 1]].argmax() for cell in cells]
        return [Peak(int(self.cell_videos[c]), int(row), float(best[c])) for c, row in zip(cells, rows, strict=True)]


@dataclass(frozen=True, eq=False)
class Index:
    durations_s: np.ndarray
    picture: Track[Samples]
    speech: Track[Lines]
    text: Track[Lines]

    def __len__(self) -> int:
        return len(self.durations_s)

    def __getitem__(self, video: int) -> Footage:
        return Footage(self.picture.read(video), self.speech.read(video), self.text.read(video))

    @staticmethod
    def of(videos: Sequence[Footage]) -> "Index":
        """An Index of videos that are in memory."""

        def track(items: list[T], matrices: list[np.ndarray], blanks: np.ndarray | None = None) -> Track[T]:
            sizes = np.array([matrix.size for matrix in matrices])
            places = np.c_[sizes.cumsum() - sizes, [matrix.shape for matrix in matrices]]
            return Track(np.concatenate(matrices, None).astype(np.float16), places, items.__getitem__, blanks)

        pictures = [video.picture for video in videos]
        spoken, written = [video.speech for video in videos], [video.text for video in videos]
        return Index(
            np.array([picture.edges_s[-1] for picture in pictures]),
            track(pictures, [p.vectors for p in pictures], pairs([np.flatnonzero(p.blank) for p in pictures])),
            *(track(lines, [own.sentences for own in lines]) for lines in (spoken, written)),
        )


def pairs(rows: Sequence[np.ndarray]) -> np.ndarray:
    """From some rows of each video to pairs of a video's number and a row."""
    videos = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
    return np.stack([videos, np.concatenate([videos[:0], *rows])], 1)


def dot(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """In half precision, NumPy is ten times as slow, and PyTorch takes a second to import."""
    products = np.zeros(len(matrix), np.float32)
    if matrix.size:
        numkong.dot(matrix, vector.astype(matrix.dtype), out=products)
    return products
