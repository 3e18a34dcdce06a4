"""Hands a library's due tasks to an executor, and writes what the jobs find to the catalog.

`queue.py` orders the tasks, and `jobs.py` holds what a worker does with one. The executor detects crashes and hangs, in
`tasks/engine/workers.py`.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import UserError
from ...model.retrieval.matching import PICTURE
from ...tasks.engine.executors import WAITING, Executor, Interrupted, JobLost
from ...tasks.engine.runner import SET_ASIDE
from ..catalog.database import Findings
from ..catalog.records import Problem, Retry, Video
from ..snapshot import Snapshot
from ..snapshots import Snapshots
from .executors import Executors
from .jobs import IndexJob, Report
from .progress import Progress
from .queue import Task, TaskName, due_tasks, without_copies
from .stages import Stages

STEP_S = 0.25
FIRST_SHOWING_S = 2.0
"""How soon a long video's beginning is published when nothing else can be searched. Later waits grow tenfold."""
NEARLY_DONE = 0.9
"""From this share on, a video is finished instead."""
LONG_QUEUE = 20
"""While this many files wait, a beginning is not worth the interruption, unless nothing can be searched yet."""
MOST_POSTPONED = 1000
"""How far into the queue to look for a task that no running job may be doing already."""
MOST_FAULTS = 5
"""After this many faults of our own in one track, it is not one file that brings them on, and the track stops."""


@dataclass
class Running:
    task: Task
    show_beginning_at: float
    must_stop: bool = False


