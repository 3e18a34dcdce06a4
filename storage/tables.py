"""A stage's results: a folder of immutable Parquet files with one winning row per key."""

import contextlib
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, KeysView, Mapping, Sequence
from typing import Any, NamedTuple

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


class FileKeys(NamedTuple):
    """The rows of one Parquet file, in order."""

    size: int
    keys: list[str]
    writers: list[str]


class Table:
    """Threads may share one."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace = workspace
        self.name = name
        self.folder = f"tables/{name}"
        self.damaged: set[str] = set()
        """The files that reading has found damaged so far."""
        # A table of an archive's videos has thousands of files. Their keys are cached locally, by file name and size.
        self._cache_file = workspace.cache / "indexes" / f"{name}.json"
        self._files: dict[str, FileKeys] = {}
        self._winners: dict[str, tuple[str, str]] = {}
        self._has_read_cache = False
        self._uncached_changes = 0
        self._next_listing = 0.0
        self._lock = threading.RLock()

    @property
    def first_damaged(self) -> str | None:
        """By its name in the workspace."""
        return f"{self.folder}/{min(self.damaged)}" if self.damaged else None

    def files(self) -> dict[str, int]:
        """The name and size of each file that holds rows."""
        listed = self.workspace.list(self.folder)
        return {name: size for name, size in listed.items() if name.endswith(".parquet") and name != EMPTY}

    def keys(self) -> KeysView[str]:
        """The keys that are stored now. Only files not seen before are read, and damaged ones are passed over."""
        with self._lock:
            self._read_cache()
            started = time.monotonic()
            listed = self.files()
            self._next_listing = time.monotonic() + 50 * (time.monotonic() - started)
            gone = [name for name, file in self._files.items() if listed.get(name) != file.size]
            if gone:
                self._forget(gone)
            for name in listed.keys() - self._files.keys():
                rows = self.load(name, ["key", "writer"])
                if rows is not None:
                    self._note(name, listed[name], rows)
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
        unread = set(keys)
        columns = columns and list(dict.fromkeys(["key", *columns]))
        while unread:
            lost_files = []
            for name, wanted in sorted(self._by_file(unread).items()):
                rows = self.load(name, columns)
                if rows is None:
                    lost_files.append(name)
                    continue
                unread -= wanted
                if len(wanted) < len(rows):
                    rows = rows.filter(pa.array([key in wanted for key in rows["key"].to_pylist()]))
                yield rows
            if not lost_files:
                return
            self._forget(lost_files)

    def lacking_files(self, files: Mapping[str, Sequence[str]]) -> set[str]:
        """The keys among `files` of which one is gone or empty, or has not the size that it had at the commit."""
        folders = {name.rpartition("/")[0] for names in files.values() for name in names}
        sizes = {f"{folder}/{name}": size for folder in folders for name, size in self.workspace.list(folder).items()}
        committed_bytes = self.read(files, FILE_BYTES)
        lacking = set()
        for key, names in files.items():
            sizes_now = [sizes.get(name, 0) for name in names]
            if not all(sizes_now) or committed_bytes.get(key) not in (None, sum(sizes_now)):
                lacking.add(key)
        return lacking

    def commit(self, rows: Sequence[dict[str, Any]], schema: pa.Schema, replacing: Container[str] = ()) -> None:
        """The rows of the keys in `replacing` get a `writer` that sorts before all earlier ones, and so they win."""
        writer = unique_name()
        # `!` sorts before every digit, and the number makes the latest replacement sort first.
        winning_writer = f"!{2**63 - time.time_ns()}-{writer}"
        rows = [{**row, "writer": winning_writer if row["key"] in replacing else writer} for row in rows]
        self.add_file(to_table(rows, schema), writer)

    def add_file(self, table: pa.Table, name: str | None = None) -> None:
        name = f"{name or unique_name()}.parquet"
        data = to_parquet(table)
        self.workspace.write(f"{self.folder}/{name}", data)
        self._note(name, len(data), table)

    def add_merged(self, parts: Iterable[pa.Table]) -> int:
        """Store `parts` in a few large files, and count their rows."""
        waiting: list[pa.Table] = []
        rows = waiting_bytes = 0
        for part in parts:
            waiting.append(part)
            rows += len(part)
            waiting_bytes += part.nbytes
            if waiting_bytes > MERGED_BYTES:
                self.add_file(pa.concat_tables(waiting, promote_options="default"))
                waiting, waiting_bytes = [], 0
        if waiting:
            self.add_file(pa.concat_tables(waiting, promote_options="default"))
        return rows

    def merge_small(self, min_files: int = 256) -> None:
        """Replace the small files by one, once there are `min_files` of them. The caller holds a lease.

        Others may read, commit and merge meanwhile: rows keep their `writer`, and a file goes only after its winners
        are stored again. A kill leaves some rows twice, until the next merge.
        """
        small = {name for name, size in self.files().items() if size < SMALL_BYTES}
        if len(small) < min_files:
            return
        self.add_merged(self.scan([key for key, (_, file) in self.winners().items() if file in small]))
        for name in small - self.damaged:
            with contextlib.suppress(PermissionError):  # Windows keeps a file that is being read, until the next merge.
                self.workspace.remove(f"{self.folder}/{name}")
        self.keys()

    def seconds_per_row(self, variant: str) -> float | None:
        """The mean time of the latest rows of `variant` that were timed."""
        times: list[float] = []
        for name in reversed(list(self.files())[-64:]):
            rows = self.load(name, ["variant", "seconds"])
            if rows is not None:
                timed = zip(rows["variant"].to_pylist(), rows["seconds"].to_pylist(), strict=True)
                times += [seconds for made_by, seconds in timed if made_by == variant and seconds is not None]
            if len(times) >= 32:
                break
        return sum(times) / len(times) if times else None

    def tidy(self) -> list[str]:
        """Move damaged files to the quarantine and return their names. Cache the keys if they have changed much."""
        with self._lock:
            moved = [f"{self.folder}/{name}" for name in sorted(self.damaged & self.files().keys())]
            for name in moved:
                quarantine(self.workspace, name)
            self.damaged.clear()
            if self._uncached_changes >= 64:
                with contextlib.suppress(OSError):  # Without the cache, the files are read instead.
                    write_atomically(self._cache_file, orjson.dumps(self._files, default=tuple))
                self._uncached_changes = 0
            return moved

    def load(self, name: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        """One file, or None if it is gone or damaged."""
        if name in self.damaged:
            return None
        try:
            return read_parquet(self.workspace, f"{self.folder}/{name}", columns)
        except FileNotFoundError:
            return None
        except DamagedError:
            self.damaged.add(name)
            return None

    def _by_file(self, keys: set[str]) -> dict[str, set[str]]:
        """Those of `keys` that are stored, under the file of their winning row."""
        by_file = defaultdict(set)
        with self._lock:
            for key in keys & self.keys():
                _, file = self._winners[key]
                by_file[file].add(key)
        return by_file

    def _read_cache(self) -> None:
        if self._has_read_cache:
            return
        self._has_read_cache = True
        try:
            cached = orjson.loads(self._cache_file.read_bytes())
            self._files |= {name: FileKeys(*fields) for name, fields in cached.items()}
        except (OSError, ValueError, TypeError, AttributeError):  # It is missing or damaged.
            return
        self._winners = _elect(self._files, {})

    def _note(self, name: str, size: int, rows: pa.Table) -> None:
        file = FileKeys(size, rows["key"].to_pylist(), rows["writer"].to_pylist())
        with self._lock:
            self._files[name] = file
            _elect({name: file}, self._winners)
            self._uncached_changes += 1

    def _forget(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._files.pop(name, None)
                self._uncached_changes += 1
            self._winners = _elect(self._files, {})


def _elect(files: Mapping[str, FileKeys], winners: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Add the rows of `files` to `winners`, where the earliest writer of each key wins."""
    for name, file in files.items():
        for key, writer in zip(file.keys, file.writers, strict=True):
            if key not in winners or (writer, name) < winners[key]:
                winners[key] = (writer, name)
    return winners


def cells_by_key(table: pa.Table, column: str) -> Iterator[tuple[str, Any]]:
    return zip(table["key"].to_pylist(), to_cells(table[column]), strict=True)
