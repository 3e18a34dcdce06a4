"""A stage's results: a folder of immutable Parquet files with one winning row per key."""

import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, KeysView, Mapping, Sequence
from typing import Any

import orjson
import pyarrow as pa

from .arrow import to_cells, to_parquet, to_table
from .damage import DamagedError, quarantine, read_parquet
from .files import unique_name, write_atomically
from .workspace import Workspace

COMMON = {"key": pa.string(), "writer": pa.string(), "variant": pa.string(), "seconds": pa.float64()}
"""`writer` sorts by commit time, and a key's earliest row wins. `variant` hashes the stage's own settings."""
FILE_BYTES = "file_bytes"
"""The last column: the size of the files that belong to a row."""
EMPTY = "empty.parquet"
"""A file without rows, which lets SQL read a table before anything is committed."""
MERGED_BYTES = 64 * 2**20
SMALL_BYTES = 4 * 2**20


def schema_of(columns: dict[str, pa.DataType]) -> pa.Schema:
    return pa.schema(COMMON | columns | {FILE_BYTES: pa.int64()})


@functools.lru_cache(maxsize=256)
def open_table(workspace: Workspace, name: str) -> "Table":
    return Table(workspace, name)


class Table:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name, self.folder = workspace, name, f"tables/{name}"
        self.damaged: set[str] = set()
        # A table of an archive's videos has thousands of files. Their keys are noted locally, by file name and size.
        self._notes = workspace.cache / "indexes" / f"{name}.json"
        self._files: dict[str, tuple[int, list[str], list[str]]] = {}
        self._winners: dict[str, tuple[str, str]] = {}
        self._unnoted, self._next_listing = 0, 0.0
        if self._notes.exists():
            self._files = orjson.loads(self._notes.read_bytes())
            self._elect(self._files)

    @property
    def first_damaged(self) -> str | None:
        """Of the files that reading has found damaged so far, by its name in the workspace."""
        return f"{self.folder}/{min(self.damaged)}" if self.damaged else None

    def files(self) -> dict[str, int]:
        listed = self.workspace.list(self.folder)
        return {name: size for name, size in listed.items() if name.endswith(".parquet") and name != EMPTY}

    def keys(self) -> KeysView[str]:
        """The keys that are stored now. Only files not seen before are read, and damaged ones are passed over."""
        started = time.monotonic()
        listed = self.files()
        self._next_listing = time.monotonic() + 50 * (time.monotonic() - started)
        if gone := [name for name, (size, _, _) in self._files.items() if listed.get(name) != size]:
            self._forget(gone)
        for name in listed.keys() - self._files.keys():
            if (table := self.load(name, ["key", "writer"])) is not None:
                self._index(name, listed[name], table)
            elif name not in self.damaged and self.files() != listed:  # It was merged into a file not yet listed.
                return self.keys()
        return self._winners.keys()

    def recent_keys(self) -> KeysView[str]:
        """Like `keys`, but it spends at most a fiftieth of the time on listing, however often it is called."""
        return self.keys() if time.monotonic() >= self._next_listing else self._winners.keys()

    def winners(self) -> dict[str, tuple[str, str]]:
        """The writer and the file of each key's winning row."""
        self.keys()
        return dict(self._winners)

    def read(self, keys: Iterable[str], column: str) -> dict[str, Any]:
        """The `column` of each stored key."""
        return {key: cell for part in self.scan(keys, [column]) for key, cell in cells_by_key(part, column)}

    def scan(self, keys: Iterable[str], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The winning rows of `keys`, a file at a time. Rows that were merged into another file are followed."""
        left, moved = set(keys), True
        while left and moved:
            by_file, moved = defaultdict(set), False
            for key in left & self.keys():
                by_file[self._winners[key][1]].add(key)
            for name, wanted in sorted(by_file.items()):
                table = self.load(name, columns and list(dict.fromkeys(["key", *columns])))
                if table is None:
                    self._forget([name])
                    moved = True
                    continue
                left -= wanted
                if len(wanted) < len(table):
                    table = table.filter(pa.array([key in wanted for key in self._files[name][1]]))
                yield table

    def lacking_files(self, files: Mapping[str, Sequence[str]]) -> set[str]:
        """The keys among `files` of which one is gone or empty, or has not the size that it had at the commit."""
        folders = {name.rpartition("/")[0] for names in files.values() for name in names}
        sizes = {f"{folder}/{name}": size for folder in folders for name, size in self.workspace.list(folder).items()}
        committed = self.read(files, FILE_BYTES)
        now = {key: [sizes.get(name, 0) for name in names] for key, names in files.items()}
        return {key for key, own in now.items() if not all(own) or committed.get(key) not in (None, sum(own))}

    def commit(self, rows: Sequence[dict[str, Any]], schema: pa.Schema, replacing: Container[str] = ()) -> None:
        """The rows of the keys in `replacing` get a `writer` that sorts before all earlier ones, and so they win."""
        writer = unique_name()
        first = f"!{2**63 - time.time_ns()}-{writer}"
        rows = [{**row, "writer": first if row["key"] in replacing else writer} for row in rows]
        self.add_file(to_table(rows, schema), writer)

    def add_file(self, table: pa.Table, name: str | None = None) -> None:
        name, data = f"{name or unique_name()}.parquet", to_parquet(table)
        self.workspace.write(f"{self.folder}/{name}", data)
        self._index(name, len(data), table)

    def add_merged(self, parts: Iterable[pa.Table]) -> int:
        """Store `parts` in a few large files, and count their rows."""
        waiting: list[pa.Table] = []
        rows = size = 0
        for part in parts:
            waiting.append(part)
            rows, size = rows + len(part), size + part.nbytes
            if size > MERGED_BYTES:
                self.add_file(pa.concat_tables(waiting, promote_options="default"))
                waiting, size = [], 0
        if waiting:
            self.add_file(pa.concat_tables(waiting, promote_options="default"))
        return rows

    def merge_small(self, least: int = 256) -> None:
        """Replace the small files by one, once there are `least` of them. The caller holds a lease.

        Others may read, commit and merge meanwhile: rows keep their `writer`, and a file goes only after its winners
        are stored again. A kill leaves some rows twice, until the next merge.
        """
        if len(small := {name for name, size in self.files().items() if size < SMALL_BYTES}) >= least:
            self.add_merged(self.scan([key for key, (_, file) in self.winners().items() if file in small]))
            for name in small - self.damaged:
                self.workspace.remove(f"{self.folder}/{name}")
            self.keys()

    def seconds_per_row(self, variant: str) -> float | None:
        """The mean time of the latest rows of `variant` that were timed."""
        seconds: list[float] = []
        for name in list(self.files())[:-65:-1]:
            if table := self.load(name, ["variant", "seconds"]):
                rows = zip(table["variant"].to_pylist(), table["seconds"].to_pylist(), strict=True)
                seconds += [own for made_by, own in rows if made_by == variant and own is not None]
            if len(seconds) >= 32:
                break
        return sum(seconds) / len(seconds) if seconds else None

    def tidy(self) -> list[str]:
        """Move damaged files to the quarantine and return their names. Note the index if it grew much."""
        moved = sorted(self.damaged & self.files().keys())
        for name in moved:
            quarantine(self.workspace, f"{self.folder}/{name}")
        self.damaged.clear()
        if self._unnoted >= 64:
            write_atomically(self._notes, orjson.dumps(self._files))
            self._unnoted = 0
        return [f"{self.folder}/{name}" for name in moved]

    def load(self, name: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        """One file, or None if it is gone or damaged."""
        try:
            with contextlib.suppress(FileNotFoundError):
                return None if name in self.damaged else read_parquet(self.workspace, f"{self.folder}/{name}", columns)
        except DamagedError:
            self.damaged.add(name)
        return None

    def _index(self, name: str, size: int, table: pa.Table) -> None:
        self._files[name] = (size, table["key"].to_pylist(), table["writer"].to_pylist())
        self._elect([name])
        self._unnoted += 1

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._unnoted += self._files.pop(name, None) is not None
        self._winners.clear()
        self._elect(self._files)

    def _elect(self, names: Iterable[str]) -> None:
        winners = self._winners
        for name in names:
            _, keys, writers = self._files[name]
            for key, writer in zip(keys, writers, strict=True):
                if key not in winners or (writer, name) < winners[key]:
                    winners[key] = (writer, name)


def cells_by_key(table: pa.Table, column: str) -> Iterator[tuple[str, Any]]:
    return zip(table["key"].to_pylist(), to_cells(table[column]), strict=True)
