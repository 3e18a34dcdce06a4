"""Chooses each video's subtitles: a file beside it, a text track in it, or none."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...base.errors import RowError
from ...media.subtitle_files import NO_SUBTITLES, subtitles_beside
from ...storage.workspace import Workspace
from ..engine.runner import Observer, ensure
from ..engine.settings import Settings
from .lines import Lines
from .read_subtitles import ReadSubtitles, ReadTrack


@dataclass
class Choice:
    key: str | None = None
    """The row of its lines. Without one, the video is to be transcribed."""
    used: list[str] = field(default_factory=list)
    """Every row that the choice rests on."""
    ignored: list[tuple[Path, str]] = field(default_factory=list)
    """The files that could not be used, each with the cause."""


def choose_subtitles(
    durations: Mapping[Path, float], settings: Settings, workspace: Workspace, observer: Observer
) -> dict[Path, Choice]:
    """The best file that has lines within the video, unless a track is better by `language_rank`."""
    files, tracks = ReadSubtitles(settings, workspace), ReadTrack(settings, workspace)
    choices, ranks = {video: Choice() for video in durations}, dict.fromkeys(durations, NO_SUBTITLES)
    left, tried = list(durations), set()
    while beside := subtitles_beside(left, settings.dataset.subtitle_language, tried):
        paths = {video: file for video, (file, _) in beside.items()}
        keys, failures = ensure(files, paths, files.ask_for_subtitles, observer)
        rows, moved = files.stored(keys.values()), {}
        for video, failure in failures.items():
            choices[video].ignored.append((paths[video], failure.message))
        for video, key in keys.items():
            choice, row = choices[video], rows[key]
            choice.used.append(key)
            if not row.lines:
                continue
            if (offset_s := _offset(row, video, durations[video])) is None:
                cause = f"its first cue is at {row.starts_s[0]:.0f} s, but the video ends at {durations[video]:.0f} s"
                choice.ignored.append((paths[video], cause))
            else:
                choice.key, ranks[video] = key, beside[video][1]
                if offset_s:
                    cues = zip(row.texts, row.starts_s, row.ends_s, strict=True)
                    moved[video] = [(text, max(0, start - offset_s), end - offset_s) for text, start, end in cues]
        for video, key in ensure(files, moved, lambda demand, cues: demand.add("subtitles", cues), observer)[0].items():
            choices[video].key = key
            choices[video].used.append(key)
        left = [video for video in beside if not choices[video].key]
        tried |= {paths[video] for video in left}

    beatable = {video: (video, rank) for video, rank in ranks.items() if rank}
    keys, failures = ensure(tracks, beatable, tracks.ask_for_track, observer)
    counts = tracks.cells(keys.values(), "lines")
    for video, failure in failures.items():
        choices[video].ignored.append((video, f"its text track: {failure.message}"))
    for video, key in keys.items():
        choices[video].used.append(key)
        choices[video].key = key if counts[key] else choices[video].key
    return choices


def _offset(row: Lines, video: Path, duration_s: float) -> float | None:
    """An editor's export counts from the video's timecode, or from its timeline's, which starts at a whole hour."""
    first_s, last_s = row.starts_s[0], row.starts_s[-1]
    if last_s < duration_s and first_s < 3000:
        return 0.0
    from ...media.probe import describe

    offsets = [0.0, 3600.0 * math.floor(first_s / 3600)]
    with contextlib.suppress(RowError):
        if timecode := re.fullmatch(r"(\d+):(\d+):(\d+)[:;.](\d+)", (header := describe(video)).timecode or ""):
            hours, minutes, seconds, frames = map(int, timecode.groups())
            offsets.insert(0, 3600 * hours + 60 * minutes + seconds + frames / float(header.frame_rate))
    fitting = (offset for offset in offsets if offset <= first_s + 0.1 and last_s - offset < duration_s)
    return next(fitting, 0.0 if first_s < duration_s else None)
