"""A sketch of a large track, at 64 bytes a vector, that shows which few vectors are worth reading.

Every code is scanned, with faiss's product quantiser. An index that visits only some clusters suits text queries badly:
they lie far from all pictures, and match frames of many clusters about equally.
"""

import functools
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

FEWEST_ROWS = 2**20
"""Below this, an exact pass takes less time than encoding the query."""
PART_ROWS = 2**19
"""The file only grows, so each full part is sketched once. The rest is read exactly."""
DIMENSIONS, CODES, TRAINING_ROWS = 384, 128, 2**14


class Sketch:
    def __init__(self, file: Path, matrix: np.ndarray) -> None:
        """Of the `matrix` in `file`, beside which its parts are kept."""
        self.matrix, self.rows = matrix, len(matrix) // PART_ROWS * PART_ROWS
        with file.open("rb") as opened:
            self._mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self._parts = []
        for first in range(0, self.rows, PART_ROWS):
            if not (own := file.with_name(f"{file.name}.{first}.faiss")).exists():
                _write(own, matrix[first : first + PART_ROWS])
            self._parts.append(_read(own, own.stat().st_mtime_ns))

    def pays(self, rows: int, reads: int) -> bool:
        """Whether to search so many rows through it, if that takes so many scattered reads."""
        return rows >= max(FEWEST_ROWS, 32 * reads)

    def candidates(self, vector: np.ndarray, count: int, wanted: np.ndarray) -> np.ndarray:
        """About the `count` best of the sketched rows that are `wanted`, which is a little-endian bitmap."""
        import faiss

        # The best are seldom all in one part, and a long list slows the scan.
        each = min(count, max(count // 4, 4 * count // len(self._parts)))
        bitmaps = wanted[: self.rows // 8].reshape(len(self._parts), -1)

        def scan(part: int) -> tuple[np.ndarray, np.ndarray]:
            chosen = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmaps[part]))  # pyright: ignore[reportCallIssue]
            scores, rows = self._parts[part].search(vector[None].astype(np.float32), each, params=chosen)
            return rows[rows >= 0] + part * PART_ROWS, scores[rows >= 0]

        with ThreadPoolExecutor(faiss.omp_get_max_threads()) as threads:
            found = list(threads.map(scan, np.flatnonzero(bitmaps.any(1)).tolist()))
        if not found:
            return np.zeros(0, int)
        rows, scores = map(np.concatenate, zip(*found, strict=True))
        return rows[np.argsort(-scores)[:count]]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The system is asked for all of them first. Otherwise it fetches each in turn, with a hundred neighbours."""
        size = self.matrix[0].nbytes
        for page, within in zip(*(own.tolist() for own in np.divmod(rows * size, mmap.PAGESIZE)), strict=True):
            self._mapped.madvise(mmap.MADV_WILLNEED, page * mmap.PAGESIZE, within + size)
        return self.matrix[rows]


def sketch_of(file: Path, flat: np.ndarray, places: np.ndarray) -> Sketch | None:
    width = int(places[:, 2].max(initial=1))
    matrix = flat[: len(flat) // width * width].reshape(-1, width)
    # Videos may share rows, and the file keeps the rows of those that have left.
    return Sketch(file, matrix) if min(places[:, 1].sum(), len(matrix)) >= FEWEST_ROWS else None


def _write(file: Path, matrix: np.ndarray) -> None:
    """The main directions of the vectors are kept, and turned at random so that each code gets an equal share."""
    import faiss

    sample = matrix[:: max(1, len(matrix) // TRAINING_ROWS)].astype(np.float32)
    kept = min(DIMENSIONS, matrix.shape[1])
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((kept, DIMENSIONS)).T)[0].T
    directions = np.linalg.eigh(sample.T @ sample)[1][:, -kept:] @ turn
    library: Any = faiss
    projection = library.LinearTransform(matrix.shape[1], DIMENSIONS, False)
    library.copy_array_to_vector(directions.T.astype(np.float32).ravel(), projection.A)
    projection.is_trained = True
    index = library.IndexPreTransform(
        projection, library.IndexPQFastScan(DIMENSIONS, CODES, 4, faiss.METRIC_INNER_PRODUCT)
    )
    index.train(sample)
    for block in np.array_split(matrix, 16):
        index.add(block.astype(np.float32))
    faiss.write_index(index, str(unfinished := file.with_suffix(f".{os.getpid()}")))
    unfinished.replace(file)


@functools.lru_cache(maxsize=512)
def _read(file: Path, _version: int) -> Any:
    """Each snapshot of a growing library shares the parts of the one before."""
    import faiss

    return faiss.read_index(str(file))
