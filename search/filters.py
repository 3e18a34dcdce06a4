"""Which of a library's videos a search looks at."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from pathlib import Path

from ..base.errors import UserError
from ..storage.catalog import File, Record

Date = str | date
Filter = Callable[[File, Record], bool]


def video_filter(
    folders: str | Path | Iterable[str | Path], after: Date | None, before: Date | None, exclude: str | Iterable[str]
) -> Filter | None:
    """None if every video passes. `after` includes its day, and `before` does not."""
    inside = tuple(bytes(absolute(folder)).rstrip(b"/") + b"/" for folder in listed(folders))
    patterns = [os.path.expanduser(pattern).rstrip("/") for pattern in listed(exclude)]
    if not (inside or patterns or after or before):
        return None
    # A pattern may name a file, a folder on its path, or several parts of the path in a row.
    globs = (f"{'' if own.startswith('/') else '*/'}{own}{below}" for own in patterns for below in ("", "/*"))
    excluded = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE)
    first, last = _timestamp(after, "after") or -1e18, _timestamp(before, "before") or 1e18
    return lambda file, record: (
        first <= record.recorded < last
        and (not inside or (file.path + b"/").startswith(inside))
        and not excluded.match(os.fsdecode(file.path))
    )


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def listed(values: str | Path | Iterable) -> list:
    """One text or path, given in place of a list, is not a list of letters."""
    return [values] if isinstance(values, str | Path) else list(values)


def recording_time(recorded: datetime) -> float:
    """By the clock where it was recorded, if the file says so. UTC says nothing of that, and becomes our own time."""
    local = recorded.astimezone() if recorded.utcoffset() == timedelta(0) else recorded
    return local.replace(tzinfo=None).timestamp()


def _timestamp(when: Date | None, name: str) -> float | None:
    if not when:
        return None
    text = str(when).strip()
    try:
        return recording_time(datetime.fromisoformat(text + {4: "-01-01", 7: "-01"}.get(len(text), "")))
    except (ValueError, OverflowError):
        raise UserError(f"{name}: `{text[:40]}` is not a date; write it as 2024, 2024-05 or 2024-05-31") from None
