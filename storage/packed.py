"""A table's columns as memory-mapped files, since training and search cannot wait for Parquet to be decoded.

The local copy has a data file for each column and width, and a `directory` that says where each key's cells lie.
It only grows, so it is safe under other readers, and the directory is written last.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil
from filelock import FileLock
from numpy.typing import DTypeLike

from ..base import platform
from .arrow import to_cells
from .keys import digest
from .tables import Table

NULL = -1
"""In place of a cell's number of rows."""

Columns = Mapping[str, DTypeLike]


class Column:
    """The cells of some rows, in their order. Each is a matrix; a number or a list has a width of 1."""

    def __init__(self, flat: np.ndarray, places: np.ndarray, file: Path | None = None) -> None:
        self.flat = flat
        self.places = places.clip(0)
        """For each cell: its offset in `flat`, its number of rows and its width."""
        self.is_null = places[:, 1] == NULL
        self.file = file
        """The file that `flat` maps. None if it is in memory, because the disk could not be written."""

    def __getitem__(self, number: int) -> np.ndarray:
        offset, rows, width = self.places[number].tolist()
        return self.flat[offset : offset + rows * width].reshape(rows, width)

    def list(self, number: int) -> np.ndarray | None:
        return None if self.is_null[number] else self[number].ravel()

    def texts(self, number: int) -> Sequence[str]:
        return self[number].tobytes().decode().split("\0")[:-1]


def packed(table: Table, columns: Columns, keys: Sequence[str | None]) -> dict[str, Column]:
    """The `columns` of `keys`, whose matrices must be equally wide. A key that is not stored raises `KeyError`."""
    folder = table.workspace.cache / "vectors" / f"{table.name}-{digest(list(columns))[:8]}"
    directory = _read_directory(folder, columns)
    try:
        places = _places(directory, keys)
    except KeyError:
        try:
            places = _places(_extend(folder, table, columns, keys), keys)
        except OSError:  # The disk is full or read-only.
            if sum(table.files().values()) > psutil.virtual_memory().available / 2:
                raise
            return _packed_in_memory(table, columns, keys)
    result = {}
    for number, (name, dtype) in enumerate(columns.items()):
        file = folder / _data_name(name, places[:, number])
        result[name] = Column(_map(file, dtype), places[:, number], file)
    return result


def _packed_in_memory(table: Table, columns: Columns, keys: Sequence[str | None]) -> dict[str, Column]:
    buffers: dict[str, io.BytesIO] = {}
    directory = _write_cells(table, columns, filter(None, keys), lambda name: buffers.setdefault(name, io.BytesIO()))
    places = _places(directory, keys)
    result = {}
    for number, (name, dtype) in enumerate(columns.items()):
        buffer = buffers.get(_data_name(name, places[:, number]), io.BytesIO())
        result[name] = Column(np.frombuffer(buffer.getbuffer(), dtype), places[:, number])
    return result


def _entry_type(columns: Columns) -> np.dtype:
    return np.dtype([("key", "S32"), ("places", np.int64, (len(columns), 3))])


def _data_name(column: str, places: np.ndarray) -> str:
    return f"{column}.{places[:, 2].max(initial=0)}"


def _map(file: Path, dtype: DTypeLike) -> np.ndarray:
    values = _size(file) // np.dtype(dtype).itemsize
    return np.asarray(np.memmap(file, dtype, "r", shape=values)) if values else np.zeros(0, dtype)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _places(directory: np.ndarray, keys: Sequence[str | None]) -> np.ndarray:
    """Shape (keys, columns, 3). The cells of an empty key are null."""
    places = np.zeros((len(keys), *directory["places"].shape[1:]), np.int64)
    places[..., 1] = NULL
    if any(keys):
        given = np.fromiter(map(bool, keys), bool, len(keys))
        entry_of = dict(zip(directory["key"].tolist(), range(len(directory)), strict=True))
        places[given] = directory["places"][[entry_of[key.encode()] for key in keys if key]]
    return places


def _read_directory(folder: Path, columns: Columns) -> np.ndarray:
    """Its whole entries. It counts as empty if they are damaged, or a data file has been cut short or deleted."""
    entry = _entry_type(columns)
    try:
        data = (folder / "directory").read_bytes()
    except FileNotFoundError:
        data = b""
    directory = np.frombuffer(data, entry, len(data) // entry.itemsize)
    if (directory["places"] < NULL).any():
        return directory[:0]
    for number, (name, dtype) in enumerate(columns.items()):
        offsets, rows, widths = directory["places"][:, number].T
        end_bytes = (offsets + rows * widths) * np.dtype(dtype).itemsize
        for width in np.unique(widths[widths > 0]):
            if _size(folder / f"{name}.{width}") < end_bytes[widths == width].max():
                return directory[:0]
    return directory


def _extend(folder: Path, table: Table, columns: Columns, keys: Sequence[str | None]) -> np.ndarray:
    """Add the keys that the local copy lacks, and return its directory."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"), contextlib.ExitStack() as open_files:
        directory = _read_directory(folder, columns)
        if len(directory) == 0:
            for stale in set(folder.iterdir()) - {folder / "lock"}:
                platform.remove_unless_in_use(stale)
        missing = {key for key in keys if key} - {key.decode() for key in directory["key"].tolist()}
        data_files: dict[str, IO[bytes]] = {}

        def data_file(name: str) -> IO[bytes]:
            if name not in data_files:
                data_files[name] = open_files.enter_context((folder / name).open("ab"))
            return data_files[name]

        added = _write_cells(table, columns, missing, data_file)
        for file in data_files.values():
            file.flush()
            os.fsync(file.fileno())
        with (folder / "directory").open("ab") as file:
            file.truncate(directory.nbytes)  # A kill may have left part of an entry.
            file.write(added.tobytes())
        return np.concatenate([directory, added])


def _write_cells(
    table: Table, columns: Columns, keys: Iterable[str], data_file: Callable[[str], IO[bytes]]
) -> np.ndarray:
    """Append the cells of `keys` to their data files, and return their entries for the directory."""

    def write(column: str, cell: Any) -> tuple[int, int, int]:
        if cell is None:
            return 0, NULL, 0
        matrix = _as_matrix(cell, columns[column])
        if matrix.size == 0:
            return 0, 0, 0
        file = data_file(f"{column}.{matrix.shape[1]}")
        file.write(bytes(-file.tell() % matrix[0].nbytes))  # A kill may have left part of a row.
        offset = file.tell() // matrix.itemsize
        file.write(matrix.tobytes())
        return offset, len(matrix), matrix.shape[1]

    entries = []
    for part in table.scan(keys, list(columns)):
        for key, *cells in zip(*(to_cells(part[name]) for name in ("key", *columns)), strict=True):
            entries.append((key, [write(column, cell) for column, cell in zip(columns, cells, strict=True)]))
    return np.array(entries, _entry_type(columns))


def _as_matrix(cell: Any, dtype: DTypeLike) -> np.ndarray:
    """A list of texts becomes their bytes, with a zero after each."""
    if isinstance(cell, list) and cell and isinstance(cell[0], str):
        cell = np.frombuffer("".join(text.replace("\0", " ") + "\0" for text in cell).encode(), np.uint8)
    values = np.asarray(cell, dtype)
    return values if values.ndim == 2 else values.reshape(-1, 1)
