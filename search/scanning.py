"""Looks at a library's folders, and brings the catalog's list of files up to date. No file is opened."""

import contextlib
import functools
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..base import limits
from ..base.errors import UserError
from ..media.files import VIDEO_SUFFIXES, entries
from ..media.subtitle_files import SUBTITLE_FOLDERS, SUBTITLE_SUFFIXES
from ..storage.catalog import Catalog, File, Presence, Record
from ..storage.keys import digest

Entries = dict[bytes, tuple[File, Record | None]]


def scan(catalog: Catalog, roots: Sequence[Path], setup: str) -> Entries:
    """The files at or below `roots` as they are now. One that changed has lost its record."""
    listed = list_videos(roots)
    known, inodes = catalog.entries(roots, setup), catalog.roots()
    dropped, changed = [], []
    for path, file in listed.items():
        if (entry := known.get(path)) is None or entry[0] != file:
            is_replaced = entry is not None and entry[0].version != file.version
            dropped += [path] * is_replaced
            changed.append(file)
            known[path] = file, None if entry is None or is_replaced else entry[1]
    for path in known.keys() - listed.keys():
        file, record = known[path]
        if (presence := _presence(file, roots, inodes)) is None:
            dropped.append(known.pop(path)[0].path)
        elif presence != file.presence:
            changed.append(file._replace(presence=presence))
            known[path] = changed[-1], record
    if dropped or changed:
        catalog.update(dropped, changed)
    if known and (seen := {r: inode for r in roots if (inode := _inode(r)) != inodes.get(r) and is_visible(r)}):
        catalog.note_roots(dict(seen))
    return known


def list_videos(roots: Iterable[Path]) -> dict[bytes, File]:
    """A file that is given by name counts whatever its suffix."""
    videos: list[str] = []
    subtitles: list[str] = []
    named = defaultdict(list)
    for root in roots:
        if not root.is_dir():
            named[root.parent] += [str(root)] * root.is_file()
            continue
        for entry in entries(root, {*VIDEO_SUFFIXES, *SUBTITLE_SUFFIXES}, lambda e: _say_once(e.filename, e.strerror)):
            (subtitles if entry.name.lower().endswith(SUBTITLE_SUFFIXES) else videos).append(entry.path)
            if len(videos) > limits.LIBRARY_FILES:
                raise UserError(f"{root}: a library holds at most {limits.LIBRARY_FILES:,} videos; give fewer")
    for folder, files in named.items():
        videos += files
        inner = (inner for inner in folder.glob("*") if inner.name.lower() in SUBTITLE_FOLDERS)
        near = (file for place in (folder, *inner) for file in place.glob("[!.]*"))
        subtitles += (str(file) for file in near if file.suffix.lower() in SUBTITLE_SUFFIXES)
    found, stamps = {}, _subtitle_stamps(subtitles)
    for path in videos:
        try:
            stat = os.stat(name := os.fsencode(path))
        except OSError:
            continue
        stamp = stamps.get(path.rpartition("/")[0], "") if stamps else ""
        found[name] = File(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, str(stat.st_dev), stamp)
    return found


def is_visible(folder: Path) -> bool:
    """An empty folder may be where an absent drive is mounted, so it shows nothing."""
    try:
        with os.scandir(folder) as inside:
            return next(inside, None) is not None
    except NotADirectoryError:
        return True
    except OSError:
        return False


@functools.cache
def _say_once(folder: str, cause: str) -> None:
    logging.getLogger(__name__).warning("cannot look into %s: %s", folder, cause)


def _subtitle_stamps(files: list[str]) -> dict[str, str]:
    """For each folder, a hash of the names and states of the subtitle files that its videos may use."""
    states: dict[str, list] = {}
    for path in sorted(set(files)):
        with contextlib.suppress(OSError):
            stat, folder = os.stat(path), os.path.dirname(path)
            above, name = os.path.split(folder)
            for served in (folder, above)[: 1 + (name.lower() in SUBTITLE_FOLDERS)]:
                states.setdefault(served, []).append((ascii(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return {folder: digest(own) for folder, own in states.items()}


def _presence(file: File, roots: Sequence[Path], inodes: dict[Path, str]) -> Presence | None:
    """Of a file that is no longer listed. None if it was deleted."""
    place = file.place
    if os.path.islink(place):
        return None if is_visible(Path(os.path.realpath(place)).parent) else Presence.OFFLINE
    if is_visible(place.parent) and (place in roots or os.access(place.parent, os.X_OK)):
        return None
    root = next(root for root in roots if place.is_relative_to(root))
    nearest = next(folder for folder in place.parents if os.path.lexists(folder))
    is_same_drive = _inode(nearest).partition(":")[0] == file.device and os.access(nearest, os.R_OK | os.X_OK)
    is_same_root = is_visible(root) or _inode(root) == inodes.get(root)
    return Presence.MISSING if is_same_drive and is_same_root else Presence.OFFLINE


def _inode(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError:
        return ""
    return f"{stat.st_dev}:{stat.st_ino}"
