"""A library's choice of a video's subtitles. All that `media/subtitle_choice.py` tries is stored as a row."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import RowError
from ...media.subtitle_choice import SubtitleChooser, files_beside
from ...media.subtitles import Line
from ...storage.workspace import Workspace
from ..engine.demand import Demand, Failure
from ..engine.runner import ensure_one
from ..engine.settings import Settings
from .lines import LinesStage
from .read_subtitles import ReadSubtitles, ReadTrack


@dataclass
class Choice:
    key: str | None
    """The row of its lines. Without one, the video is to be transcribed."""
    used: list[str]
    """Every row and stored failure that the choice rests on."""
    ignored: list[tuple[Path, str]]
    """The files that could not be used, each with the cause."""


def choose_subtitles(video: Path, duration_s: float, settings: Settings, workspace: Workspace) -> Choice:
    chooser = _StoringChooser(video, settings, workspace)
    chosen = chooser.choose(files_beside(video, settings.dataset.subtitle_language), duration_s)
    key = chooser.keys[chosen.source] if chosen else None
    if chosen and chosen.is_moved:
        key = chooser.store(chosen.lines) or key
    return Choice(key, chooser.used, chooser.ignored)


class _StoringChooser(SubtitleChooser):
    def __init__(self, video: Path, settings: Settings, workspace: Workspace) -> None:
        super().__init__(video)
        self.keys: dict[Path, str] = {}
        """The row of each file that was read."""
        self.used: list[str] = []
        self._files = ReadSubtitles(settings, workspace)
        self._tracks = ReadTrack(settings, workspace)

    def read_file(self, file: Path, frame_rate: float | None) -> list[Line]:
        return self._read(file, self._files, lambda demand: self._files.ask_for_subtitles(demand, file, frame_rate))

    def read_track(self, video: Path, rank_to_beat: int) -> list[Line]:
        return self._read(video, self._tracks, lambda demand: self._tracks.ask_for_track(demand, (video, rank_to_beat)))

    def store(self, lines: list[Line]) -> str | None:
        key = self._ensure(self._files, lambda demand: demand.add("subtitles", list(map(tuple, lines))))
        return None if isinstance(key, Failure) else key

    def _read(self, source: Path, stage: LinesStage, ask: Callable[[Demand], str]) -> list[Line]:
        key = self._ensure(stage, ask)
        if isinstance(key, Failure):
            raise RowError(key.reason, key.message)
        self.keys[source] = key
        row = stage.stored([key])[key]
        return list(map(Line, row.texts, row.starts_s, row.ends_s))

    def _ensure(self, stage: LinesStage, ask: Callable[[Demand], str]) -> str | Failure:
        key = ensure_one(stage, ask)
        self.used.append(stage.failure_key(key.row_key) if isinstance(key, Failure) else key)
        return key
