"""A sketch is a compressed copy of a large track, at 64 bytes a vector. It shows which few vectors are worth reading.

Every code is scanned, with faiss's product quantiser. An index that visits only some clusters suits text queries badly:
they lie far from all pictures, and match frames of many clusters about equally.
"""

import functools
import mmap
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ...base import platform

FEWEST_ROWS = 2**20
"""Below this, an exact scan takes less time than encoding the query."""
ROWS_PER_READ = 32
"""An exact scan covers about this many rows in the time that one scattered read takes."""
PART_ROWS = 2**19
"""The file of vectors only grows, so each full part of it is sketched once."""
TRAINING_ROWS = 2**14
DIMENSIONS = 384
CODES_PER_VECTOR = 128
BITS_PER_CODE = 4


class Sketch:
    def __init__(self, file: Path, matrix: np.ndarray) -> None:
        """`matrix` is the content of `file`. The parts of the sketch are kept beside it."""
        self.matrix = matrix
        self.rows = len(matrix) // PART_ROWS * PART_ROWS
        """How many of the first rows are sketched."""
        with file.open("rb") as opened:
            self._mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        self._parts = [
            _load_part(file.with_name(f"{file.name}.{first}.faiss"), matrix[first : first + PART_ROWS])
            for first in range(0, self.rows, PART_ROWS)
        ]

    def is_faster(self, rows: int, reads: int) -> bool:
        """Whether the sketch and then `reads` scattered reads beat an exact scan of `rows` rows."""
        return rows >= max(FEWEST_ROWS, ROWS_PER_READ * reads)

    def candidates(self, vector: np.ndarray, count: int, wanted: np.ndarray) -> np.ndarray:
        """About the `count` best of the sketched rows that are `wanted`, which is a little-endian bitmap."""
        faiss = _faiss()
        query = vector[None].astype(np.float32)
        bitmaps = wanted[: self.rows // 8].reshape(len(self._parts), -1)
        parts = np.flatnonzero(bitmaps.any(axis=1)).tolist()
        if not parts:
            return np.zeros(0, int)
        # The best rows are seldom all in one part, and a long list slows the scan.
        count_per_part = min(count, max(count // 4, 4 * count // len(self._parts)))

        def scan(part: int) -> tuple[np.ndarray, np.ndarray]:
            parameters = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmaps[part]))
            scores, rows = self._parts[part].search(query, count_per_part, params=parameters)
            is_real = rows >= 0  # faiss pads a short list with -1.
            return rows[is_real] + part * PART_ROWS, scores[is_real]

        with ThreadPoolExecutor(faiss.omp_get_max_threads()) as threads:
            results = list(threads.map(scan, parts))
        rows = np.concatenate([rows for rows, _ in results])
        scores = np.concatenate([scores for _, scores in results])
        return rows[np.argsort(-scores)[:count]]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The system is asked for all rows first. Otherwise it fetches each in turn, with a hundred neighbours."""
        row_bytes = self.matrix[0].nbytes
        for row in rows.tolist():
            platform.prefetch(self._mapped, row * row_bytes, row_bytes)
        return self.matrix[rows]


def sketch_of(file: Path, flat: np.ndarray, places: np.ndarray) -> Sketch | None:
    """None if the track is small, or if no sketch can be made or stored here. The search is then exact."""
    _, counts, widths = places.T
    width = int(widths.max(initial=1))
    matrix = flat[: len(flat) // width * width].reshape(-1, width)
    # Videos may share rows, and the file keeps the rows of videos that have left.
    if min(counts.sum(), len(matrix)) < FEWEST_ROWS or not platform.HAS_FAISS:
        return None
    try:
        return Sketch(file, matrix)
    except OSError:  # The disk is full or read-only.
        return None


def _load_part(file: Path, matrix: np.ndarray) -> Any:
    """The sketch of `matrix`. It is made anew if `file` is missing or damaged."""
    try:
        return _read_part(file, file.stat().st_mtime_ns)
    except (FileNotFoundError, RuntimeError):  # faiss raises RuntimeError for a file that it cannot parse.
        _write_part(file, matrix)
        return _read_part(file, file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=512)
def _read_part(file: Path, _mtime_ns: int) -> Any:
    """Cached, so that each snapshot of a growing library shares the parts of the one before."""
    return _faiss().deserialize_index(np.fromfile(file, np.uint8))


def _write_part(file: Path, matrix: np.ndarray) -> None:
    unfinished = file.with_suffix(f".{uuid.uuid4().hex}")
    try:
        with unfinished.open("wb") as opened:
            opened.write(_faiss().serialize_index(_quantised(matrix)))
        platform.replace(unfinished, file)
    finally:
        unfinished.unlink(missing_ok=True)


def _quantised(matrix: np.ndarray) -> Any:
    """Keeps the vectors' principal directions, rotated at random so that each code gets an equal share of them."""
    faiss = _faiss()
    width = matrix.shape[1]
    sample = matrix[:: max(1, len(matrix) // TRAINING_ROWS)].astype(np.float32)
    kept = min(DIMENSIONS, width)
    principal = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -kept:]
    noise = np.random.default_rng(0).standard_normal((kept, DIMENSIONS))
    rotation = np.linalg.qr(noise.T).Q.T

    projection = faiss.LinearTransform(width, DIMENSIONS, False)
    faiss.copy_array_to_vector((principal @ rotation).T.astype(np.float32).ravel(), projection.A)
    projection.is_trained = True
    quantiser = faiss.IndexPQFastScan(DIMENSIONS, CODES_PER_VECTOR, BITS_PER_CODE, faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexPreTransform(projection, quantiser)
    index.train(sample)
    for block in np.array_split(matrix, 16):
        index.add(block.astype(np.float32))
    return index


def _faiss() -> Any:
    """Imported late, since only a large library needs it. It is untyped, since its stubs are not its Python API."""
    import faiss

    return faiss
