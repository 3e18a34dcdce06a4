"""A library's catalog: which files lie where, and what content they have. It does not record what has been indexed.

It is one SQLite file, so that an indexer can add a video at a time while other processes read.
"""

import contextlib
import json
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...base import platform
from ...storage.files import unique_name
from ...storage.workspace import Workspace, WorkspaceError
from ...tasks import migrations
from .records import (
    HEADER_VERSION,
    File,
    Presence,
    Problem,
    Retry,
    SubtitleChoice,
    Video,
    as_tuples,
    location_of,
    path_of,
)
from .scanning import Changes
from .sidecars import Sidecars

SCHEMA = """
-- Every path that was given to the library, with its device and inode when it was last seen.
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY, inode TEXT, remembered INTEGER) WITHOUT ROWID;
CREATE TABLE files (
    location BLOB PRIMARY KEY, size INTEGER, mtime_ns INTEGER, ctime_ns INTEGER, device TEXT, sidecars TEXT,
    presence INTEGER, inode TEXT, permissions TEXT, content TEXT, is_hashed INTEGER) WITHOUT ROWID;
CREATE INDEX files_by_content ON files (content);
-- A video stays here after its last file has left, until `gc` has freed its rows.
CREATE TABLE videos (
    content TEXT PRIMARY KEY, duration_s REAL, recorded REAL, has_picture INTEGER, has_sound INTEGER, header TEXT,
    size INTEGER, last_path BLOB, forgotten INTEGER);
CREATE INDEX videos_by_size ON videos (size);
CREATE TABLE subtitles (
    location BLOB REFERENCES files ON DELETE CASCADE, variant TEXT, sidecars TEXT, key TEXT, ignored TEXT,
    PRIMARY KEY (location, variant)) WITHOUT ROWID;
CREATE TABLE problems (
    location BLOB REFERENCES files ON DELETE CASCADE, track TEXT, variant TEXT, message TEXT, retry TEXT,
    PRIMARY KEY (location, track)) WITHOUT ROWID;
-- The rows that were made from each video, under any settings. The kind of a track's own row is the track's name.
CREATE TABLE IF NOT EXISTS claims (content TEXT, key TEXT, kind TEXT, PRIMARY KEY (content, key)) WITHOUT ROWID
"""


class DamagedCatalogError(WorkspaceError):
    def __init__(self, file: Path, cause: object) -> None:
        super().__init__(f"{file} is damaged ({cause}); `mamba-vmr index` rebuilds it, and decodes nothing again")


@dataclass
class Findings:
    """What a job has learnt about one file."""

    video: Video | None = None
    """Set if the file was opened to find its content."""
    header: str | None = None
    is_hashed: bool = True
    claims: dict[str, str] = field(default_factory=dict)
    """The key of each row that was made from it, with the row's kind."""
    subtitles: SubtitleChoice | None = None
    problem: Problem | None = None


