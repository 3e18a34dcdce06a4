"""Tells, without opening a file, whether a video's subtitle files have changed."""

import os
import re
from collections import defaultdict
from pathlib import Path

from ...media.names import folded
from ...media.subtitle_files import SUBTITLE_FOLDERS, SUBTITLE_SUFFIXES
from ...storage.keys import digest

NAME_BREAK = re.compile(r"[._ -]")
"""What may follow a video's name in that of its subtitle file, as in `film.srt` and `film (English).srt`."""


class Sidecars:
    """Subtitle files, listed under each folder and name that a video of theirs could have."""

    def __init__(self) -> None:
        self._states: dict[tuple[str, str], set[tuple]] = defaultdict(set)
        self._folders: set[str] = set()
        self._looked_into: dict[Path, list[str]] = {}

    @property
    def files(self) -> list[str]:
        """Those that `look_beside` has found."""
        return [file for files in self._looked_into.values() for file in files]

    def add(self, file: str) -> None:
        try:
            stat = os.stat(file)
        except OSError:
            return
        folder, name = os.path.split(file)
        state = (ascii(name), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        served = [folder]
        if os.path.basename(folder).lower() in SUBTITLE_FOLDERS:
            served.append(os.path.dirname(folder))
        self._folders.update(served)
        name = folded(name)
        for name_break in NAME_BREAK.finditer(name):
            for video_folder in served:
                self._states[video_folder, name[: name_break.start()]].add(state)

    def hash_of(self, video: str) -> str:
        """It changes when one of the video's subtitle files does. It is empty if there is none."""
        if not self._folders:
            return ""
        folder, name = os.path.split(video)
        if folder not in self._folders:
            return ""
        states = self._states.get((folder, folded(os.path.splitext(name)[0])))
        return digest(sorted(states)) if states else ""

    def look_beside(self, video: Path) -> tuple[list[str], str]:
        """For a video whose folder is not scanned: all subtitle files that serve the folder, and the video's hash."""
        folder = video.parent
        if folder not in self._looked_into:
            places = [folder, *(inner for inner in folder.glob("*") if inner.name.lower() in SUBTITLE_FOLDERS)]
            nearby = (file for place in places for file in place.glob("[!.]*"))
            self._looked_into[folder] = [str(file) for file in nearby if file.suffix.lower() in SUBTITLE_SUFFIXES]
            for file in self._looked_into[folder]:
                self.add(file)
        return self._looked_into[folder], self.hash_of(str(video))
