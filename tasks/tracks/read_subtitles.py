"""Subtitles from files and text tracks. Parsing thousands of them is too slow to repeat in every run."""

from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import RowError, UserError
from ...media.subtitle_files import language_code, may_count_frames
from ...media.subtitles import Line, read_subtitles, tidy
from .. import migrations
from ..engine.demand import Demand
from ..engine.stage import Result
from .lines import Lines, LinesStage


class CountedInFrames(NamedTuple):
    """A subtitle file that may be MicroDVD, with the frame rate of its video."""

    file: Path
    frame_rate: float | None


class ReadSubtitles(LinesStage):
    """Its input is a subtitle file, or a video's cues."""

    origin = "file"

    def identity(self) -> Any:
        return None

    def typical_seconds(self) -> float:
        return 0.003

    def ask_for_subtitles(self, demand: Demand, path: Path, frame_rate: float | None = None) -> str:
        if may_count_frames(path):
            return self.ask_for_file(demand, path, ["frame rate", frame_rate], CountedInFrames(path, frame_rate))
        return self.ask_for_file(demand, path)

    def read(self, source: Any) -> Result[Lines]:
        try:
            return self.to_row(self._lines(source))
        except UserError as error:
            file = source.file if isinstance(source, CountedInFrames) else source
            message = str(error).removeprefix(str(file) if isinstance(file, Path) else "").lstrip(":")
            message = f"line {message}" if message[0].isdigit() else message.strip()
            return RowError("malformed subtitles", message, permanent=not isinstance(error.__cause__, OSError))

    def _lines(self, source: Any) -> list[Line]:
        if isinstance(source, CountedInFrames):
            return read_subtitles(source.file, source.frame_rate)
        return read_subtitles(source) if isinstance(source, Path) else tidy(source, "TVQA file")

    def was_misread(self, key: str, source: Any) -> bool:
        return migrations.was_misread(self.table, key, source)


class ReadTrack(ReadSubtitles):
    """Its input is a video, and the `language_rank` that a track must beat."""

    origin = "track"

    def identity(self) -> Any:
        return ["track", language_code(self.settings.dataset.subtitle_language)]

    def ask_for_track(self, demand: Demand, source: tuple[Path, int]) -> str:
        from ...media.captions import has_captions

        video, rank = source
        # Release 0.2 did not read captions, so its row for such a video must not be used.
        part = [rank, "captions"] if has_captions(video) else rank
        return self.ask_for_file(demand, video, part, source)

    def _lines(self, source: tuple[Path, int]) -> list[Line]:
        from ...media.text_tracks import read_text_track

        return read_text_track(source[0], self.settings.dataset.subtitle_language, source[1])
