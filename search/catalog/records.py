"""The kinds of row that the catalog holds."""

import enum
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...base import platform
from ...storage.keys import digest

T = TypeVar("T")

HEADER_VERSION = 1
"""Raise it to have every video's header and subtitles read again. The headers of release 0.2 have no version."""


class Presence(enum.IntEnum):
    HERE = 0
    OFFLINE = 1
    """Its drive or share is away, or the folder that was given is. It can still be searched."""
    MISSING = 2
    """Its subfolder is gone from a drive that is there. It is not searched, but its rows are kept."""


class File(NamedTuple):
    """A video file, as it was last seen."""

    location: bytes
    """Its path, as `location_of` gives it."""
    size: int
    mtime_ns: int
    ctime_ns: int
    device: str
    sidecars: str
    """A hash of the names and states of its subtitle files. Empty if it has none."""
    presence: int = Presence.HERE
    inode: str | None = None
    permissions: str | None = None
    """Its mode, owners and number of links. A change to these explains a new `ctime_ns`."""
    content: str | None = None
    """The id of its `Video`."""
    is_hashed: bool = False
    """Whether `content` is known to be its hash. If not, it is an earlier hash or names the file's beginning."""

    @property
    def path(self) -> Path:
        return path_of(self.location)

    @property
    def version(self) -> tuple[int, int, int]:
        return self.size, self.mtime_ns, self.ctime_ns

    @property
    def provisional_id(self) -> str:
        """It names the content while only the file's beginning is indexed."""
        return digest(self.location.hex(), self.version)

    def is_unchanged(self) -> bool:
        try:
            stat = os.stat(self.location)
        except OSError:
            return False
        return self.version == (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


class Video(NamedTuple):
    """What a header says of one content, which any number of files may have."""

    content: str
    """The hash of the file."""
    duration_s: float
    recorded: float | None
    """In seconds since 1970. None if the header has no date."""
    has_picture: bool
    has_sound: bool


def beginning_id(file: File, pieces: int) -> str:
    """The content id of a long video's first pieces, which are searched until the whole is indexed."""
    return f"{file.provisional_id}-{pieces}"


def is_beginning(content: str) -> bool:
    return "-" in content


def video_id_of(content: str) -> str:
    """The id that hits show. It stays the same while a beginning grows."""
    return content.partition("-")[0]


class SubtitleChoice(NamedTuple):
    """Which stored row holds a file's subtitles. It is current while `variant` and `sidecars` are."""

    variant: str
    sidecars: str
    key: str | None
    """None if the file has no subtitles."""
    ignored: list[tuple[str, str]]
    """The subtitle files that could not be used, each with the cause."""


class Retry(enum.IntEnum):
    """When a file that failed is tried again, unless it changes first. Jobs are taken in this order."""

    UNTRIED = 0
    NEXT_COMMAND = 1
    NEXT_INDEX = 2
    """It crashed or hung its worker, which is too slow to repeat before every search."""
    NEVER = 3


class Problem(NamedTuple):
    """Why a track of a file could not be made."""

    variant: str
    """Of the track's stage at the time."""
    message: str
    retry: Retry


def as_tuples(kind: type[T], rows: Iterable[Iterable[Any]]) -> list[T]:
    """Named tuples of this kind. With an archive's many files, `_make` is noticeably slower."""
    return list(map(tuple.__new__, itertools.repeat(kind), rows))  # pyright: ignore[reportArgumentType, reportReturnType]


def location_of(path: str | Path) -> bytes:
    """A path as the catalog stores it: with `/` between its parts on every system, and none at its end."""
    return platform.path_bytes(path).rstrip(b"/")


def path_of(location: bytes) -> Path:
    return Path(os.fsdecode(location + b"/"))
