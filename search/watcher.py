"""An indexer that follows its folders for ever. It lists them, because network shares send no events."""

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..storage.catalog import File
from ..tasks.engine.runner import Observer
from .activity import Report
from .indexer import Indexer, Pause
from .scanning import scan
from .snapshot import problems_of
from .tracks import Tracks

LOOK_EVERY_S = 1.0
"""Large folders are listed less often, so that it takes a tenth of the time at most."""
SETTLE_S = 2.0
"""A file that changed within this time may still be being copied."""
RETRY_S = 300.0


class Watcher(Indexer):
    def __init__(self, tracks: Tracks, roots: Callable[[], Sequence[Path]], observer: Observer, report: Report) -> None:
        super().__init__(tracks, {}, observer, report)
        self._roots, self._say = roots, report
        self._next_look, self._has_news = 0.0, False
        self._queued: set[File] = set()
        self._problems: dict[str, str] = {}
        self._not_before: dict[tuple[str, File], float] = {}
        """Files that are settling, or that failed for a reason that may pass."""

    def run(self, wanted: Sequence[str]) -> None:
        while True:
            self._look()
            self._has_news, self._queued = False, set(self.due("picture"))
            if job := next(((track, files) for track in wanted if (files := self.due(track))), None):
                with contextlib.suppress(Pause):
                    self.work(*job)
            else:
                self._say(next(iter(self._problems.values()), None))
                time.sleep(max(0.0, self._next_look - time.monotonic()))

    def due(self, track: str) -> list[File]:
        return [file for file in super().due(track) if self._not_before.get((track, file), 0.0) <= time.monotonic()]

    def index(self, track: str, file: File) -> None:
        named, waiting = problems_of(self.entries.get(file.path, (file, None))[1]), [file]
        try:
            super().index(track, file)
            self._problems.pop(track, None)
        except (UserError, OSError) as error:  # Not this file's fault: a model is missing, or the disk is full.
            self._problems[track], waiting = str(error), self.due(track)
            self.note(f"{error}; trying again in {RETRY_S / 60:.0f} minutes")
        for problem in problems_of(self.entries[file.path][1]) - named:
            self.note(f"{problem.path}: {problem.reason}")
        still_due = (own for own in waiting if self.tracks.is_due(track, *self.entries[own.path]))
        self._not_before |= {(track, own): time.monotonic() + RETRY_S for own in still_due}
        if track in self._problems:
            raise Pause

    def must_yield(self, file: File) -> bool:
        self._look()
        return self._has_news or self.entries.get(file.path, (None,))[0] != file or not file.is_unchanged()

    def _look(self) -> None:
        if (started := time.monotonic()) < self._next_look:
            return
        before, is_first = self.entries, not self._next_look
        self.entries = scan(self.tracks.catalog, self._roots(), self.tracks.setup)
        self._not_before = {job: when for job, when in self._not_before.items() if when > started}
        for path, (file, record) in self.entries.items():
            is_new = record is None and before.get(path, (None,))[0] != file
            if is_new and not (is_first and abs(time.time() - file.ctime_ns / 1e9) > SETTLE_S):
                self._not_before["picture", file] = time.monotonic() + SETTLE_S
        self._has_news = not self._queued.issuperset(self.due("picture"))
        self._next_look = time.monotonic() + max(LOOK_EVERY_S, 10 * (time.monotonic() - started))
