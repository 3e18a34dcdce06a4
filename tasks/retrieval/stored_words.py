"""Keeps the terms of a workspace's lines on disk, since splitting a million lines into terms takes seconds.

`storage/packed.py` appends every video's lines to one file, which only grows. So each full part of that file is split
once, and the result is stored beside it, where `gc` deletes both together. It is only ever a shortcut.
"""

import contextlib
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...model.retrieval.nearest import positions_in_groups
from ...model.retrieval.terms import TERMS_VERSION
from ...model.retrieval.words import WordIndex, terms_by_line
from ...storage.files import write_atomically
from ...storage.packed import Column

PART_LINES = 2**15
"""Fewer lines than this are split in a tenth of a second, and are not stored."""
CHECKSUM_BYTES = 4


def load_words(texts: Column, counts: np.ndarray) -> WordIndex:
    """Of the first `counts` lines of each cell of `texts`, numbered through in the order of the cells."""
    offsets = texts.places[:, 0]
    bounds = _line_bounds(texts.flat, offsets)
    all_lines = pa.LargeStringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(texts.flat))
    wanted = np.repeat(np.searchsorted(bounds, offsets), counts) + positions_in_groups(counts)
    if len(wanted) < PART_LINES:
        return WordIndex(all_lines.take(wanted))

    part_of_line, row_in_part = np.divmod(wanted, PART_LINES)
    is_part_wanted = np.bincount(part_of_line) > 0
    parts = []
    for first in (PART_LINES * np.flatnonzero(is_part_wanted)).tolist():
        lines = all_lines.slice(first, PART_LINES)
        if texts.file and len(lines) == PART_LINES:
            part_bounds = bounds[first : first + PART_LINES + 1]
            source = zlib.crc32(texts.flat[part_bounds[0] : part_bounds[-1]].data, zlib.crc32(part_bounds.data))
            parts.append(_stored_part(texts.file.with_name(f"{texts.file.name}.{first}.terms"), lines, source))
        else:
            parts.append(terms_by_line(lines))
    rows = PART_LINES * (is_part_wanted.cumsum() - 1)[part_of_line] + row_in_part
    return WordIndex(all_lines.take(wanted), pa.concat_arrays(parts).take(rows))


def _line_bounds(flat: np.ndarray, cell_offsets: np.ndarray) -> np.ndarray:
    """Where each line starts, and the last one ends. A zero ends a line, unless its writer was killed."""
    is_bound = np.append(True, flat == 0)
    is_bound[cell_offsets] = True
    return np.flatnonzero(is_bound).astype(np.int64)


def _stored_part(file: Path, lines: pa.Array, source: int) -> pa.Array:
    """`source` is a checksum of `lines`. A file that is damaged, or was made from other lines, is made anew."""
    with contextlib.suppress(OSError):
        data = memoryview(file.read_bytes())
        content = data[:-CHECKSUM_BYTES]
        if data[-CHECKSUM_BYTES:] == _checksum(content, source):
            return pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()["terms"]

    terms = terms_by_line(lines)
    batch = pa.record_batch({"terms": terms})
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    content = stream.getvalue().to_pybytes()
    with contextlib.suppress(OSError):  # The disk is full or read-only.
        write_atomically(file, content + _checksum(content, source))
    return terms


def _checksum(content: bytes | memoryview, source: int) -> bytes:
    return zlib.crc32(content, source ^ TERMS_VERSION).to_bytes(CHECKSUM_BYTES)
