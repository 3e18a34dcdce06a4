"""Chooses a video's subtitles, from files and its own text tracks, and puts them in the video's time.

A library and a data set both choose here. They differ only in how they read, and keep, what is tried.
"""

import contextlib
import functools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..base.errors import RowError
from .subtitle_files import NO_SUBTITLES, WANTED_LANGUAGE, may_count_frames, subtitles_beside
from .subtitles import Line

if TYPE_CHECKING:
    from .probe import Description

EARLIEST_TIMELINE_S = 3000
"""A first cue that is later than this may count from a timeline's start, even if the video is long enough for it."""

RankedFile = tuple[Path, int]
"""A subtitle file with its `language_rank`."""


class Chosen(NamedTuple):
    source: Path
    """A subtitle file, or the video if they are one of its tracks."""
    lines: list[Line]
    is_moved: bool = False
    """Whether their times are not those in the file."""


class SubtitleChooser(ABC):
    """For one video. It is None if there is no file to open, as with features."""

    def __init__(self, video: Path | None) -> None:
        self.video = video
        self.ignored: list[tuple[Path, str]] = []
        """What could not be used, with the cause."""

    @abstractmethod
    def read_file(self, file: Path, frame_rate: float | None) -> list[Line]:
        """After a `RowError`, the next choice is tried."""

    @abstractmethod
    def read_track(self, video: Path, rank_to_beat: int) -> list[Line]: ...

    def choose(self, files: Iterable[RankedFile], duration_s: float) -> Chosen | None:
        """The first of `files` that has lines within the video, unless a text track is better by `language_rank`."""
        chosen, rank = None, NO_SUBTITLES
        for file, file_rank in files:
            chosen = self._usable(file, duration_s)
            if chosen:
                rank = file_rank
                break
        if self.video is None or rank == WANTED_LANGUAGE:
            return chosen
        try:
            lines = self.read_track(self.video, rank)
        except RowError as error:
            self.ignored.append((self.video, f"its text track: {error}"))
            return chosen
        return Chosen(self.video, lines) if lines else chosen

    @functools.cached_property
    def header(self) -> "Description | None":
        if self.video:
            from .probe import describe

            with contextlib.suppress(RowError):
                return describe(self.video)
        return None

    def _usable(self, file: Path, duration_s: float) -> Chosen | None:
        frame_rate = float(self.header.frame_rate) if may_count_frames(file) and self.header else None
        try:
            lines = self.read_file(file, frame_rate)
        except RowError as error:
            self.ignored.append((file, str(error)))
            return None
        if not lines:
            return None
        offset_s = self._offset(lines[0].start_s, lines[-1].start_s, duration_s)
        if offset_s is None:
            cause = f"its first cue is at {lines[0].start_s:.0f} s, but the video ends at {duration_s:.0f} s"
            self.ignored.append((file, cause))
            return None
        if offset_s == 0:
            return Chosen(file, lines)
        moved = [Line(text, max(0, start_s - offset_s), end_s - offset_s) for text, start_s, end_s in lines]
        return Chosen(file, moved, is_moved=True)

    def _offset(self, first_s: float, last_s: float, duration_s: float) -> float | None:
        """An editor's export counts from the video's timecode, or from its timeline's, which starts at a whole hour.

        None if cues that start from `first_s` to `last_s` lie outside the video in any case.
        """
        if last_s < duration_s and first_s < EARLIEST_TIMELINE_S:
            return 0.0
        for offset_s in (self._timecode_seconds(), 0.0, 3600.0 * math.floor(first_s / 3600)):
            if offset_s is not None and offset_s <= first_s + 0.1 and last_s - offset_s < duration_s:
                return offset_s
        return 0.0 if first_s < duration_s else None

    def _timecode_seconds(self) -> float | None:
        timecode = re.fullmatch(r"(\d+):(\d+):(\d+)[:;.](\d+)", self.header.timecode or "") if self.header else None
        if not self.header or not timecode:
            return None
        hours, minutes, seconds, frames = map(int, timecode.groups())
        return 3600 * hours + 60 * minutes + seconds + frames / float(self.header.frame_rate)


def files_beside(video: Path, language: str, without: Iterable[Path] = ()) -> Iterator[RankedFile]:
    """The subtitle files that serve a video, best first. The folder is listed again for each."""
    tried = set(without)
    while best := subtitles_beside([video], language, tried).get(video):
        tried.add(best[0])
        yield best
