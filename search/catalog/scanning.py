"""Compares a `Listing` of a library's folders with the catalog's list of files. No file is opened."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .listing import Listing, inode_of, is_visible
from .records import File, Presence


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


def scan(
    roots: Sequence[Path], listing: Listing, known: Mapping[bytes, File], root_inodes: Mapping[Path, str]
) -> Changes:
    """How the files at or below `roots` differ from the `known` ones, which were read before the listing was made."""
    changes = Changes()
    listed = set()
    for location, (size, mtime_ns, ctime_ns, device), sidecars in listing.videos():
        before = known.get(location)
        now = (location, size, mtime_ns, ctime_ns, str(device), sidecars, Presence.HERE)
        if before is not None and before[: len(now)] == now:
            listed.add(location)
            continue
        file = _as_it_is_now(location, sidecars)
        if file is None:
            continue
        listed.add(location)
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
        changes.root_inodes = dict(listing.root_inodes.items() - root_inodes.items())
    return changes


def _as_it_is_now(location: bytes, sidecars: str) -> File | None:
    try:
        stat = os.stat(location)
    except OSError:
        return None
    permissions = f"{stat.st_mode:o} {stat.st_uid} {stat.st_gid} {stat.st_nlink}"
    state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, str(stat.st_dev))
    return File(location, *state, sidecars, inode=str(stat.st_ino), permissions=permissions)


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
    device = inode_of(nearest).partition(":")[0]
    is_same_drive = device == file.device and os.access(nearest, os.R_OK | os.X_OK)
    is_same_root = is_visible(root) or inode_of(root) == root_inodes.get(root)
    return Presence.MISSING if is_same_drive and is_same_root else Presence.OFFLINE
