"""Between Python rows, NumPy matrices and Parquet bytes."""

import itertools
import types
import typing
from collections.abc import Sequence
from typing import IO, Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MATRIX = pa.list_(pa.list_(pa.float16()))
"""A column whose cells are (rows, width) arrays. Unit vectors lose under 1e-3 in half precision."""
NUMBERS = pa.list_(pa.float32())
Matrix = Annotated[np.ndarray, MATRIX]
Numbers = Annotated[np.ndarray, NUMBERS]
_PLAIN = {str: pa.string(), bool: pa.bool_(), int: pa.int32(), float: pa.float64()}


def columns_of(row: type) -> dict[str, pa.DataType]:
    """A named tuple's fields. Each is plain, a list, a named tuple or `Annotated` with its type, and may be None."""
    return {name: _arrow_type(hint) for name, hint in typing.get_type_hints(row, include_extras=True).items()}


def _arrow_type(hint: Any) -> pa.DataType:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return parts[1]
    if origin in (typing.Union, types.UnionType):
        return _arrow_type(parts[0])
    if origin in (list, Sequence):
        return pa.list_(_arrow_type(parts[0]))
    return _PLAIN[hint] if hint in _PLAIN else pa.struct(columns_of(hint))


def restore_named_tuples(cells: dict[str, Any], row: type, column: str) -> dict[str, Any]:
    """Arrow reads a list of named tuples back as a list of dicts."""
    part = next(iter(typing.get_args(typing.get_type_hints(row)[column])), None)
    if part is None or not hasattr(part, "_fields"):
        return cells
    return {key: cell and [part(**fields) for fields in cell] for key, cell in cells.items()}


def with_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Columns that `table` lacks are null."""
    columns = [table[f.name] if f.name in table.schema.names else pa.nulls(len(table), f.type) for f in schema]
    return pa.table(columns, names=schema.names).cast(schema)


def to_table(rows: Sequence[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """Columns that a row lacks are null."""
    return pa.table([_to_array([row.get(f.name) for row in rows], f.type) for f in schema], schema=schema)


def _to_array(cells: list[Any], kind: pa.DataType) -> pa.Array:
    if kind != MATRIX or not cells:
        return pa.array(cells, kind)
    nulls = pa.array([cell is None for cell in cells])
    cells = [np.zeros((0, 0)) if cell is None else cell for cell in cells]
    counts = [len(cell) for cell in cells]
    widths = np.repeat([cell.shape[1] for cell in cells], counts)
    values = pa.array(np.concatenate([cell.astype(np.float16).ravel() for cell in cells]))
    return pa.ListArray.from_arrays(_offsets(counts), pa.ListArray.from_arrays(_offsets(widths), values), mask=nulls)


def _offsets(counts: Any) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))


def to_cells(column: pa.ChunkedArray) -> list[Any]:
    """A column's cells: arrays for `MATRIX` and `NUMBERS`, and Python values for the rest."""
    if column.type not in (MATRIX, NUMBERS):
        return column.to_pylist()
    cells = []
    for chunk in column.chunks:
        edges = chunk.offsets.to_numpy().tolist()
        if column.type == NUMBERS:
            values = chunk.values.to_numpy()
            cells += [values[start:end] for start, end in itertools.pairwise(edges)]
        else:
            row_offsets = chunk.values.offsets.to_numpy()
            values = chunk.values.values.to_numpy()
            for first_row, end_row in itertools.pairwise(edges):
                rows = end_row - first_row
                cells.append(values[row_offsets[first_row] : row_offsets[end_row]].reshape(rows, -1 if rows else 0))
    if column.null_count:
        return [cell if valid else None for cell, valid in zip(cells, column.is_valid().to_pylist(), strict=True)]
    return cells


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    if MATRIX in table.schema.types:  # Vectors barely compress, and nobody filters on their minimum.
        pq.write_table(table, sink, use_dictionary=False, compression="none", write_statistics=False)
    else:
        pq.write_table(table, sink, use_dictionary=False, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_parquet(file: IO[bytes], columns: Sequence[str] | None = None) -> pa.Table:
    """Read in this thread alone: an Arrow thread that still holds Python's bytes at exit aborts the process."""
    table = pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)
    for name in set(columns or ()).difference(table.schema.names):  # The file is older than the column.
        table = table.append_column(name, pa.nulls(len(table)))
    return table