class Indexer:
    """It tries each task once. A failure that is a file's own goes to the catalog, and any other to `errors`."""

    def __init__(
        self,
        snapshots: Snapshots,
        executors: Executors,
        roots: Callable[[], Sequence[Path]],
        progress: Progress,
        tracks: Sequence[str],
        is_long_run: bool,
    ) -> None:
        """A long run also retries what crashed or hung, and lets others search a long video before its end."""
        self.snapshots = snapshots
        self.roots = roots
        self.progress = progress
        self.tried: set[TaskName] = set()
        """The names of the tasks that are not to be started."""
        self.errors: dict[str, Exception] = {}
        """For each track, an error that was not a file's fault."""
        self.stopped_tracks: set[str] = set()
        self._executors = executors
        self._tracks = tracks
        self._is_long_run = is_long_run
        self._queue: deque[Task] = deque()
        self._running: dict[Future[Report], Running] = {}
        self._videos: dict[str, Video] = {}
        self._has_results = False
        self._showings: Counter[bytes] = Counter()
        self._faults: Counter[str] = Counter()

    def run(self, snapshot: Snapshot) -> None:
        """Index what is due. The first error that was no file's fault is raised once all else is done."""
        self.plan(snapshot)
        for _ in self.steps():
            pass
        for error in self.errors.values():
            raise error

    def steps(self) -> Generator[None, None, None]:
        """Work until nothing is left. It yields a few times a second, when the caller may `plan` anew."""
        if not self._queue:
            return
        for file in self.snapshots.set_damaged_rows_aside():
            self.progress.note(SET_ASIDE.format(file))
        stages = Stages(self._executors.settings_for_jobs(), self.snapshots.stages.workspace)
        try:
            with self._executors.turn(self.progress.note) as executor:
                while self._queue or self._running:
                    self._start_jobs(executor, stages)
                    finished, _ = futures.wait(self._running, STEP_S, futures.FIRST_COMPLETED)
                    for future in finished:
                        self._finish(future)
                    if finished and not self._queue:
                        self.plan(self.snapshots.current(self.roots()))
                    yield
        finally:
            self._running.clear()
            self.progress.stop()

    def plan(self, snapshot: Snapshot) -> list[Task]:
        """Queue the tasks that come first, and return all that are due. Jobs that are no longer wanted are stopped."""
        due = due_tasks(snapshot, self._tracks, Retry.NEXT_INDEX if self._is_long_run else Retry.NEXT_COMMAND)
        busy_files = {running.task.file.location for running in self._running.values()}
        waiting = [
            task
            for task in due
            if task.track not in self.stopped_tracks
            and task.name not in self.tried
            and task.file.location not in busy_files
        ]
        # Only the first group is queued, since its jobs will make more tasks ready for the later ones.
        self._queue = deque(without_copies(task for task in waiting if task.group == waiting[0].group))
        if self._queue:
            self._videos = self.snapshots.catalog.videos()
            self.progress.expect(self._queue[0].track, len(self._queue))
        self._has_results = bool(snapshot.videos)

        if self._running:
            versions = {file.location: file.version for file, _ in snapshot.entries}
            for running in self._running.values():
                if versions.get(running.task.file.location) != running.task.file.version:
                    running.must_stop = True
        return due

    def _start_jobs(self, executor: Executor, stages: Stages) -> None:
        free = executor.capacity - len(self._running)
        if free <= 0 and self._queue and self._running:
            self._make_way_for(self._queue[0])
        postponed = []
        while self._queue and free > 0 and len(postponed) < MOST_POSTPONED:
            task = self._queue.popleft()
            if self._may_repeat_a_running_job(task):
                postponed.append(task)
            else:
                self._start(task, executor, stages)
                free -= 1
        self._queue.extendleft(reversed(postponed))

    def _make_way_for(self, task: Task) -> None:
        """Every worker is busy. If this task is more urgent than one of theirs, the least urgent job stops for now."""
        if any(running.must_stop for running in self._running.values()) or self._may_repeat_a_running_job(task):
            return
        last = max(self._running.values(), key=lambda running: running.task.priority)
        if task.priority < last.task.priority:
            last.must_stop = True

    def _may_repeat_a_running_job(self, task: Task) -> bool:
        """Copies must not be decoded side by side. Until a file is hashed, any other of its size may be its copy."""
        for running in self._running.values():
            other = running.task
            if other.track != task.track or other.file.size != task.file.size:
                continue
            if task.file.is_hashed and other.file.is_hashed:
                if task.file.content == other.file.content:
                    return True
            elif not self.snapshots.catalog.has_size(task.file.size):
                return True
        return False

    def _start(self, task: Task, executor: Executor, stages: Stages) -> None:
        file = task.file
        video = self._videos.get(file.content or "") if file.is_hashed else None
        may_be_a_copy = video is not None or self.snapshots.catalog.has_size(file.size)
        job = IndexJob(
            stages, task.track, file, video, may_be_a_copy, task.rows.unembedded, task.rows.is_header_outdated
        )
        running = Running(task, time.monotonic() + self._wait_before_showing(task))

        def on_progress(fraction_done: float | str | None) -> None:
            if fraction_done != WAITING:
                self.progress.advance(task, fraction_done)  # pyright: ignore[reportArgumentType]
            has_beginning = isinstance(fraction_done, float) and 0 < fraction_done < NEARLY_DONE
            if running.must_stop or (has_beginning and time.monotonic() > running.show_beginning_at):
                raise Interrupted

        self.progress.advance(task, None)
        self._running[executor.submit(job, on_progress)] = running

    def _wait_before_showing(self, task: Task) -> float:
        if not self._is_long_run or task.track != PICTURE or task.file.is_hashed:
            return math.inf
        if self._has_results and len(self._queue) >= LONG_QUEUE:
            return math.inf
        first_wait_s = 10 * FIRST_SHOWING_S if self._has_results and not task.rows.picture else FIRST_SHOWING_S
        return first_wait_s * 10 ** self._showings[task.file.location]

    def _finish(self, future: Future[Report]) -> None:
        task = self._running.pop(future).task
        report = None
        try:
            report = self._report_of(future, task)
            self.snapshots.catalog.store(task.file, task.track, report.findings)
        except Exception as error:
            self._note_error(task, error)
            report = None
        if report and report.was_interrupted:
            if not report.findings.is_hashed:  # It has stored a beginning.
                self._showings[task.file.location] += 1
            self.progress.put_back(task)
            self._queue.clear()  # The next plan puts it in its place again.
            return
        self.tried.add(task.name)
        self._has_results = self._has_results or bool(report and not report.findings.problem)
        self._showings.pop(task.file.location, None)
        if report and report.findings.problem and report.findings.video:
            # The catalog now knows the file's content, which gives the failed task another name.
            self.tried.add(task.name._replace(content=report.findings.video.content))
        self.progress.finish(task, report)

    def _report_of(self, future: Future[Report], task: Task) -> Report:
        try:
            return future.result()
        except JobLost as error:
            message = f"the worker that read it {error}; `mamba-vmr index` tries it again"
            variant = self.snapshots.stages.of_track[task.track].variant
            return Report(Findings(problem=Problem(variant, message, Retry.NEXT_INDEX)))

    def _note_error(self, task: Task, error: Exception) -> None:
        """A missing model or a full disk would fail every file alike. A fault of our own may need this file to show."""
        self.errors.setdefault(task.track, error)
        if not isinstance(error, UserError | OSError):
            error.add_note(f"This fault in Mamba-VMR showed while the {task.track} of {task.file.path} was indexed.")
            self._faults[task.track] += 1
            if self._faults[task.track] % MOST_FAULTS:
                return
        self.stopped_tracks.add(task.track)
        self._queue = deque(queued for queued in self._queue if queued.track != task.track)
