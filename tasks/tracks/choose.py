"""Chooses a video's subtitles: a file beside it, a text track in it, or none."""

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...base.errors import RowError
from ...media.subtitle_files import NO_SUBTITLES, may_count_frames, subtitles_beside
from ...storage.workspace import Workspace
from ..engine.demand import Demand, Failure
from ..engine.runner import ensure_one
from ..engine.settings import Settings
from .lines import Lines, LinesStage
from .read_subtitles import ReadSubtitles, ReadTrack

EARLIEST_TIMELINE_S = 3000
"""A first cue that is later than this may count from a timeline's start, even if the video is long enough for it."""


@dataclass
class Choice:
    key: str | None = None
    """The row of its lines. Without one, the video is to be transcribed."""
    used: list[str] = field(default_factory=list)
    """Every row and stored failure that the choice rests on."""
    ignored: list[tuple[Path, str]] = field(default_factory=list)
    """The files that could not be used, each with the cause."""


def choose_subtitles(video: Path, duration_s: float, settings: Settings, workspace: Workspace) -> Choice:
    """The best file that has lines within the video, unless a text track is better by `language_rank`."""
    choice = Choice()
    rank = _choose_file(choice, video, duration_s, ReadSubtitles(settings, workspace))
    if rank == 0:  # It is in the wanted language.
        return choice
    stage = ReadTrack(settings, workspace)
    key = _read(choice, stage, lambda demand: stage.ask_for_track(demand, (video, rank)))
    if isinstance(key, Failure):
        choice.ignored.append((video, f"its text track: {key.message}"))
    elif stage.cells([key], "lines")[key]:
        choice.key = key
    return choice


def _choose_file(choice: Choice, video: Path, duration_s: float, stage: ReadSubtitles) -> int:
    """Try the files beside the video, best first. Returns the `language_rank` of the one that is chosen."""
    tried: set[Path] = set()
    while True:
        best = subtitles_beside([video], stage.settings.dataset.subtitle_language, tried).get(video)
        if best is None:
            return NO_SUBTITLES
        file, rank = best
        tried.add(file)
        choice.key = _usable_lines(choice, file, video, duration_s, stage)
        if choice.key:
            return rank


def _usable_lines(choice: Choice, file: Path, video: Path, duration_s: float, stage: ReadSubtitles) -> str | None:
    """The key of the file's lines, in the video's own time."""
    frame_rate = _frame_rate(video) if may_count_frames(file) else None
    key = _read(choice, stage, lambda demand: stage.ask_for_subtitles(demand, file, frame_rate))
    if isinstance(key, Failure):
        choice.ignored.append((file, key.message))
        return None
    row = stage.stored([key])[key]
    if not row.lines:
        return None
    offset_s = _offset(row, video, duration_s)
    if offset_s is None:
        cause = f"its first cue is at {row.starts_s[0]:.0f} s, but the video ends at {duration_s:.0f} s"
        choice.ignored.append((file, cause))
        return None
    if offset_s == 0:
        return key
    cues = zip(row.texts, row.starts_s, row.ends_s, strict=True)
    shifted = [(text, max(0, start_s - offset_s), end_s - offset_s) for text, start_s, end_s in cues]
    shifted_key = _read(choice, stage, lambda demand: demand.add("subtitles", shifted))
    return key if isinstance(shifted_key, Failure) else shifted_key


def _read(choice: Choice, stage: LinesStage, ask: Callable[[Demand], str]) -> str | Failure:
    key = ensure_one(stage, ask)
    choice.used.append(stage.failure_key(key.row_key) if isinstance(key, Failure) else key)
    return key


def _offset(row: Lines, video: Path, duration_s: float) -> float | None:
    """An editor's export counts from the video's timecode, or from its timeline's, which starts at a whole hour.

    None if the lines lie outside the video in any case.
    """
    first_s, last_s = row.starts_s[0], row.starts_s[-1]
    if last_s < duration_s and first_s < EARLIEST_TIMELINE_S:
        return 0.0
    for offset_s in (_timecode_seconds(video), 0.0, 3600.0 * math.floor(first_s / 3600)):
        if offset_s is not None and offset_s <= first_s + 0.1 and last_s - offset_s < duration_s:
            return offset_s
    return 0.0 if first_s < duration_s else None


def _frame_rate(video: Path) -> float | None:
    from ...media.probe import describe

    with contextlib.suppress(RowError):
        return float(describe(video).frame_rate)
    return None


def _timecode_seconds(video: Path) -> float | None:
    from ...media.probe import describe

    with contextlib.suppress(RowError):
        description = describe(video)
        timecode = re.fullmatch(r"(\d+):(\d+):(\d+)[:;.](\d+)", description.timecode or "")
        if timecode:
            hours, minutes, seconds, frames = map(int, timecode.groups())
            return 3600 * hours + 60 * minutes + seconds + frames / float(description.frame_rate)
    return None
