"""Lists the videos in a library's folders. No file is opened."""

import functools
import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from ...base import limits, platform
from ...base.errors import UserError
from ...media.files import SOUND_SUFFIXES, VIDEO_SUFFIXES, folders
from ...media.subtitle_files import SUBTITLE_SUFFIXES
from .sidecars import Sidecars

log = logging.getLogger(__name__)

RECORDING_SUFFIXES = VIDEO_SUFFIXES | SOUND_SUFFIXES
"""A sound file is a video without a picture."""
LISTED_SUFFIXES = {*RECORDING_SUFFIXES, *SUBTITLE_SUFFIXES}

State = tuple[int, int, int, int]
"""A file's size, its modification and change times, and its device."""


class Siblings(NamedTuple):
    """Some files of one folder. A file whose state cannot be read has None."""

    folder: str
    names: list[str]
    states: list[State | None]

    @staticmethod
    def of(folder: str, names: list[str]) -> "Siblings":
        stats = platform.stats_in(folder, names)
        states = [stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_dev) for stat in stats]
        return Siblings(folder, names, states)

    def files(self) -> Iterator[tuple[str, State]]:
        start = os.path.join(self.folder, "")
        return ((start + name, state) for name, state in zip(self.names, self.states, strict=True) if state)


class Listing:
    """What lies at or below some roots at one instant. A root that is a file always counts as a video."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self.root_inodes: dict[Path, str] = {}
        """Of the roots that can be seen."""
        self._videos: list[Siblings] = []
        self._subtitles: list[Siblings] = []
        self._video_count = 0
        beside_single_videos = Sidecars()
        for root in roots:
            if root.is_dir():
                self._list_folder(root)
            elif root.is_file():
                self._videos.append(Siblings.of(str(root.parent), [root.name]))
                beside_single_videos.look_beside(root)
            if is_visible(root):
                self.root_inodes[root] = inode_of(root)
        for folder, name in map(os.path.split, beside_single_videos.files):
            self._subtitles.append(Siblings.of(folder, [name]))

    def videos(self) -> Iterator[tuple[bytes, State, str]]:
        """Each video's location, its state and the hash of its subtitle files."""
        sidecars = Sidecars()
        for siblings in self._subtitles:
            for file, _ in siblings.files():
                sidecars.add(file)
        for siblings in self._videos:
            for video, state in siblings.files():
                yield platform.path_bytes(video), state, sidecars.hash_of(video)

    def fingerprint(self) -> str:
        """It changes when any video or subtitle file comes, goes or changes."""
        hashed = hashlib.sha256(orjson.dumps(list(self.root_inodes.values())))
        for folder, names, states in self._videos + self._subtitles:
            hashed.update(os.fsencode("\0".join([folder, *names])))
            hashed.update(orjson.dumps(states))
        return hashed.hexdigest()

    def _list_folder(self, root: Path) -> None:
        for folder in folders(root, LISTED_SUFFIXES, _warn_of_closed_folder):
            videos, subtitles = [], []
            for file in folder.files:
                if file.name.lower().endswith(SUBTITLE_SUFFIXES):
                    subtitles.append(file.name)
                else:
                    videos.append(file.name)
            self._video_count += len(videos)
            if self._video_count > limits.LIBRARY_FILES:
                raise UserError(f"{root}: a library holds at most {limits.LIBRARY_FILES:,} videos; give fewer")
            if videos:
                self._videos.append(Siblings.of(folder.path, videos))
            if subtitles:
                self._subtitles.append(Siblings.of(folder.path, subtitles))


def is_visible(folder: Path) -> bool:
    """An empty folder may be where an absent drive is mounted, so it shows nothing."""
    try:
        with os.scandir(folder) as inside:
            return next(inside, None) is not None
    except NotADirectoryError:
        return True
    except OSError:
        return False


def inode_of(path: Path) -> str:
    """With its device. Empty if the path is gone."""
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
