"""Progress bars on standard error. Where that is no terminal, a line now and then."""

import time
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from ..tasks.engine.runner import Observer
from .output import say

LINE_EVERY_S = 30
MOST_BARS = 10


class Terminal(Observer):
    """Several stages may be under way at once."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description:15}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=console,
            disable=not console.is_terminal,
            transient=True,
            redirect_stdout=False,
        )
        self._bar_of: dict[str, TaskID] = {}
        self._rows_of: dict[str, int] = {}
        self._last_line = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def note(self, message: str) -> None:
        say(message)

    def start(self, stage: str, rows: int) -> None:
        if stage in self._bar_of:
            self._bars.remove_task(self._bar_of.pop(stage))
        for oldest in list(self._bar_of)[: 1 - MOST_BARS]:
            self._bars.remove_task(self._bar_of.pop(oldest))
        self._bars.start()
        self._bar_of[stage] = self._bars.add_task(stage, total=rows)
        self._rows_of[stage] = rows
        self._last_line = time.monotonic()
        if self._bars.disable:
            say(f"{stage}: {rows} to compute")

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        detail = f", {doing}" if doing else ""
        self._bars.update(self._bar_of[stage], completed=done, description=stage + detail)
        if self._bars.disable and time.monotonic() - self._last_line > LINE_EVERY_S:
            say(f"{stage}: {round(done, 2):g} of {self._rows_of[stage]}{detail}")
            self._last_line = time.monotonic()
