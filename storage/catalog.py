"""A library's catalog: which files lie where, and which stored rows belong to their content.

It is one SQLite file, so that an indexer can add a video at a time while other processes read.
"""

import contextlib
import enum
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .keys import digest
from .workspace import Workspace, WorkspaceError

SCHEMA = """
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY, inode TEXT, remembered INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS files (
    path BLOB PRIMARY KEY, size INTEGER, mtime_ns INTEGER, ctime_ns INTEGER, device TEXT, subtitles TEXT,
    presence INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS records (
    setup TEXT, path BLOB REFERENCES files ON DELETE CASCADE, content TEXT, subtitles TEXT, keys TEXT, heard TEXT,
    read TEXT, duration_s REAL, recorded REAL, problems TEXT, PRIMARY KEY (path, setup)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS contents (
    content TEXT, path BLOB, size INTEGER, forgotten INTEGER, PRIMARY KEY (content, path)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS sizes ON contents (size);
CREATE TABLE IF NOT EXISTS headers (content TEXT PRIMARY KEY, header TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS claims (content TEXT, key TEXT, kind TEXT, PRIMARY KEY (content, key)) WITHOUT ROWID;
"""
WITHIN = "path >= ? AND path < ? AND (path = ? OR path >= ?)"


class Presence(enum.IntEnum):
    HERE = 0
    OFFLINE = 1
    """Its drive or share is away, or the folder that was given is. It can still be searched."""
    MISSING = 2
    """Its subfolder is gone from a drive that is there. It is not searched, but its rows are kept."""


