"""The `read-subtitles` stage. Parsing thousands of files is too slow to repeat in every run."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from ...base import limits
from ...base.errors import RowError, UserError
from ...media.subtitles import Line, read_subtitles, tidy
from ...storage.keys import digest
from ..engine.build import Build
from ..engine.stage import Demand, Result, Row, Stage, each, printable


class ReadSubtitles(Stage):
    name = "read-subtitles"
    columns: ClassVar = {"lines": pa.int32(), "texts": pa.list_(pa.string())} | dict.fromkeys(
        ["starts_s", "ends_s"], pa.list_(pa.float64())
    )

    def identity(self) -> Any:
        return None

    def typical_seconds(self) -> float:
        return 0.003

    def bind(self, build: Build, demand: Demand) -> None:
        for video in build.videos:
            if isinstance(video.subtitles, Path):
                video.subtitles_key = self.ask_for_subtitles(demand, video.subtitles)
            elif video.subtitles:
                video.subtitles_key = demand.add(f"the subtitles of {video.id}", video.subtitles)

    def ask_for_subtitles(self, demand: Demand, path: Path) -> str:
        """A file over the limit gets a row that fails, without being read for its hash."""
        with contextlib.suppress(OSError):
            if (size := path.stat().st_size) > limits.SUBTITLE_BYTES:
                return demand.add(printable(path), ["over the limit", size, printable(path)], path)
        return self.ask_for_file(demand, path)

    def absorb(self, build: Build) -> None:
        texts = self.table.read((video.subtitles_key for video in build.videos if video.subtitles_key), "texts")
        for video in build.videos:
            video.lines = texts.get(video.subtitles_key or "", [])
            video.lines_hash = digest(video.lines)

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return each(self.read, rows)

    def read(self, source: Any) -> Result:
        try:
            return to_row(read_subtitles(source) if isinstance(source, Path) else tidy(source, "TVQA file"))
        except UserError as error:
            message = str(error).removeprefix(str(source) if isinstance(source, Path) else "").lstrip(":")
            message = f"line {message}" if message[0].isdigit() else message.strip()
            return RowError("malformed subtitles", message, permanent=not isinstance(error.__cause__, OSError))


def to_row(lines: list[Line]) -> dict[str, Any]:
    texts, starts_s, ends_s = zip(*lines, strict=True) if lines else ((), (), ())
    return {"lines": len(lines), "texts": texts, "starts_s": starts_s, "ends_s": ends_s}
