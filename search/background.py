"""Indexing in the background, as `serve` does. Searches use the newest snapshot that is loaded, and never wait."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..tasks.engine.runner import Observer
from .indexing.activity import ActivityFile
from .indexing.executors import Executors
from .indexing.indexer import Indexer
from .indexing.progress import Progress
from .indexing.watching import Watcher
from .snapshot import Snapshot
from .snapshots import Snapshots

log = logging.getLogger(__name__)

POLL_S = 0.25
"""Snapshots of a large library are taken less often, so that it takes a fifth of the time at most."""


class LoggedNotes(Observer):
    def note(self, message: str) -> None:
        log.warning("%s", message)


class Background:
    """One thread watches the folders and feeds low-priority workers. Another loads each new snapshot."""

    def __init__(self, snapshots: Snapshots, roots: Callable[[], Sequence[Path]], workers: int | None) -> None:
        self.activity = ActivityFile(snapshots.stages.workspace)
        self._snapshots = snapshots
        self._roots = roots
        self._executors = Executors(snapshots.stages.settings, workers, low_priority=True)
        self._stop = threading.Event()
        self._loaded: Snapshot | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = [threading.Thread(target=work, daemon=True) for work in (self._watch, self._keep_loading)]
        with self.activity.published():
            for thread in threads:
                thread.start()
            try:
                yield
            finally:
                self._stop.set()
                for thread in threads:
                    thread.join(2)  # One may be waiting for a share that is down, or for its turn on a GPU.
                self._executors.close()

    def snapshot(self) -> Snapshot:
        loaded, roots = self._loaded, self._roots()
        return loaded if loaded and loaded.roots == roots else self._snapshots.current(roots)

    def expire(self) -> None:
        """The loaded snapshot is known to be out of date."""
        with self._lock:
            self._loaded = None

    def _watch(self) -> None:
        progress = Progress(LoggedNotes(), self.activity)
        tracks = list(self._snapshots.stages.tracks)
        Watcher(Indexer(self._snapshots, self._executors, self._roots, progress, tracks, True)).run(self._stop)

    def _keep_loading(self) -> None:
        wait_s = 0.0
        while not self._stop.wait(wait_s):
            started = time.thread_time()
            before = self._loaded
            try:
                snapshot = self._snapshots.current(self._roots())
                if self._snapshots.load(snapshot):
                    if snapshot.videos:
                        snapshot.index.load_words()
                    with self._lock:
                        if self._loaded is before:
                            self._loaded = snapshot
            except (UserError, OSError) as error:  # The last snapshot stands, and the watcher tells the user.
                log.debug("cannot load the library: %s", error)
            wait_s = min(30.0, max(POLL_S, 5 * (time.thread_time() - started)))
