"""Keeps an `Indexer` going as its folders change. It lists them, because network shares send no events.

An indexer skips the tasks in its `tried` set. So the watcher holds a task back by adding it there, and has it tried
again by taking it out.
"""

import contextlib
import threading
import time
import traceback
from collections import Counter

from ...base.errors import UserError
from ...model.retrieval.matching import PICTURE
from ..results import Skipped
from ..snapshot import Snapshot
from .indexer import Indexer
from .queue import Task, TaskName, task_name

LOOK_EVERY_S = 1.0
"""Large folders are listed less often, so that it takes a tenth of the time at most."""
SETTLE_S = 2.0
"""A file that changed within this time may still be being copied."""
LOOK_AGAIN_S = 10.0
"""After a look has failed."""
RETRY_S = 300.0
"""The first wait before something that failed is tried again. It doubles with each failure of the same file."""


class Watcher:
    def __init__(self, indexer: Indexer) -> None:
        self._indexer = indexer
        self._next_look = 0.0
        self._last_look: Snapshot | None = None
        self._named: set[Skipped] = set()
        self._release_at: dict[TaskName, float] = {}
        """When each task that is held back may start, by its name."""
        self._failures: Counter[TaskName] = Counter()
        self._told_errors: set[Exception] = set()
        self._retry_errors_at = 0.0

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._look_if_it_is_time()
                with contextlib.closing(self._indexer.steps()) as steps:
                    for _ in steps:
                        if stop.is_set():
                            return
                        self._look_if_it_is_time()
            except (UserError, OSError) as error:  # The folders or the catalog cannot be read, or no worker starts.
                self._indexer.errors[PICTURE] = error
                self._tell_errors()
                self._next_look = time.monotonic() + LOOK_AGAIN_S
                self._retry_errors_at = self._next_look
            stop.wait(max(0.0, self._next_look - time.monotonic()))

    def _look_if_it_is_time(self) -> None:
        started = time.monotonic()
        if started < self._next_look:
            return
        indexer = self._indexer
        self._tell_errors()
        is_retry = bool(indexer.errors) and started >= self._retry_errors_at
        snapshot = indexer.snapshots.after_repair(indexer.roots(), indexer.progress.note, checks_all=is_retry)
        if indexer.snapshots.write_error:
            raise indexer.snapshots.write_error
        if is_retry:
            indexer.errors.clear()
            indexer.stopped_tracks.clear()
            self._tell_errors()

        self._hold_new_files(snapshot)
        for name, release_at in list(self._release_at.items()):
            if release_at <= started:
                del self._release_at[name]
                indexer.tried.discard(name)
        self._hold_failed(indexer.plan(snapshot))
        self._name_new_problems(snapshot)
        self._last_look = snapshot
        self._next_look = time.monotonic() + max(LOOK_EVERY_S, 10 * (time.monotonic() - started))

    def _hold_new_files(self, snapshot: Snapshot) -> None:
        if snapshot is self._last_look:
            return
        versions = {file.location: file.version for file, _ in self._last_look.entries} if self._last_look else {}
        for file, _ in snapshot.entries:
            if file.is_hashed or versions.get(file.location) == file.version:
                continue
            # At the first look, only the clock can tell which files are new.
            if self._last_look or abs(time.time() - max(file.mtime_ns, file.ctime_ns) / 1e9) <= SETTLE_S:
                name = task_name(PICTURE, file)
                self._indexer.tried.add(name)
                self._release_at[name] = time.monotonic() + SETTLE_S

    def _hold_failed(self, due: list[Task]) -> None:
        """A task that was tried and is still due has failed."""
        self._indexer.tried &= {task.name for task in due}
        for name in self._indexer.tried - self._release_at.keys():
            self._release_at[name] = time.monotonic() + RETRY_S * 2 ** self._failures[name]
            self._failures[name] += 1

    def _name_new_problems(self, snapshot: Snapshot) -> None:
        for skipped in snapshot.skipped:
            if self._last_look and skipped not in self._named:
                self._indexer.progress.note(f"{skipped.path}: {skipped.reason}")
        self._named = set(snapshot.skipped)

    def _tell_errors(self) -> None:
        errors = list(self._indexer.errors.values())
        told = {str(error) for error in self._told_errors}
        for error in errors:
            if error not in self._told_errors:
                self._retry_errors_at = time.monotonic() + RETRY_S
            if str(error) not in told:
                if not isinstance(error, UserError | OSError):
                    traceback.print_exception(error)
                self._indexer.progress.note(f"{_describe(error)}; trying again later")
        self._told_errors = set(errors)
        self._indexer.progress.set_problem(_describe(errors[0]) if errors else None)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, UserError | OSError) else f"a fault in Mamba-VMR: {error!r}"
