"""Finds the boxes of an MP4 or MOV, for the few fields that FFmpeg does not pass on."""

from collections.abc import Iterator
from typing import IO


def boxes(file: IO[bytes], within: range, nesting: tuple[bytes, ...]) -> Iterator[range]:
    """The contents of the boxes that `nesting` leads to, as positions in the file."""
    position = within.start
    while position + 8 <= within.stop:
        file.seek(position)
        header = file.read(16)
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        if size < header_size:  # The last box may run to the end, and then states a size of 0.
            size = within.stop - position
        if header[4:8] == nesting[0]:
            contents = range(position + header_size, min(position + size, within.stop))
            yield from boxes(file, contents, nesting[1:]) if nesting[1:] else [contents]
        position += size
