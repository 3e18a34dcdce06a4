"""Compares a library's folders with the catalog's list of files. No file is opened."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...base import limits, platform
from ...base.errors import UserError
from ...media.files import SOUND_SUFFIXES, VIDEO_SUFFIXES, entries
from ...media.subtitle_files import SUBTITLE_SUFFIXES
from .records import File, Presence
from .sidecars import Sidecars

log = logging.getLogger(__name__)

RECORDING_SUFFIXES = VIDEO_SUFFIXES | SOUND_SUFFIXES
"""A sound file is a video without a picture."""
LISTED_SUFFIXES = {*RECORDING_SUFFIXES, *SUBTITLE_SUFFIXES}


@dataclass
class Changes:
    gone: list[File] = field(default_factory=list)
    """The files that were deleted or replaced, as they were."""
    seen: list[File] = field(default_factory=list)
    """The files that are new or have changed, as they are now."""
    root_inodes: dict[Path, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.gone or self.seen or self.root_inodes)

    def applied_to(self, files: Mapping[bytes, File]) -> dict[bytes, File]:
        gone = {file.location for file in self.gone}
        staying = {location: file for location, file in files.items() if location not in gone}
        return staying | {file.location: file for file in self.seen}


def scan(roots: Sequence[Path], known: Mapping[bytes, File], root_inodes: Mapping[Path, str]) -> Changes:
    """How the files at or below `roots` differ from the `known` ones."""
    changes = Changes()
    listed = set()
    for location, stat, sidecars in list_videos(roots):
        listed.add(location)
        before = known.get(location)
        now = (location, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, str(stat.st_dev), sidecars, Presence.HERE)
        if before is not None and before[: len(now)] == now:
            continue
        permissions = f"{stat.st_mode:o} {stat.st_uid} {stat.st_gid} {stat.st_nlink}"
        file = File(*now, inode=str(stat.st_ino), permissions=permissions)
        if before is not None and (before.size, before.mtime_ns) == (file.size, file.mtime_ns):
            file = file._replace(content=before.content, is_hashed=before.is_hashed and _is_untouched(before, file))
        elif before is not None:
            changes.gone.append(before)
        changes.seen.append(file)

    for location in known.keys() - listed:
        file = known[location]
        presence = _presence_of_unlisted(file, roots, root_inodes)
        if presence is None:
            changes.gone.append(file)
        elif presence != file.presence:
            changes.seen.append(file._replace(presence=presence))

    if listed or known:
        inodes_now = {root: _inode(root) for root in roots if is_visible(root)}
        changes.root_inodes = {root: inode for root, inode in inodes_now.items() if inode != root_inodes.get(root)}
    return changes


def list_videos(roots: Iterable[Path]) -> Iterator[tuple[bytes, os.stat_result, str]]:
    """Each video's location, its state and the hash of its subtitle files. A root that is a file always counts."""
    videos: list[str] = []
    sidecars = Sidecars()
    for root in roots:
        if root.is_dir():
            for entry in entries(root, LISTED_SUFFIXES, _warn_of_closed_folder):
                if entry.name.lower().endswith(SUBTITLE_SUFFIXES):
                    sidecars.add(entry.path)
                else:
                    videos.append(entry.path)
                if len(videos) > limits.LIBRARY_FILES:
                    raise UserError(f"{root}: a library holds at most {limits.LIBRARY_FILES:,} videos; give fewer")
        elif root.is_file():
            videos.append(str(root))
            sidecars.look_beside(root)
    for video in videos:
        location = platform.path_bytes(video)
        try:
            stat = os.stat(location)
        except OSError:
            continue
        yield location, stat, sidecars.hash_of(video)


def is_visible(folder: Path) -> bool:
    """An empty folder may be where an absent drive is mounted, so it shows nothing."""
    try:
        with os.scandir(folder) as inside:
            return next(inside, None) is not None
    except NotADirectoryError:
        return True
    except OSError:
        return False


def _is_untouched(before: File, now: File) -> bool:
    """For a file with the same size and modification time: whether its content is surely the same too.

    A program may write a file and put its modification time back, which only the change time shows. But `chmod`,
    `chown` and a new hard link move the change time as well.
    """
    if before.ctime_ns == now.ctime_ns:
        return True
    return before.inode == now.inode and before.permissions != now.permissions


def _presence_of_unlisted(file: File, roots: Sequence[Path], root_inodes: Mapping[Path, str]) -> Presence | None:
    """None if it was deleted."""
    path = file.path
    if os.path.islink(path):
        target_folder = Path(os.path.realpath(path)).parent
        return None if is_visible(target_folder) else Presence.OFFLINE
    if is_visible(path.parent) and (path in roots or os.access(path.parent, os.X_OK)):
        return None
    nearest = next((folder for folder in path.parents if os.path.lexists(folder)), None)
    if nearest is None:  # Its drive letter or network share is gone.
        return Presence.OFFLINE
    root = next(root for root in roots if path.is_relative_to(root))
    device = _inode(nearest).partition(":")[0]
    is_same_drive = device == file.device and os.access(nearest, os.R_OK | os.X_OK)
    is_same_root = is_visible(root) or _inode(root) == root_inodes.get(root)
    return Presence.MISSING if is_same_drive and is_same_root else Presence.OFFLINE


def _inode(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError:
        return ""
    return f"{stat.st_dev}:{stat.st_ino}"


def _warn_of_closed_folder(error: OSError) -> None:
    _warn_once(f"cannot look into {error.filename}: {error.strerror}")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
