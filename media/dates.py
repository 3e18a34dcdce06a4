"""When a recording was made, by its header or its name."""

import contextlib
import re
import struct
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .boxes import boxes

DATE_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date_recorded", "modification_date", "date")
"""Best first. Apple's outlasts an edit."""
QUICKTIME_EPOCH = datetime(1904, 1, 1, tzinfo=UTC)
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MVHD_FIELDS = struct.Struct(">B3xII")
"""In the `mvhd` box: its version, and in version 0 the seconds at which the movie was made and last changed."""
DATE_IN_NAME = re.compile(r"(?<![0-9])((?:19|20)\d\d)([-_. ]?)(\d\d)\2(\d\d)(?:\d{6}|\d{9})?(?![0-9A-Fa-f])")
"""A year, a month and a day. A time of day may follow at once, but not the rest of a hexadecimal id."""


def date_in_header(path: Path, tags: dict[str, str]) -> datetime | None:
    """A date that states its offset from UTC comes first, since only that tells the day where it was shot."""
    dates = {}
    for name in DATE_TAGS:
        with contextlib.suppress(KeyError, ValueError):
            dates[name] = datetime.fromisoformat(tags[name])
    if "creation_time" in dates and "major_brand" in tags:
        dates["creation_time"] = _quicktime_date_before_1970(path, tags) or dates["creation_time"]
    plausible = [date for date in dates.values() if _is_plausible(date)]
    with_offset = [date for date in plausible if date.utcoffset()]
    return next(iter(with_offset or plausible), None)


def _is_plausible(date: datetime) -> bool:
    """A camera whose clock was never set counts from the start of an epoch, which is a day earlier in the west."""
    is_unset = datetime(1969, 12, 31) <= date.replace(tzinfo=None) < datetime(1971, 1, 1)
    return QUICKTIME_EPOCH.year < date.year < 2200 and not is_unset


def _quicktime_date_before_1970(path: Path, tags: dict[str, str]) -> datetime | None:
    """MP4 and MOV count from 1904, but some cameras count from 1970. So FFmpeg reads 1958 as 2024.

    We take the early date only from a file that is known to count from 1904: FFmpeg wrote it, or its time of change
    is too large for the other count.
    """
    with path.open("rb") as file:
        box = next(boxes(file, range(file.seek(0, 2)), (b"moov", b"mvhd")), range(0))
        if len(box) < MVHD_FIELDS.size:
            return None
        file.seek(box.start)
        version, *times_s = MVHD_FIELDS.unpack(file.read(MVHD_FIELDS.size))
    made, changed = (QUICKTIME_EPOCH + timedelta(seconds=time_s) for time_s in times_s)
    counts_from_1904 = tags.get("encoder", "").startswith("Lavf") or changed >= UNIX_EPOCH
    return made if version == 0 and made < UNIX_EPOCH and counts_from_1904 else None


def date_in_name(name: str) -> datetime | None:
    """As in `VID-20190714-WA0003.mp4` or `2019-07-14 18.30.05.mov`. Messengers remove the date from the header."""
    for year, _, month, day in DATE_IN_NAME.findall(name):
        with contextlib.suppress(ValueError):
            date = datetime(int(year), int(month), int(day))
            if date <= datetime.now():  # Otherwise it is some other number.
                return date
    return None
