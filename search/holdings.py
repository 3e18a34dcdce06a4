"""The videos of a library: which paths it has, indexing them, and a snapshot that follows the catalog."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..model.retrieval.hits import EVIDENCE
from ..storage.catalog import Catalog, Presence
from ..storage.workspace import Workspace
from ..tasks.engine.runner import Observer
from ..tasks.engine.settings import Settings
from .activity import Running, reporting, running
from .filters import absolute
from .follower import Follower
from .indexer import Indexer
from .results import Skipped, Status
from .scanning import Entries, scan
from .snapshot import Snapshot
from .tracks import Tracks
from .watcher import Watcher

log = logging.getLogger(__name__)

POLL_S = 0.25


class Holdings:
    def __init__(self, settings: Settings, workspace: Workspace, transcribe: bool) -> None:
        self.settings, self.workspace = settings, workspace
        self._catalog, self._transcribe = Catalog(workspace), transcribe
        self._tracks = Tracks(settings, self._catalog)
        self._given: list[Path] = []
        self._snapshot: Snapshot | None = None
        self._version = -1
        self._follower: Follower | None = None
        self._changing = threading.RLock()

    @property
    def roots(self) -> list[Path]:
        """The paths that were given to this object or, without any, the remembered ones."""
        return self._given or list(self._catalog.roots(remembered=True))

    @property
    def videos(self) -> list[Path]:
        """The videos that are searched."""
        return sorted(file.place for copies in self._latest().videos for file, _ in copies)

    @property
    def pending(self) -> dict[str, int]:
        """For `picture`, `speech` and `text`, how many videos still wait for `index`."""
        return self._latest().pending

    def add(self, *paths: str | Path, observer: Observer | None = None) -> list[Skipped]:
        """Index the picture of videos and folders, and look again at those added before.

        Returns the files that could not be read, or only in part.
        """
        with self._changing:
            roots, entries = self._look(paths)
            if paths or self._given or not running(self.workspace):  # That indexer has the remembered folders in hand.
                Indexer(self._tracks, entries, observer or Observer()).run(EVIDENCE[: 1 + self._transcribe])
            snapshot = self._publish(entries)
            if not snapshot.videos and not snapshot.pending["picture"]:
                first = (
                    f", such as {snapshot.skipped[0].path}: {snapshot.skipped[0].reason}" if snapshot.skipped else ""
                )
                self._version = -1
                raise UserError(f"none of the {len(entries)} videos could be read{first}")
            self._given = roots if paths else self._given
            return snapshot.skipped

    def index(self, *paths: str | Path, watch: bool = False, observer: Observer | None = None) -> list[Skipped]:
        """Remember folders, and index their picture, speech and on-screen text. With `watch`, go on for ever."""
        with self._changing:
            self.remember(*paths)
            self._given = self._with(paths) if paths else self._given
            _, entries = self._look((), may_be_empty=watch)
            with reporting(self.workspace) as report:
                if watch:
                    Watcher(self._tracks, lambda: self.roots, observer or Observer(), report).run(EVIDENCE)
                Indexer(self._tracks, entries, observer or Observer(), report).run(EVIDENCE)
            self._load(snapshot := self._publish(entries))  # This spares the first search the packing of a large index.
            return snapshot.skipped

    def remember(self, *paths: str | Path) -> None:
        """Make these part of what is searched when no path is given. Nothing is indexed yet."""
        with self._changing:
            roots = self._with(paths)
            if paths:
                self._catalog.note_roots(dict.fromkeys(map(absolute, paths)), remember=True)
            if self._given:
                self._move_to(roots)

    def forget(self, path: str | Path) -> None:
        """Drop a folder or a video from the catalog. `gc` then frees its rows. The files themselves are left alone."""
        with self._changing:
            path, remembered = absolute(path), self._catalog.roots(remembered=True)
            if above := [root for root in remembered if root in path.parents and path.exists()]:
                raise UserError(
                    f"{path} lies in {above[0]}, which is remembered; forget that, or search with --exclude"
                )
            if not self._catalog.knows(path):
                raise UserError(f"{path} is not in the library")
            self._catalog.forget(path)
            self._move_to([root for root in self._given if not root.is_relative_to(path)])

    @contextlib.contextmanager
    def follow(self, *paths: str | Path) -> Iterator[None]:
        """Remember the paths, and index them in the background meanwhile. Searches see each video as it is done."""
        self.workspace.make_private()
        self.remember(*paths)
        self._given = self._with(paths) if paths else self._given
        self._follower, done = Follower(self.settings, self.workspace, self._given), threading.Event()
        (thread := threading.Thread(target=self._keep_up, args=[done], daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            with self._changing:
                self._follower.close()
                self._follower = None
            thread.join()

    def status(self, *paths: str | Path, look: bool = True) -> Status:
        """What is indexed, pending, offline or skipped. It indexes nothing; without `look`, it lists no folder."""
        if look and not self._follower:
            with self._changing:
                self._given = self._with(paths) if paths else self._given
                self._publish(scan(self._catalog, self.roots, self._tracks.setup))
        snapshot = self._latest()
        hours = round(sum(copies[0][1].duration_s for copies in snapshot.videos) / 3600, 4)
        offline = sum(copies[0][0].presence == Presence.OFFLINE for copies in snapshot.videos)
        folders, videos = [snapshot.folder(root) for root in self.roots], sum(map(len, snapshot.videos))
        indexer = running(self.workspace) or Running()
        return Status(folders, videos, hours, snapshot.pending, offline, snapshot.skipped, *indexer)

    def _with(self, paths: Sequence[str | Path]) -> list[Path]:
        """The given paths with these. One that is away counts if it was indexed before."""
        roots = [absolute(path) for path in paths]
        if absent := [
            path for path, root in zip(paths, roots, strict=True) if not root.exists() and not self._catalog.knows(root)
        ]:
            raise UserError(f"{absent[0]}: no such file or folder")
        return list(dict.fromkeys([*self._given, *roots]))

    def _look(self, paths: Sequence[str | Path], may_be_empty: bool = False) -> tuple[list[Path], Entries]:
        if not (roots := self._with(paths) or self.roots):
            raise UserError("no folder is remembered; give a path, or `index` one first")
        entries = scan(self._catalog, roots, self._tracks.setup)
        if not may_be_empty and all(file.presence == Presence.MISSING for file, _ in entries.values()):
            raise UserError(f"no videos in {', '.join(map(str, roots))}")
        self.workspace.make_private()
        return roots, entries

    def _move_to(self, given: list[Path]) -> None:
        if self._follower and given != self._given:
            self._follower.close()
            self._follower = Follower(self.settings, self.workspace, given)
        self._given, self._version = given, -1

    def _publish(self, entries: Entries, version: int | None = None) -> Snapshot:
        """Searches that are under way keep the snapshot that they began with."""
        snapshot = Snapshot(self.workspace, entries)
        if self._follower and self._snapshot:
            self._load(snapshot)
        self._snapshot, self._version = snapshot, self._catalog.version() if version is None else version
        return snapshot

    def _load(self, snapshot: Snapshot) -> bool:
        """Whether its rows are all there. If not, the videos that lost some become due again."""
        try:
            return not snapshot.videos or snapshot.index is not None
        except KeyError:
            self._catalog.drop_records(snapshot.lost())
            return False

    def _latest(self, is_urgent: bool = False) -> Snapshot:
        """While following, another thread reads the catalog, so that no search waits."""
        if self._snapshot and self._follower and not is_urgent:
            return self._snapshot
        with self._changing:
            if (version := self._catalog.version()) == self._version and self._snapshot:
                return self._snapshot
            return self._publish(self._catalog.entries(self.roots, self._tracks.setup), version)

    def _refresh(self) -> None:
        """A file turned out to have changed."""
        with self._changing:
            entries = scan(self._catalog, self.roots, self._tracks.setup)
            if not self._follower and not running(self.workspace):
                Indexer(self._tracks, entries, Observer()).run(EVIDENCE[:1])
            self._publish(entries)

    def _keep_up(self, done: threading.Event) -> None:
        wait_s = 0.0
        while not done.wait(wait_s):
            started = time.thread_time()
            try:
                with self._changing:
                    if self._follower:
                        self._follower.revive()
                        self._latest(is_urgent=True)
            except (UserError, OSError) as error:  # The last snapshot stands.
                log.warning("cannot read the library's catalog: %s", error)
                done.wait(10)
            wait_s = min(10.0, max(POLL_S, 5 * (time.thread_time() - started)))
