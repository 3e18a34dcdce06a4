"""Progress bars on standard error. Where that is no terminal, a line now and then."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ..tasks.engine.runner import Observer
from .output import say

LINE_EVERY_S = 30


class Terminal(Observer):
    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (TextColumn("{task.description:15}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._bars = Progress(
            *columns,
            TimeRemainingColumn(),
            console=console,
            disable=not console.is_terminal,
            transient=True,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def note(self, message: str) -> None:
        say(message)

    def start(self, stage: str, rows: int) -> None:
        for finished in self._bars.task_ids[:-9]:
            self._bars.remove_task(finished)
        self._bars.start()
        self._task, self._rows, self._told = self._bars.add_task(stage, total=rows), rows, time.monotonic()
        if self._bars.disable:
            say(f"{stage}: {rows} to compute")

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        self._bars.update(self._task, completed=done, description=f"{stage}, {doing}" if doing else stage)
        if self._bars.disable and time.monotonic() - self._told > LINE_EVERY_S:
            say(f"{stage}: {round(done, 2):g} of {self._rows}" + f", {doing}" * bool(doing))
            self._told = time.monotonic()
