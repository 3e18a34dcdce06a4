"""Which of a library's videos a search looks at."""

import fnmatch
import math
import os
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from pathlib import Path

from ..base import platform
from ..base.errors import UserError
from ..media.names import composed, with_accents_as_on_disk
from .catalog.records import location_of

Date = str | date
Filter = Callable[[bytes, float], bool]
"""Whether a file passes, by its location and the time of its recording."""

EARLIEST_LOCAL_TIME = datetime(1970, 1, 3)
"""Windows cannot convert earlier local times."""


def video_filter(
    folders: str | Path | Iterable[str | Path], after: Date | None, before: Date | None, exclude: str | Iterable[str]
) -> Filter | None:
    """None if every video passes. `after` includes its day, and `before` does not."""
    prefixes = tuple(location_of(absolute(folder)) + b"/" for folder in listed(folders))
    excluded = _excluded(listed(exclude))
    if not (prefixes or excluded or after or before):
        return None
    earliest = _timestamp(after, "after") if after else -math.inf
    latest = _timestamp(before, "before") if before else math.inf

    def passes(location: bytes, recorded: float) -> bool:
        if prefixes and not (location + b"/").startswith(prefixes):
            return False
        if excluded and excluded.match(composed(os.fsdecode(location))):
            return False
        return earliest <= recorded < latest

    return passes


def absolute(path: str | Path) -> Path:
    if "\0" in str(path):
        raise UserError(f"{path!r} is not a path")
    typed = Path(os.path.abspath(os.path.expanduser(path)))
    return platform.as_spelled_on_disk(with_accents_as_on_disk(typed))


def listed(values: str | Path | Iterable) -> list:
    """One text or path, given in place of a list, is not a list of letters."""
    return [values] if isinstance(values, str | Path) else list(values)


def recording_time(recorded: datetime) -> float:
    """By the clock where it was recorded, if the file says so. UTC says nothing of that, and becomes our own time."""
    if recorded.utcoffset() == timedelta(0):
        recorded = recorded.astimezone()
    local = recorded.replace(tzinfo=None)
    if local < EARLIEST_LOCAL_TIME:
        return EARLIEST_LOCAL_TIME.timestamp() - (EARLIEST_LOCAL_TIME - local).total_seconds()
    return local.timestamp()


def _excluded(patterns: list[str]) -> re.Pattern[str] | None:
    """A pattern may name a file, a folder on its path, or several parts of the path in a row."""
    globs = []
    for pattern in patterns:
        glob = composed(platform.with_slashes(os.path.expanduser(pattern))).rstrip("/")
        if not Path(glob).is_absolute():
            glob = f"*/{glob}"
        globs += [glob, f"{glob}/*"]
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE) if globs else None


def _timestamp(when: Date, name: str) -> float:
    text = str(when).strip()
    completion = {len("2024"): "-01-01", len("2024-05"): "-01"}.get(len(text), "")
    try:
        return recording_time(datetime.fromisoformat(text + completion))
    except (ValueError, OverflowError, OSError):
        raise UserError(f"{name}: `{text[:40]}` is not a date; write it as 2024, 2024-05 or 2024-05-31") from None
