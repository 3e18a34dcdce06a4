"""Decides which file is indexed next: every picture before any speech, speech before text, and the newest first."""

import math
import time
from collections.abc import Sequence

from ..storage import leases
from ..storage.catalog import File, Presence
from ..storage.keys import digest
from ..tasks.engine.runner import Observer
from .activity import Report
from .results import Activity
from .scanning import Entries
from .tracks import Tracks

FIRST_SHOWING_S = 2.0
"""How soon a long video's beginning is published when nothing else can be searched. Later waits grow tenfold."""


class Pause(BaseException):
    """Interrupts a slow row, which keeps its pieces."""


class Indexer(Observer):
    """It observes the stages itself, to report progress over all files and to interrupt a slow one."""

    def __init__(self, tracks: Tracks, entries: Entries, observer: Observer, report: Report | None = None) -> None:
        """It keeps `entries` up to date. With `report`, others are searching, and see a long video before its end."""
        self.tracks, self.entries, self.observer, self.report = tracks, entries, observer, report

    def run(self, wanted: Sequence[str]) -> None:
        for track in wanted:
            self.work(track, self.due(track))

    def due(self, track: str) -> list[File]:
        due = (f for f, record in self.entries.values() if self.tracks.is_due(track, f, record))
        return sorted((f for f in due if f.presence == Presence.HERE), key=lambda file: (-file.mtime_ns, file.path))

    def work(self, track: str, files: list[File]) -> None:
        self._track, self._count, self._is_started = track, len(files), False
        for self._done, self._file in enumerate(files):
            # Two indexers take turns on a file, and the second finds its rows stored.
            with leases.hold(self.tracks.workspace, f"index {digest(self._file.path.hex(), track)}"):
                self.index(track, self._file)
            if self._is_started:
                self.observer.advance(track, self._done + 1)

    def index(self, track: str, file: File) -> None:
        shows = track == "picture" and self.report is not None
        wait_s = FIRST_SHOWING_S * (10 if shows and any(r and r.keys for _, r in self.entries.values()) else 1)
        while True:
            self._show_at = time.monotonic() + wait_s if shows else math.inf
            try:
                self._progress(0.0)
                self.entries[file.path] = file, self.tracks.make(track, file, self.entries[file.path][1], self)
                return
            except Pause:
                if shows and file.is_unchanged() and (record := self.tracks.show_beginning(file)):
                    self.entries[file.path] = file, record
                if self.must_yield(file) or not shows:
                    raise
                wait_s *= 10

    def must_yield(self, file: File) -> bool:
        """Whether something else should go before this file."""
        return False

    def note(self, message: str) -> None:
        self.observer.note(message)

    def start(self, stage: str, rows: int) -> None:
        if not self._is_started:
            self._is_started = True
            self.observer.start(self._track, self._count)

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        if done < 1:
            self.observer.advance(self._track, self._done + done)
            self._progress(done)

    def _progress(self, share: float) -> None:
        if self.report:
            self.report(Activity(self._file.place, self._track, share))
        if self.must_yield(self._file) or time.monotonic() > self._show_at:
            raise Pause
