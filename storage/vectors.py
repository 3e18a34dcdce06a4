"""A table's matrices as one memory-mapped file, since training and search cannot wait for Parquet to be decoded."""

import os
from collections.abc import Iterable

import numpy as np
import orjson
from filelock import FileLock

from .files import write_atomically
from .tables import Table, cells_by_key


class Vectors:
    """The matrices of `keys` in a `MATRIX` column. The local copy only grows, so it is safe under other readers."""

    def __init__(self, table: Table, column: str, keys: Iterable[str]) -> None:
        folder = table.workspace.cache / "vectors"
        folder.mkdir(parents=True, exist_ok=True)
        data, index = (folder / f"{table.name}.{column}.{suffix}" for suffix in ("f16", "json"))
        with FileLock(data.with_suffix(".lock")):
            self.places: dict[str, list[int]] = orjson.loads(index.read_bytes()) if index.exists() else {}
            """For each key: the offset in `flat`, the number of rows and the width."""
            size = max((offset + rows * width for offset, rows, width in self.places.values()), default=0)
            if not data.exists() or data.stat().st_size < 2 * size:
                self.places, size = {}, 0
            if missing := set(keys) - self.places.keys():
                with data.open("ab") as file:
                    file.truncate(2 * size)
                    for part in table.scan(missing, [column]):
                        for key, matrix in cells_by_key(part, column):
                            file.write(matrix.tobytes())
                            self.places[key] = [size, *matrix.shape]
                            size += matrix.size
                    file.flush()
                    os.fsync(file.fileno())
                write_atomically(index, orjson.dumps(self.places))
            self.flat = np.asarray(np.memmap(data, np.float16, "r", shape=size)) if size else np.zeros(0, np.float16)

    def __getitem__(self, key: str) -> np.ndarray:
        offset, rows, width = self.places[key]
        return self.flat[offset : offset + rows * width].reshape(rows, width)

    def places_of(self, keys: Iterable[str]) -> np.ndarray:
        return np.array([self.places[key] for key in keys], int).reshape(-1, 3)
