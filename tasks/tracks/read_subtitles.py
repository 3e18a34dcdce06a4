"""The `read-subtitles` stage. Parsing thousands of files is too slow to repeat in every run."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...base import limits
from ...base.errors import RowError, UserError
from ...media.subtitles import Line, read_subtitles, tidy
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.stage import Result, Stage, each, printable


class Lines(NamedTuple):
    lines: int
    texts: Sequence[str]
    starts_s: Sequence[float]
    ends_s: Sequence[float]


class ReadSubtitles(Stage[Any, Lines]):
    """Its input is a subtitle file, or the cues of a video in TVQA's format."""

    name = "read-subtitles"
    output = Lines

    def identity(self) -> Any:
        return None

    def typical_seconds(self) -> float:
        return 0.003

    def uses_gpu(self) -> bool:
        return False

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        for video in demand.unbound(data.videos):
            if isinstance(video.subtitles, Path):
                yield video, self.ask_for_subtitles(demand, video.subtitles)
            elif video.subtitles:
                yield video, demand.add(f"the subtitles of {video.id}", video.subtitles)

    def ask_for_subtitles(self, demand: Demand, path: Path) -> str:
        """A file over the limit gets a row that fails, without being read for its hash."""
        with contextlib.suppress(OSError):
            if (size := path.stat().st_size) > limits.SUBTITLE_BYTES:
                return demand.add(printable(path), ["over the limit", size, printable(path)], path)
        return self.ask_for_file(demand, path)

    def compute(self, rows: list[Row]) -> Iterable[Result[Lines]]:
        return each(self.read, rows)

    def read(self, source: Any) -> Result[Lines]:
        try:
            return to_row(read_subtitles(source) if isinstance(source, Path) else tidy(source, "TVQA file"))
        except UserError as error:
            message = str(error).removeprefix(str(source) if isinstance(source, Path) else "").lstrip(":")
            message = f"line {message}" if message[0].isdigit() else message.strip()
            return RowError("malformed subtitles", message, permanent=not isinstance(error.__cause__, OSError))


def to_row(lines: list[Line]) -> Lines:
    texts, starts_s, ends_s = zip(*lines, strict=True) if lines else ((), (), ())
    return Lines(len(lines), texts, starts_s, ends_s)
