"""A table's columns as memory-mapped files, since training and search cannot wait for Parquet to be decoded."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

from .arrow import to_cells
from .keys import digest
from .tables import Table

NULL = -1


class Column:
    """The cells of some rows, in their order. Each is a matrix; a number or a list has a width of 1."""

    def __init__(self, file: Path, dtype: DTypeLike, places: np.ndarray) -> None:
        self.file, self.is_null = file, places[:, 1] == NULL
        self.places = places.clip(0)
        """For each cell: its offset in `flat`, its number of rows and its width."""
        size = file.stat().st_size // np.dtype(dtype).itemsize if file.exists() else 0
        self.flat = np.asarray(np.memmap(file, dtype, "r", shape=size)) if size else np.zeros(0, dtype)

    def __getitem__(self, number: int) -> np.ndarray:
        offset, rows, width = self.places[number].tolist()
        return self.flat[offset : offset + rows * width].reshape(rows, width)

    def list(self, number: int) -> np.ndarray | None:
        return None if self.is_null[number] else self[number].ravel()

    def texts(self, number: int) -> Sequence[str]:
        return self[number].tobytes().decode().split("\0")[:-1]


def packed(table: Table, columns: Mapping[str, DTypeLike], keys: Sequence[str | None]) -> dict[str, Column]:
    """The `columns` of `keys`, whose matrices must be equally wide. A key that is not stored raises `KeyError`.

    The local copy only grows, so it is safe under other readers. It has a file for each column and width, and a
    directory that is written last.
    """
    folder = table.workspace.cache / "vectors" / f"{table.name}-{digest(list(columns))[:8]}"
    entry = np.dtype([("key", "S32"), ("places", np.int64, (len(columns), 3))])
    places = np.zeros((len(keys), len(columns), 3), np.int64)
    places[..., 1] = NULL
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if given := [number for number, key in enumerate(keys) if key]:
            directory = _directory(folder, entry, columns)
            numbers = dict(zip(directory["key"].tolist(), range(len(directory)), strict=True))
            if missing := set(names := [key.encode() for key in keys if key]) - numbers.keys():
                added = _append(folder, entry, table, columns, [key.decode() for key in missing])
                numbers |= zip(added["key"].tolist(), range(len(directory), len(directory) + len(added)), strict=True)
                directory = np.concatenate([directory, added])
            places[given] = directory["places"][[numbers[name] for name in names]]
        return {
            name: Column(folder / f"{name}.{places[:, n, 2].max(initial=0)}", dtype, places[:, n])
            for n, (name, dtype) in enumerate(columns.items())
        }


def _directory(folder: Path, entry: np.dtype, columns: Mapping[str, DTypeLike]) -> np.ndarray:
    """It starts anew if one of its files has been cut short or deleted."""
    with (folder / "directory").open("a+b") as file:
        file.truncate(file.tell() // entry.itemsize * entry.itemsize)
    directory = np.fromfile(folder / "directory", entry)
    for (name, dtype), places in zip(columns.items(), directory["places"].swapaxes(0, 1), strict=True):
        ends = (places[:, 0] + places[:, 1] * places[:, 2]) * np.dtype(dtype).itemsize
        for width in np.flatnonzero(np.bincount(places[:, 2])[1:]) + 1:
            data = folder / f"{name}.{width}"
            if (data.stat().st_size if data.exists() else 0) < ends[places[:, 2] == width].max():
                for stale in set(folder.iterdir()) - {folder / "lock"}:
                    stale.unlink()
                return directory[:0]
    return directory


def _append(
    folder: Path, entry: np.dtype, table: Table, columns: Mapping[str, DTypeLike], keys: Iterable[str]
) -> np.ndarray:
    added, files = [], dict[str, IO[bytes]]()
    with contextlib.ExitStack() as stack:

        def write(name: str, cell: Any) -> tuple[int, int, int]:
            if cell is None or not (matrix := _matrix(cell, columns[name])).size:
                return 0, NULL if cell is None else 0, 0
            if (file := files.get(own := f"{name}.{matrix.shape[1]}")) is None:
                file = files[own] = stack.enter_context((folder / own).open("ab"))
                file.write(bytes(-file.tell() % matrix[0].nbytes))  # A kill may have left part of a row.
            offset = file.tell() // matrix.itemsize
            file.write(matrix.tobytes())
            return offset, len(matrix), matrix.shape[1]

        for part in table.scan(keys, list(columns)):
            for key, *cells in zip(*(to_cells(part[name]) for name in ("key", *columns)), strict=True):
                added.append((key, [write(name, cell) for name, cell in zip(columns, cells, strict=True)]))
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    with (folder / "directory").open("ab") as file:
        file.write((entries := np.array(added, entry)).tobytes())
    return entries


def _matrix(cell: Any, dtype: DTypeLike) -> np.ndarray:
    if isinstance(cell, list) and cell and isinstance(cell[0], str):
        cell = np.frombuffer("".join(text.replace("\0", " ") + "\0" for text in cell).encode(), np.uint8)
    values = np.asarray(cell, dtype)
    return values if values.ndim == 2 else values.reshape(-1, 1)
