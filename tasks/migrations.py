"""Every repair of what the workspace formats 1 and 2 stored. Nothing else knows about older formats."""

import contextlib
import functools
import json
import os
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..base import platform
from ..base.errors import UserError
from ..media.subtitles import is_telemetry, read_subtitles
from ..storage.keys import digest
from ..storage.tables import Table
from ..storage.workspace import Workspace

# Rows of format 1. A row that it got wrong stays where it is, and a row with another key takes its place.


def was_misread(table: Table, key: str, source: Any) -> bool:
    """Whether format 1 took a drone's telemetry for subtitles, or ISO-8859-2 for another encoding."""
    texts = _doubtful_subtitles(table).get(key)
    if not texts:
        return False
    if is_telemetry(texts):
        return True
    with contextlib.suppress(UserError, OSError):
        if isinstance(source, Path) and "\ufffd" in source.read_text("utf-8", "replace"):
            return texts != [line.text for line in read_subtitles(source)]
    return False


def may_have_failed_wrongly(failures: Table, key: str) -> bool:
    """Format 1 recorded one damaged packet of sound as a failure for good. So a failed transcript gets a second try."""
    return key in failures.recent_keys()


@functools.lru_cache(maxsize=8)
def _doubtful_subtitles(table: Table) -> dict[str, list[str]]:
    origins = table.read(table.keys(), "origin")
    format_1_rows = table.read([key for key, origin in origins.items() if not origin], "texts")
    return {key: texts for key, texts in format_1_rows.items() if not "".join(texts).isascii() or is_telemetry(texts)}


# Libraries of format 1: a JSON file for each search's paths, with each video's keys.


def format_1_listings(workspace: Workspace) -> list[str]:
    return [f"libraries/{name}" for name in workspace.list("libraries") if re.fullmatch(r"[0-9a-f]{32}\.json", name)]


def import_format_1_listing(database: sqlite3.Connection, workspace: Workspace, listing: str) -> None:
    """Its videos' rows are claimed, so that `gc` keeps them. The next scan finds them again by their content."""
    try:
        keys_by_path = json.loads(workspace.read(listing))
    except (FileNotFoundError, ValueError):  # Rows that nothing claims are kept too.
        return
    for path, keys in keys_by_path.items():
        content = workspace.hashes.last_seen(Path(path))
        size = os.path.getsize(path) if content and os.path.isfile(path) else None
        content = content or keys[0]
        database.execute(
            "INSERT OR REPLACE INTO videos (content, size, last_path, forgotten) VALUES (?, ?, ?, 0)",
            (content, size, platform.path_bytes(path)),
        )
        database.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, '')", [(content, key) for key in keys])


# Catalogs of format 2: a record for each file and each set of settings, which said what was done.

FORMAT_2_TABLES = ("files", "records", "contents", "headers")


def format_2_variant(picture_variant: str, sentence_model: Any, language: str, is_trained: bool, readers: Any) -> str:
    """The variant under which these settings' subtitle choices and problems were imported from format 2.

    `readers` are the versions of the two stages that read subtitles.
    """
    return _imported_variant(digest(picture_variant, sentence_model, language, is_trained)[:12], readers)


def _imported_variant(setup: str, readers: Any = (1, 1)) -> str:
    return digest("format 2", setup, readers)


def set_format_2_tables_aside(database: sqlite3.Connection) -> bool:
    """Whether the catalog has any. `roots` and `claims` are the same in both formats, and stay."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'records'").fetchone():
        return False
    for table in FORMAT_2_TABLES:
        database.execute(f"CREATE TEMP TABLE old_{table} AS SELECT * FROM main.{table}")
    for table in reversed(FORMAT_2_TABLES):
        database.execute(f"DROP TABLE main.{table}")
    return True


def import_format_2_tables(database: sqlite3.Connection, sidecars_now: Callable[[Path], tuple[list[str], str]]) -> None:
    """`sidecars_now` gives the subtitle files that are near a video today, and the hash of those that are its own."""
    database.execute(
        "INSERT INTO files (location, size, mtime_ns, ctime_ns, device, sidecars, presence, is_hashed) "
        "SELECT path, size, mtime_ns, ctime_ns, device, subtitles, presence, 0 FROM old_files"
    )
    # Of a content's paths, one that was not forgotten comes last, and so it is the one that is kept.
    database.execute(
        "INSERT OR REPLACE INTO videos (content, size, last_path, forgotten, header) "
        "SELECT content, size, path, forgotten, header FROM old_contents LEFT JOIN old_headers USING (content) "
        "ORDER BY forgotten DESC"
    )
    records = database.cursor()
    records.row_factory = sqlite3.Row  # pyright: ignore[reportAttributeAccessIssue]
    hashes_by_folder: dict[Path, str] = {}
    # Without `subtitles`, only the video's beginning was indexed, or it failed for a reason that may pass.
    for record in records.execute("SELECT * FROM old_records WHERE subtitles IS NOT NULL").fetchall():
        sidecars = record["subtitles"]
        if sidecars:
            # Format 2 had one hash for all of a folder's subtitle files. If it still holds, so does the choice.
            video = Path(os.fsdecode(record["path"]))
            nearby, own_hash = sidecars_now(video)
            if video.parent not in hashes_by_folder:
                hashes_by_folder[video.parent] = _format_2_folder_hash(nearby)
            if hashes_by_folder[video.parent] == sidecars:
                sidecars = own_hash
                database.execute("UPDATE files SET sidecars = ? WHERE location = ?", (sidecars, record["path"]))
        _import_record(database, record, sidecars)


def _import_record(database: sqlite3.Connection, record: sqlite3.Row, sidecars: str) -> None:
    location, variant = record["path"], _imported_variant(record["setup"])
    problems = json.loads(record["problems"] or "{}")
    failed_under = {"speech": record["heard"], "text": record["read"]} if record["keys"] else {"picture": variant}
    for track, failed_variant in failed_under.items():
        if failed_variant and track in problems:
            database.execute(
                "INSERT OR REPLACE INTO problems VALUES (?, ?, ?, ?, 'NEVER')",
                (location, track, failed_variant, problems[track][1]),
            )
    if not record["keys"]:
        return
    database.execute("UPDATE files SET content = ?, is_hashed = 1 WHERE location = ?", (record["content"], location))
    database.execute(
        "UPDATE videos SET duration_s = ?, recorded = ?, has_picture = ?, "
        "has_sound = coalesce(json_extract(header, '$.has_sound'), 1) WHERE content = ?",
        (record["duration_s"], record["recorded"], record["read"] != "absent", record["content"]),
    )
    subtitles_key = record["keys"].split(" ")[1] if record["heard"] == "subtitles" else None
    ignored = [problem for name, problem in problems.items() if name.startswith("subtitles")]
    database.execute(
        "INSERT OR REPLACE INTO subtitles VALUES (?, ?, ?, ?, ?)",
        (location, variant, sidecars, subtitles_key, json.dumps(ignored)),
    )


def _format_2_folder_hash(subtitle_files: list[str]) -> str:
    states = []
    for file in sorted(set(subtitle_files)):
        with contextlib.suppress(OSError):
            stat = os.stat(file)
            states.append((ascii(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return digest(states)
