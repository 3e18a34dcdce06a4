"""Keeps a large library's last snapshot on disk for the next command. It is only ever a shortcut.

The file's lines are a seal, the `Summary`, and blocks of entries. A block is parsed when one of its entries is wanted.
"""

import contextlib
import functools
import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import orjson

from ..base.iterators import LazyList
from ..storage.files import write_atomically
from ..storage.keys import digest
from .catalog.records import File
from .indexing.due import Rows
from .summary import Entry, Summary

BLOCK_ENTRIES = 64


class SnapshotCache:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "library-rows.json"
        self._listing_file = folder / "library-listing.json"

    def write(self, fingerprint: str, entries: Sequence[Entry], summary: Summary) -> None:
        # The standard library's JSON also takes names that are no valid Unicode.
        plain = [(file.location.decode("latin-1"), file[1:], rows) for file, rows in entries]
        blocks = [json.dumps(plain[first : first + BLOCK_ENTRIES]) for first in range(0, len(plain), BLOCK_ENTRIES)]
        lines = [orjson.dumps([len(entries), *summary]) + b"\n", *(f"{block}\n".encode() for block in blocks)]
        _try_to_write(self._file, b"".join([_seal(fingerprint, lines), *lines]))

    def read(self, fingerprint: str) -> tuple[Sequence[Entry], Summary] | None:
        """None unless the file is whole, and was written with this fingerprint."""
        try:
            with self._file.open("rb", buffering=2**20) as file:
                seal = file.readline()
                if not seal.startswith(fingerprint.encode()):
                    return None
                lines = file.readlines()
        except OSError:
            return None
        if seal != _seal(fingerprint, lines):
            return None
        count, *summary = orjson.loads(lines[0])

        @functools.cache
        def block(number: int) -> list[Entry]:
            plain = json.loads(lines[1 + number])
            return [Entry(File(location.encode("latin-1"), *file), Rows(*rows)) for location, file, rows in plain]

        entries = LazyList(count, lambda number: block(number // BLOCK_ENTRIES)[number % BLOCK_ENTRIES])
        return entries, Summary(*summary)

    def note_listing(self, catalog_state: str, listing: str) -> None:
        """Note that the catalog, in this state, holds just what a `Listing` with this fingerprint found."""
        _try_to_write(self._listing_file, orjson.dumps({catalog_state: listing}))

    def noted_listing(self, catalog_state: str) -> str | None:
        try:
            return orjson.loads(self._listing_file.read_bytes())[catalog_state]
        except (OSError, ValueError, KeyError, TypeError):
            return None


def _seal(fingerprint: str, lines: list[bytes]) -> bytes:
    layout = [File._fields, Rows._fields, Summary._fields, BLOCK_ENTRIES]
    return f"{fingerprint} {digest(layout, [zlib.crc32(line) for line in lines])}\n".encode()


def _try_to_write(file: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):  # The disk is full or read-only.
        write_atomically(file, data)
