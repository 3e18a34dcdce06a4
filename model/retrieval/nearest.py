"""Nearest-neighbour search over the vectors that one track holds for all videos."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numkong
import numpy as np

from .sketch import Sketch

BLOCK_ROWS = 32
"""A search returns only the best row of each block of this many, so that one long moment does not fill its list."""
FEWEST_READS = 4096
"""A search through a sketch reads at least this many rows in full."""


class Neighbour(NamedTuple):
    video: int
    row: int
    """Counted within the video."""
    score: float


class TrackVectors:
    """All videos' vectors in one flat array, which may be a file.

    `places` has a row for each video: its offset in `flat`, its number of vectors, and their width. `excluded` holds
    pairs of a video and a row that must never be returned. A large track has a `sketch`, which speeds up the search.
    """

    def __init__(
        self, flat: np.ndarray, places: np.ndarray, excluded: np.ndarray | None = None, sketch: Sketch | None = None
    ) -> None:
        self.flat = flat
        self.offsets, self.counts, self.widths = places.T
        self.excluded = np.zeros((0, 2), int) if excluded is None else excluded
        self.sketch = sketch

    @staticmethod
    def of(matrices: Sequence[np.ndarray], excluded: np.ndarray | None = None) -> "TrackVectors":
        """From a matrix for each video."""
        sizes = np.array([matrix.size for matrix in matrices])
        places = np.column_stack([_offsets(sizes), [matrix.shape for matrix in matrices]])
        flat = np.concatenate(matrices, axis=None).astype(np.float16)
        return TrackVectors(flat, places, excluded)

    def nearest(self, vector: np.ndarray, count: int, within: np.ndarray | None = None) -> list[Neighbour]:
        """The `count` rows of the highest dot product with `vector`, best first. `within` is a mask of videos."""
        rows = self.counts.sum() if within is None else self.counts[within].sum()
        if not rows:
            return []
        reads = max(FEWEST_READS, 2 * BLOCK_ROWS * count)
        if self.sketch and self.sketch.is_faster(rows, reads):
            sketched = self._sketched_scan_of_all if within is None else SketchedScan(self, within)
            return sketched.nearest(vector, count, reads)
        exact = self._exact_scan_of_all if within is None else ExactScan(self, within)
        return exact.nearest(vector, count)

    @functools.cached_property
    def _exact_scan_of_all(self) -> "ExactScan":
        return ExactScan(self, np.ones(len(self.counts), bool))

    @functools.cached_property
    def _sketched_scan_of_all(self) -> "SketchedScan":
        return SketchedScan(self, np.ones(len(self.counts), bool))


class ExactScan:
    """Reads every row of some videos. Their rows are numbered through, in the order of the file."""

    def __init__(self, track: TrackVectors, within: np.ndarray) -> None:
        videos = np.flatnonzero(within & (track.counts > 0))
        videos = videos[np.argsort(track.offsets[videos], kind="stable")]
        counts = track.counts[videos]
        self._matrices = _joined_matrices(track, videos)

        first_row = np.zeros(len(within), int)
        first_row[videos] = _offsets(counts)
        excluded = track.excluded[within[track.excluded[:, 0]]]
        self._excluded = first_row[excluded[:, 0]] + excluded[:, 1]

        block_counts = np.ceil(counts / BLOCK_ROWS).astype(int)
        self._block_video = np.repeat(videos, block_counts)
        self._block_row = BLOCK_ROWS * positions_in_groups(block_counts)
        self._block_edges = np.append(first_row[self._block_video] + self._block_row, counts.sum())

    def nearest(self, vector: np.ndarray, count: int) -> list[Neighbour]:
        scores = np.concatenate([dot(matrix, vector) for matrix in self._matrices])
        return self.best_rows(scores, count)

    def best_rows(self, scores: np.ndarray, count: int) -> list[Neighbour]:
        """From the score of every row."""
        scores[self._excluded] = -np.inf
        edges = self._block_edges
        block_scores = np.maximum.reduceat(scores, edges[:-1])
        count = min(count, len(block_scores))
        lowest = np.partition(block_scores, -count)[-count]
        blocks = np.flatnonzero(block_scores >= lowest)
        # Ties go by the video's number, so that the order of the file decides nothing.
        order = np.lexsort((self._block_row[blocks], self._block_video[blocks], -block_scores[blocks]))

        neighbours = []
        for block in blocks[order[:count]]:
            row = self._block_row[block] + scores[edges[block] : edges[block + 1]].argmax()
            neighbours.append(Neighbour(int(self._block_video[block]), int(row), float(block_scores[block])))
        return neighbours


class SketchedScan:
    """Reads only the rows of some videos that the sketch proposes, and those that are too new to be in it."""

    def __init__(self, track: TrackVectors, within: np.ndarray) -> None:
        assert track.sketch is not None
        self._sketch = track.sketch
        total_rows, width = track.sketch.matrix.shape
        first_row = track.offsets // width

        # In the order of the file. Of videos that share their rows, the first stands for all.
        videos = np.flatnonzero(within & (track.counts > 0))
        self._first_rows, chosen = np.unique(first_row[videos], return_index=True)
        self._videos = videos[chosen]

        # The file alternates between runs of rows that are skipped and runs that are searched.
        bounds = np.column_stack([self._first_rows, self._first_rows + track.counts[self._videos]])
        run_lengths = np.diff(bounds.ravel(), prepend=0, append=total_rows)
        is_searched = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
        is_searched[first_row[track.excluded[:, 0]] + track.excluded[:, 1]] = False
        self._bitmap = np.packbits(is_searched, bitorder="little")
        self._new_rows = np.flatnonzero(is_searched[track.sketch.rows :])

    def nearest(self, vector: np.ndarray, count: int, reads: int) -> list[Neighbour]:
        sketch = self._sketch
        proposed = np.sort(sketch.candidates(vector, reads, self._bitmap))
        new_scores = dot(sketch.matrix[sketch.rows :], vector)[self._new_rows]
        file_rows = np.concatenate([proposed, sketch.rows + self._new_rows])
        scores = np.concatenate([dot(sketch.read(proposed), vector), new_scores])

        best = np.argpartition(-scores, min(reads, len(scores) - 1))[:reads]
        file_rows, scores = file_rows[best], scores[best]
        owners = np.searchsorted(self._first_rows, file_rows, "right") - 1
        videos = self._videos[owners]
        rows = file_rows - self._first_rows[owners]

        best_of_block: dict[tuple[int, int], Neighbour] = {}
        for position in np.lexsort((rows, videos, -scores)):
            neighbour = Neighbour(int(videos[position]), int(rows[position]), float(scores[position]))
            best_of_block.setdefault((neighbour.video, neighbour.row // BLOCK_ROWS), neighbour)
            if len(best_of_block) == count:
                break
        return list(best_of_block.values())


def dot(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`matrix @ vector`. In half precision, NumPy is ten times as slow, and PyTorch takes a second to import."""
    products = np.zeros(len(matrix), np.float32)
    if matrix.size:
        numkong.dot(matrix, vector.astype(matrix.dtype), out=products)
    return products


def positions_in_groups(sizes: np.ndarray) -> np.ndarray:
    """For groups of sizes [2, 3], it is [0, 1, 0, 1, 2]."""
    return np.arange(sizes.sum()) - np.repeat(_offsets(sizes), sizes)


def _offsets(sizes: np.ndarray) -> np.ndarray:
    """Where each group begins, if they lie end to end."""
    return sizes.cumsum() - sizes


def _joined_matrices(track: TrackVectors, videos: np.ndarray) -> list[np.ndarray]:
    """The vectors of `videos`. Videos that are neighbours in the file share a matrix, to be multiplied in one call."""
    width = track.widths[videos[0]]
    starts = track.offsets[videos]
    ends = starts + track.counts[videos] * width
    has_gap = starts[1:] != ends[:-1]
    run_starts = starts[np.append(True, has_gap)]
    run_ends = ends[np.append(has_gap, True)]
    return [track.flat[start:end].reshape(-1, width) for start, end in zip(run_starts, run_ends, strict=True)]
