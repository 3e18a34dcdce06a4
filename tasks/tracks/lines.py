"""What the stages that give timed lines share. Their rows all lie in the table `read-subtitles`."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from ..engine.demand import Row
from ..engine.stage import Result, Stage, each


class Lines(NamedTuple):
    lines: int
    texts: Sequence[str]
    starts_s: Sequence[float]
    ends_s: Sequence[float]
    origin: str | None = None
    """`file`, `track`, `speech`, `screen` or `extracted`. Rows of workspace format 1 have none."""
    damage: str | None = None
    """Why only a part could be read."""


class LinesStage(Stage[Any, Lines]):
    name = "read-subtitles"
    output = Lines
    origin: ClassVar[str]

    @abstractmethod
    def read(self, source: Any) -> Result[Lines]: ...

    def was_misread(self, key: str, source: Any) -> bool:
        """Whether what an older release stored under `key` is not to be trusted. See `tasks/migrations.py`."""
        return False

    def content_key(self, content: str | None, part: Any = None, input: Any = None) -> str:
        """A row that was misread gives way to one with another key, so that what was made from it does too."""
        key = super().content_key(content, part)
        if self.was_misread(key, input):
            return super().content_key(content, [part, "again"])
        return key

    def uses_gpu(self) -> bool:
        return False

    def compute(self, rows: list[Row]) -> Iterable[Result[Lines]]:
        return each(self.read, rows)

    def to_row(self, lines: Iterable[Sequence[Any]], damage: str | None = None) -> Lines:
        """Each of `lines` is a text, its start and its end."""
        lines = sorted(lines, key=lambda line: line[1])
        texts, starts_s, ends_s = zip(*lines, strict=True) if lines else ((), (), ())
        return Lines(len(lines), texts, starts_s, ends_s, self.origin, damage)

    def stored(self, keys: Iterable[str]) -> dict[str, Lines]:
        rows = (row for part in self.table.scan(keys) for row in part.to_pylist())
        return {row["key"]: Lines(*map(row.get, Lines._fields)) for row in rows}