class File(NamedTuple):
    """A video file, as it was last seen."""

    path: bytes
    size: int
    mtime_ns: int
    ctime_ns: int
    device: str
    subtitles: str
    """It changes when a subtitle file of its folder does."""
    presence: int = Presence.HERE

    @property
    def place(self) -> Path:
        return Path(os.fsdecode(self.path))

    @property
    def version(self) -> tuple[int, int, int]:
        return self.size, self.mtime_ns, self.ctime_ns

    @property
    def stand_in(self) -> str:
        """It names the content until that has been hashed."""
        return digest(self.path.hex(), self.version)

    def is_unchanged(self) -> bool:
        try:
            stat = os.stat(self.path)
        except OSError:
            return False
        return self.version == (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


class Record(NamedTuple):
    """What one set of encoders has made of a file."""

    content: str
    subtitles: str | None
    """The file's `subtitles` at the time. None while only the video's beginning is indexed."""
    keys: str
    """Of its rows, with spaces between. Empty if it cannot be read."""
    heard: str | None = None
    """What made its transcript, if that was tried or is not needed."""
    read: str | None = None
    """Likewise for its on-screen text."""
    duration_s: float = 0.0
    recorded: float = 0.0
    problems: str = ""
    """JSON: for each track that has one, the file and the cause."""


class Catalog:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.file = (Path(workspace.path("libraries")) if workspace.is_local else workspace.cache) / "catalog.sqlite"

    def exists(self) -> bool:
        return self.file.exists() or bool(self._format_1_listings())

    def version(self) -> int:
        """It rises with every change that a search would notice."""
        return self._select("PRAGMA user_version")[0][0] if self.exists() else 0

    def roots(self, remembered: bool = False) -> dict[Path, str]:
        """Every path that was ever given, or those to search by default, each with its inode when last seen."""
        rows = self._select("SELECT path, inode FROM roots WHERE remembered >= ?", remembered)
        return {Path(os.fsdecode(path)): inode for path, inode in rows}

    def note_roots(self, inodes: dict[Path, str | None], remember: bool = False) -> None:
        with self._change() as database:
            database.executemany(
                "INSERT INTO roots VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                "SET inode = coalesce(excluded.inode, inode), remembered = remembered OR excluded.remembered",
                [(bytes(root), inode, remember) for root, inode in inodes.items()],
            )

    def entries(self, roots: Iterable[Path], setup: str = "") -> dict[bytes, tuple[File, Record | None]]:
        """The files at or below `roots`, each with what `setup` has made of it."""
        columns = ", ".join([*(f"f.{name}" for name in File._fields), *(f"r.{name}" for name in Record._fields)])
        statement = (
            f"SELECT {columns} FROM files f LEFT JOIN records r ON r.path = f.path AND r.setup = ? "
            f"WHERE {WITHIN.replace('path', 'f.path')}"
        )
        found, cut, new = {}, len(File._fields), tuple.__new__
        if not self.exists():
            return found
        with self._open() as database:
            for root in roots:
                for row in database.execute(statement, (setup, *_bounds(root))).fetchall():
                    found[row[0]] = new(File, row[:cut]), new(Record, row[cut:]) if row[cut] is not None else None
        return found

    def update(self, dropped: Iterable[bytes], files: Iterable[File]) -> None:
        """Drop some files with their records, then add or change `files`."""
        with self._change() as database:
            database.executemany("DELETE FROM files WHERE path = ?", ((path,) for path in dropped))
            database.executemany(
                "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET device = excluded.device, subtitles = excluded.subtitles, presence = excluded.presence",
                files,
            )

    def store(self, setup: str, file: File, record: Record, claims: dict[str, str], header: str = "") -> None:
        """`claims` are the keys of the rows that were made of its content, each with its kind."""
        with self._change() as database:
            if header:
                database.execute("INSERT OR REPLACE INTO headers VALUES (?, ?)", (record.content, header))
            database.execute(
                "INSERT OR REPLACE INTO records SELECT ?, path, ?, ?, ?, ?, ?, ?, ?, ? FROM files "
                "WHERE (path, size, mtime_ns, ctime_ns) = (?, ?, ?, ?)",
                (setup, *record, file.path, *file.version),
            )
            _claim(database, record.content, file.path, file.size, claims)
            moved = "SELECT path FROM contents JOIN files USING (path) WHERE content = ? AND presence = ?"
            for (path,) in database.execute(moved, (record.content, Presence.MISSING)).fetchall():
                database.execute("DELETE FROM files WHERE path = ?", (path,))
                database.execute("UPDATE contents SET forgotten = 1 WHERE path = ?", (path,))

    def drop_records(self, paths: Iterable[bytes]) -> None:
        with self._change() as database:
            database.executemany("DELETE FROM records WHERE path = ?", ((path,) for path in paths))

    def knows(self, root: Path) -> bool:
        """Whether anything at or below it is in the library, or was and is not forgotten."""
        tables = ("roots WHERE", "files WHERE", "contents WHERE NOT forgotten AND")
        return any(self._select(f"SELECT 1 FROM {table} {WITHIN} LIMIT 1", *_bounds(root)) for table in tables)

    def forget(self, root: Path) -> None:
        with self._change() as database:
            for statement in ("DELETE FROM roots", "DELETE FROM files", "UPDATE contents SET forgotten = 1"):
                database.execute(f"{statement} WHERE {WITHIN}", _bounds(root))

    def has_size(self, size: int) -> bool:
        """If not, a file of this size cannot be a copy of one that was indexed."""
        return bool(self._select("SELECT 1 FROM contents WHERE size = ? LIMIT 1", size))

    def header(self, content: str) -> str | None:
        """What a timeline needs of a video that is offline."""
        return next(
            (header for (header,) in self._select("SELECT header FROM headers WHERE content = ?", content)), None
        )

    def claims_of(self, content: str) -> dict[str, str]:
        return dict(self._select("SELECT key, kind FROM claims WHERE content = ?", content))

    def claims(self) -> list[tuple[str, str]]:
        """Each content with the key of each row that was made of it, by any encoder."""
        return self._select("SELECT content, key FROM claims")

    def sightings(self) -> list[tuple[str, bytes, int | None, bool]]:
        """Each content with every path at which it was seen, its size, and whether that path was forgotten."""
        return self._select("SELECT * FROM contents")

    def contents(self) -> dict[bytes, str]:
        """Of the files that have not changed since they were indexed, as far as the last look showed."""
        return dict(self._select("SELECT path, content FROM records WHERE subtitles IS NOT NULL"))

    def release(self, contents: Sequence[str]) -> None:
        with self._change() as database:
            for table in ("claims", "contents", "headers"):
                database.executemany(f"DELETE FROM {table} WHERE content = ?", ((content,) for content in contents))
            database.execute("DELETE FROM records WHERE content NOT IN (SELECT content FROM contents)")

    def _select(self, statement: str, *values: Any) -> list[Any]:
        if not self.exists():
            return []
        with self._open() as database:
            return database.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def _change(self) -> Iterator[sqlite3.Connection]:
        with self._open() as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute(f"PRAGMA user_version = {database.execute('PRAGMA user_version').fetchone()[0] + 1}")

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use, as threads share the catalog. SQLite's WAL would fail on a network folder."""
        if not self.file.exists():
            self.workspace.make_private()
            self.file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self.file, timeout=60, isolation_level=None)) as database:
                database.execute("PRAGMA foreign_keys = ON")
                if not database.execute("PRAGMA user_version").fetchone()[0]:
                    self._create(database)
                yield database
        except sqlite3.OperationalError as error:
            raise WorkspaceError(f"cannot use {self.file}: {error}") from error
        except sqlite3.DatabaseError as error:
            advice = "delete it and `index` your folders again, which decodes nothing"
            raise WorkspaceError(f"{self.file} is damaged ({error}); {advice}") from error

    def _create(self, database: sqlite3.Connection) -> None:
        """Format 1 listed each search's paths with their keys, and kept their hashes apart."""
        listings = self._format_1_listings()
        with database:
            database.executescript(f"BEGIN IMMEDIATE; {SCHEMA}")
            for name in listings:
                with contextlib.suppress(FileNotFoundError, ValueError):  # Rows that nothing claims are kept too.
                    for path, keys in json.loads(self.workspace.read(name)).items():
                        content = self.workspace.hashes.last_seen(Path(path))
                        size = os.path.getsize(path) if content and os.path.isfile(path) else None
                        _claim(database, content or keys[0], os.fsencode(path), size, dict.fromkeys(keys, ""))
            database.execute("PRAGMA user_version = 1")
        for name in listings:
            self.workspace.remove(name)

    def _format_1_listings(self) -> list[str]:
        return [f"libraries/{name}" for name in self.workspace.list("libraries") if name.endswith(".json")]


def _claim(database: sqlite3.Connection, content: str, path: bytes, size: int | None, claims: dict[str, str]) -> None:
    database.execute("INSERT OR REPLACE INTO contents VALUES (?, ?, ?, 0)", (content, path, size))
    database.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", ((content, *c) for c in claims.items()))


def _bounds(root: Path) -> tuple[bytes, bytes, bytes, bytes]:
    """`0` is the character after `/`."""
    path = bytes(root).rstrip(b"/")
    return path, path + b"0", path, path + b"/"