class Catalog:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        folder = Path(workspace.path("libraries")) if workspace.is_local else workspace.cache
        self.file = folder / "catalog.sqlite"

    # Reading

    def revision(self) -> int:
        """It differs after every change."""
        rows = self._select("PRAGMA user_version")
        return rows[0][0] if rows else 0

    def roots(self, remembered: bool = False) -> dict[Path, str]:
        """Every path that was given, or only the remembered ones, each with its inode when it was last seen."""
        rows = self._select("SELECT path, inode FROM roots WHERE remembered >= ?", remembered)
        return {path_of(location): inode for location, inode in rows}

    def files(self, roots: Iterable[Path]) -> dict[bytes, File]:
        """The files at or below `roots`, by location."""
        statement = f"SELECT {', '.join(File._fields)} FROM files WHERE {_within('location')}"
        rows = [row for root in roots for row in self._select(statement, *_bounds(root))]
        return {file.location: file for file in as_tuples(File, rows)}

    def videos(self) -> dict[str, Video]:
        rows = self._select(f"SELECT {', '.join(Video._fields)} FROM videos WHERE duration_s IS NOT NULL")
        return {video.content: video for video in as_tuples(Video, rows)}

    def subtitle_choices(self) -> dict[bytes, dict[str, SubtitleChoice]]:
        """By the file's location, and then by variant."""
        choices = defaultdict(dict)
        for location, variant, sidecars, key, ignored in self._select("SELECT * FROM subtitles"):
            choices[location][variant] = SubtitleChoice(variant, sidecars, key, json.loads(ignored) if ignored else [])
        return choices

    def problems(self) -> dict[tuple[bytes, str], Problem]:
        """By the file's location and the track."""
        return {
            (location, track): Problem(variant, message, Retry[retry])
            for location, track, variant, message, retry in self._select("SELECT * FROM problems")
        }

    def claims(self, kind: str | None = None) -> list[tuple[str, str]]:
        """Pairs of a content and the key of a row that was made from it."""
        return self._select("SELECT content, key FROM claims WHERE ?1 IS NULL OR kind = ?1", kind)

    def last_sightings(self) -> list[tuple[str, bytes, int | None, bool]]:
        """Each content, with the location where it was last seen, its size, and whether that was forgotten."""
        return self._select("SELECT content, last_path, size, forgotten FROM videos")

    def was_forgotten(self, content: str) -> bool:
        return bool(self._select("SELECT 1 FROM videos WHERE content = ? AND forgotten", content))

    def header(self, content: str) -> str | None:
        """What a timeline needs of a video that is offline."""
        rows = self._select("SELECT header FROM videos WHERE content = ?", content)
        return rows[0][0] if rows else None

    def outdated_headers(self) -> set[str]:
        """The contents whose header an earlier release read."""
        statement = "SELECT content FROM videos WHERE header NOT NULL AND json_extract(header, '$.version') IS NOT ?"
        return {content for (content,) in self._select(statement, HEADER_VERSION)}

    def live_photos(self) -> set[str]:
        statement = "SELECT content FROM videos WHERE json_extract(header, '$.is_live_photo')"
        return {content for (content,) in self._select(statement)}

    def is_empty(self) -> bool:
        return not self._select("SELECT 1 FROM videos LIMIT 1")

    def has_size(self, size: int) -> bool:
        """If not, a file of this size cannot be a copy of one that was indexed."""
        return bool(self._select("SELECT 1 FROM videos WHERE size = ? LIMIT 1", size))

    def knows(self, root: Path) -> bool:
        """Whether anything at or below it is in the library, or was and is not forgotten."""
        sources = (
            f"roots WHERE {_within('path')}",
            f"files WHERE {_within('location')}",
            f"videos WHERE NOT forgotten AND {_within('last_path')}",
        )
        return any(self._select(f"SELECT 1 FROM {source} LIMIT 1", *_bounds(root)) for source in sources)

    def check(self) -> None:
        """Raises `DamagedCatalogError` also for damage that an ordinary read would pass by."""
        for (finding,) in self._select("PRAGMA integrity_check(1)"):
            if finding != "ok":
                raise DamagedCatalogError(self.file, " ".join(finding.split()))

    # Writing

    def remember(self, roots: Iterable[Path]) -> None:
        rows = [(location_of(root),) for root in roots]
        with self._change() as database:
            database.executemany("INSERT INTO roots VALUES (?, NULL, 1) ON CONFLICT DO UPDATE SET remembered = 1", rows)

    def update(self, changes: Changes) -> None:
        """Apply what a scan has found. What an indexer has learnt of a file since the scan began is kept."""
        with self._change() as database:
            database.executemany(
                "INSERT INTO roots VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET inode = excluded.inode",
                [(location_of(root), inode) for root, inode in changes.root_inodes.items()],
            )
            database.executemany(
                "UPDATE videos SET last_path = ?, forgotten = 0 WHERE content = ?",
                [(file.location, file.content) for file in changes.gone if file.content],
            )
            database.executemany(
                "DELETE FROM files WHERE (location, size, mtime_ns, ctime_ns) = (?, ?, ?, ?)",
                [(file.location, *file.version) for file in changes.gone],
            )
            database.executemany(
                "DELETE FROM problems "
                "WHERE location = (SELECT location FROM files WHERE location = ? AND ctime_ns != ?)",
                [(file.location, file.ctime_ns) for file in changes.seen if not file.is_hashed],
            )
            database.executemany(
                f"INSERT INTO files VALUES ({', '.join('?' * len(File._fields))}) ON CONFLICT DO UPDATE SET "
                "is_hashed = is_hashed AND (excluded.is_hashed OR ctime_ns = excluded.ctime_ns), "
                "ctime_ns = excluded.ctime_ns, device = excluded.device, sidecars = excluded.sidecars, "
                "presence = excluded.presence, inode = excluded.inode, permissions = excluded.permissions "
                "WHERE size = excluded.size AND mtime_ns = excluded.mtime_ns",
                changes.seen,
            )

    def store(self, file: File, track: str, findings: Findings) -> None:
        """If the file has changed or left since its job began, only what is known of the content is stored."""
        content = findings.video.content if findings.video else file.content
        with self._change() as database:
            listed = database.execute(
                "SELECT size, mtime_ns, ctime_ns FROM files WHERE location = ?", [file.location]
            ).fetchone()
            if findings.video:
                size = file.size if findings.is_hashed else None
                database.execute(
                    "INSERT OR REPLACE INTO videos VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*findings.video, findings.header, size, file.location, listed is None),
                )
            if content:
                claims = [(content, key, kind) for key, kind in findings.claims.items()]
                database.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", claims)
            if listed == file.version:
                _store_for_file(database, file, track, findings)

    def claim(self, claims: Iterable[tuple[str, str]]) -> None:
        """Tell `gc` that these contents use these rows, which may have been made for a data set."""
        with self._change() as database:
            database.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?, '')", claims)

    def forget(self, root: Path, staying: Sequence[Path]) -> None:
        """Drop what lies at or below `root`, but for what lies at or below the `staying` folders."""

        def chosen(column: str) -> str:
            return " AND NOT ".join([_within(column)] * (1 + len(staying)))

        bounds = [bound for folder in (root, *staying) for bound in _bounds(folder)]

        def drop(database: sqlite3.Connection) -> None:
            database.execute(
                f"UPDATE videos SET forgotten = 1 WHERE {chosen('last_path')} "
                f"OR content IN (SELECT content FROM files WHERE {chosen('location')})",
                bounds * 2,
            )
            database.execute(f"DELETE FROM files WHERE {chosen('location')}", bounds)
            database.execute(f"DELETE FROM roots WHERE {chosen('path')}", bounds)
            database.execute("DELETE FROM roots WHERE path = ?", [location_of(root)])

        self._shrink(drop)

    def release(self, contents: Sequence[str]) -> None:
        """Drop all record of videos whose rows have been freed."""

        def drop(database: sqlite3.Connection) -> None:
            for table in ("claims", "videos", "files"):
                database.executemany(f"DELETE FROM {table} WHERE content = ?", [(content,) for content in contents])

        self._shrink(drop)

    def set_aside(self) -> Path:
        """Move a damaged catalog to the quarantine, so that the next scan starts a new one."""
        folder = Path(self.workspace.path("quarantine")) if self.workspace.is_local else self.file.parent
        folder.mkdir(exist_ok=True)
        target = folder / f"catalog-{unique_name()}.sqlite"
        platform.replace(self.file, target)
        Path(f"{self.file}-journal").unlink(missing_ok=True)
        return target

    # Connections. Each use opens its own, as threads share the catalog. SQLite's WAL would fail on a network folder.

    def _select(self, statement: str, *values: Any) -> list[Any]:
        if not self.file.exists() and not migrations.format_1_listings(self.workspace):
            return []
        with self._open(for_reading=True) as database:
            return database.execute(statement, values).fetchall()

    @contextlib.contextmanager
    def _change(self, journal: str = "DELETE") -> Iterator[sqlite3.Connection]:
        with self._open(journal=journal) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            _new_revision(database)

    def _shrink(self, change: Callable[[sqlite3.Connection], None]) -> None:
        """A change that makes room must work on a full disk, where the journal has to stay in memory."""
        try:
            with self._change() as database:
                change(database)
        except WorkspaceError:
            with self._change(journal="MEMORY") as database:
                change(database)

    @contextlib.contextmanager
    def _open(self, for_reading: bool = False, journal: str = "DELETE") -> Iterator[sqlite3.Connection]:
        try:
            if not self.file.exists():
                self.workspace.make_private()
                self.file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as connections:
                database = connections.enter_context(_connect(self.file))
                database.execute(f"PRAGMA journal_mode = {journal}")
                if not _is_current(database):
                    try:
                        self._upgrade_on_disk(database)
                    except (OSError, sqlite3.OperationalError):
                        if not for_reading:
                            raise
                        copy = connections.enter_context(_connect(":memory:"))  # The disk is full or read-only.
                        database.backup(copy)
                        self._upgrade(copy)
                        database = copy
                yield database
        except sqlite3.OperationalError as error:
            raise WorkspaceError(f"cannot use {self.file}: {error}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # Its other subclasses are mistakes in our statements.
                raise
            raise DamagedCatalogError(self.file, error) from error

    def _upgrade_on_disk(self, database: sqlite3.Connection) -> None:
        self.workspace.create()  # From here on, an older release refuses the workspace.
        self._upgrade(database)
        for listing in migrations.format_1_listings(self.workspace):
            self.workspace.remove(listing)

    def _upgrade(self, database: sqlite3.Connection) -> None:
        """Create the tables, and take in what an older format holds."""
        with database:
            database.execute("BEGIN IMMEDIATE")
            if _is_current(database):  # Another process came first.
                return
            has_format_2 = migrations.set_format_2_tables_aside(database)
            for statement in SCHEMA.split(";"):
                database.execute(statement)
            if has_format_2:
                migrations.import_format_2_tables(database, Sidecars().look_beside)
            for listing in migrations.format_1_listings(self.workspace):
                migrations.import_format_1_listing(database, self.workspace, listing)


def _store_for_file(database: sqlite3.Connection, file: File, track: str, findings: Findings) -> None:
    if findings.video:
        content = findings.video.content
        if content != file.content:
            database.execute("DELETE FROM subtitles WHERE location = ?", [file.location])
            database.execute("DELETE FROM problems WHERE location = ?", [file.location])
        database.execute(
            "UPDATE files SET content = ?, is_hashed = ? WHERE location = ?",
            (content, findings.is_hashed, file.location),
        )
        # A file whose subfolder had vanished has turned up here.
        database.execute("DELETE FROM files WHERE content = ? AND presence = ?", (content, Presence.MISSING))
    elif findings.problem and findings.problem.retry != Retry.NEXT_COMMAND:
        # Whatever it holds now, it is not the video that it was.
        database.execute("UPDATE files SET content = NULL WHERE location = ? AND NOT is_hashed", [file.location])
    if findings.subtitles:
        variant, sidecars, key, ignored = findings.subtitles
        database.execute(
            "INSERT OR REPLACE INTO subtitles VALUES (?, ?, ?, ?, ?)",
            (file.location, variant, sidecars, key, json.dumps(ignored) if ignored else None),
        )
    database.execute("DELETE FROM problems WHERE location = ? AND track = ?", (file.location, track))
    if findings.problem:
        variant, message, retry = findings.problem
        database.execute(
            "INSERT INTO problems VALUES (?, ?, ?, ?, ?)", (file.location, track, variant, message, retry.name)
        )


@contextlib.contextmanager
def _connect(file: Path | str) -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as database:
        database.execute("PRAGMA foreign_keys = ON")
        database.execute("PRAGMA secure_delete = ON")  # The names of forgotten files are overwritten.
        yield database


def _is_current(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master WHERE name = 'videos'").fetchone() is not None


def _new_revision(database: sqlite3.Connection) -> None:
    """It is random, so that a rebuilt catalog is not taken for the one before."""
    database.execute(f"PRAGMA user_version = {1 + secrets.randbits(30)}")


def _within(column: str) -> str:
    """The condition that `column` is a root or lies below it. Its parameters are the root's `_bounds`."""
    return f"({column} >= ? AND {column} < ? AND ({column} = ? OR {column} >= ?))"


def _bounds(root: Path) -> tuple[bytes, bytes, bytes, bytes]:
    """`0` is the character after `/`."""
    location = location_of(root)
    return location, location + b"0", location, location + b"/"
