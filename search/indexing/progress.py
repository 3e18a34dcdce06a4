"""Sums up an indexer's jobs, for two readers.

An `Observer` gets each track's count of finished files; in the terminal that is the bar of `cli/progress.py`, which
estimates the time left. The `ActivityFile` of `activity.py` gets the oldest running job, for `status`.
"""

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

    def __init__(self, observer: Observer, activity_file: ActivityFile | None = None) -> None:
        self._observer = observer
        self._activity_file = activity_file
        self._lock = threading.RLock()
        self._running_jobs: dict[tuple[str, bytes], Activity] = {}
        """By track and location."""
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
            self._totals[track] = self._finished[track] + len(self._running_jobs_of(track)) + waiting

    def advance(self, task: Task, fraction_done: float | None) -> None:
        """`fraction_done` is None while the job is not computing the track's row."""
        with self._lock:
            self._running_jobs[task.track, task.file.location] = Activity(
                task.file.path, task.track, round(fraction_done or 0, 3)
            )
            self._show(task.track, is_computing=fraction_done is not None)

    def put_back(self, task: Task) -> None:
        with self._lock:
            del self._running_jobs[task.track, task.file.location]

    def finish(self, task: Task, report: Report | None) -> None:
        with self._lock:
            del self._running_jobs[task.track, task.file.location]
            self._finished[task.track] += 1
            self._show(task.track, is_computing=bool(report and report.has_computed))

    def stop(self) -> None:
        """There is no more work. What comes later starts new bars."""
        with self._lock:
            for counts in (self._running_jobs, self._totals, self._finished, self._shown_totals):
                counts.clear()
            self._publish()

    def _running_jobs_of(self, track: str) -> list[Activity]:
        return [job for job in self._running_jobs.values() if job.track == track]

    def _show(self, track: str, is_computing: bool) -> None:
        self._publish()
        if track not in self._shown_totals and not is_computing and self._finished[track] < QUIET_FILES:
            return
        if self._shown_totals.get(track) != self._totals[track]:
            self._shown_totals[track] = self._totals[track]
            self._observer.start(track, self._totals[track])
        partly_done = sum(job.share for job in self._running_jobs_of(track))
        self._observer.advance(track, self._finished[track] + partly_done)

    def _publish(self) -> None:
        if self._activity_file:
            oldest_job = next(iter(self._running_jobs.values()), None)
            self._activity_file.report(IndexerState(oldest_job, self._problem))
