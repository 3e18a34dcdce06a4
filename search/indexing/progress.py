"""Sums up an indexer's jobs for a progress bar, and for `status` in other processes."""

import threading
from collections import Counter

from ...tasks.engine.runner import Observer
from ..results import Activity
from .activity import ActivityFile, IndexerState
from .jobs import Report
from .queue import Task

QUIET_FILES = 100
"""A track's bar appears when a row has to be computed, or once this many files have only been hashed."""


class Progress:
    """Jobs report to it from several threads."""

    def __init__(self, observer: Observer, activity: ActivityFile | None = None) -> None:
        self._observer = observer
        self._activity = activity
        self._lock = threading.RLock()
        self._shares: dict[tuple[str, bytes], Activity] = {}
        """The running jobs, by track and location."""
        self._totals: Counter[str] = Counter()
        self._finished: Counter[str] = Counter()
        self._shown_totals: dict[str, int] = {}
        self._problem: str | None = None

    def note(self, message: str) -> None:
        self._observer.note(message)

    def set_problem(self, problem: str | None) -> None:
        with self._lock:
            self._problem = problem
            self._publish()

    def expect(self, track: str, waiting: int) -> None:
        """This many files wait for the track, beside those that are running or finished."""
        with self._lock:
            self._totals[track] = self._finished[track] + len(self._running(track)) + waiting

    def advance(self, task: Task, share: float | None) -> None:
        """`share` is None while the job is not computing the track's row."""
        with self._lock:
            self._shares[task.track, task.file.location] = Activity(task.file.path, task.track, round(share or 0, 3))
            self._show(task.track, is_computing=share is not None)

    def put_back(self, task: Task) -> None:
        with self._lock:
            del self._shares[task.track, task.file.location]

    def finish(self, task: Task, report: Report | None) -> None:
        with self._lock:
            del self._shares[task.track, task.file.location]
            self._finished[task.track] += 1
            self._show(task.track, is_computing=bool(report and report.has_computed))

    def stop(self) -> None:
        """There is no more work. What comes later starts new bars."""
        with self._lock:
            for counts in (self._shares, self._totals, self._finished, self._shown_totals):
                counts.clear()
            self._publish()

    def _running(self, track: str) -> list[Activity]:
        return [activity for activity in self._shares.values() if activity.track == track]

    def _show(self, track: str, is_computing: bool) -> None:
        self._publish()
        if track not in self._shown_totals and not is_computing and self._finished[track] < QUIET_FILES:
            return
        if self._shown_totals.get(track) != self._totals[track]:
            self._shown_totals[track] = self._totals[track]
            self._observer.start(track, self._totals[track])
        running_share = sum(activity.share for activity in self._running(track))
        self._observer.advance(track, self._finished[track] + running_share)

    def _publish(self) -> None:
        if self._activity:
            oldest_job = next(iter(self._shares.values()), None)
            self._activity.report(IndexerState(oldest_job, self._problem))
