"""The public class of search over a user's videos."""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from pathlib import Path

import platformdirs

from ..base.errors import UserError
from ..model.retrieval.hits import TimedText
from ..model.retrieval.matching import PICTURE
from ..storage.workspace import Workspace
from ..tasks.engine.config import Overrides
from ..tasks.engine.runner import Observer
from .background import Background, LoggedNotes
from .catalog.database import Catalog
from .catalog.preferences import PreferencesFile, home_of
from .catalog.records import Presence
from .errors import as_user_errors, describe
from .examples import Given, checked_examples
from .export import Cut, export_clips, export_timeline, from_header
from .filters import Date, listed, video_filter
from .folders import Folders
from .indexing.activity import ActivityFile, IndexerState, running_indexer
from .indexing.executors import Executors
from .indexing.exports import exporting_picture_model, finish_exporting_sentence_model
from .indexing.indexer import Indexer
from .indexing.progress import Progress
from .indexing.stages import Stages
from .indexing.watching import Watcher
from .question import check_question, check_top, check_tracks
from .results import Hit, Skipped, Status
from .searcher import Searcher
from .settings import library_settings
from .settings_changes import SettingsChanges
from .snapshot import Snapshot
from .snapshots import Snapshots
from .summary import Entry

log = logging.getLogger(__name__)

SEARCH_ATTEMPTS = 3
"""A search starts again if it finds that a hit's file has changed."""


def default_workspace() -> Path:
    return platformdirs.user_cache_path("mamba-vmr") / "library"


class Library:
    """Results come only from the paths given to this object or, without any, from the remembered folders."""

    @as_user_errors()
    def __init__(
        self,
        workspace: str | Path | None = None,
        *,
        checkpoint: str | Path | None = None,
        language: str | None = None,
        transcribe: bool = False,
        overrides: Overrides = (),
        workers: int | None = None,
    ) -> None:
        """The index lies in `workspace`, by default in `MAMBA_VMR_WORKSPACE` or the user's cache folder.

        `workers` processes index, by default as many as suit the machine. With 0, this process does it itself.
        """
        if workers is not None and (not isinstance(workers, Integral) or workers < 0):
            raise UserError("`workers` must be a whole number, at least 0")
        self.workspace = Workspace.chosen(workspace, default_workspace())
        self.home = home_of(self.workspace)
        """The local folder for what the user has chosen, which no cleanup touches."""
        self._catalog = Catalog(self.workspace)
        self._preferences = PreferencesFile(self._catalog)
        self._chosen = library_settings(self.workspace, self._preferences.read(), checkpoint, language, overrides)
        self.settings = self._chosen.settings
        self._stages = Stages(self.settings, self.workspace)
        self._folders = Folders(self._catalog, self._preferences)
        self._snapshots = Snapshots(self._stages, self._catalog)
        self._settings_changes = SettingsChanges(self._chosen, self._preferences, self._snapshots)
        self._searcher = Searcher(self.settings, self.workspace, self._chosen.model)
        self._workers = workers
        self._executors = Executors(self.settings, workers)
        self._background: Background | None = None
        self._quick_tracks = [PICTURE, "speech"] if transcribe else [PICTURE]
        self._has_scanned = False
        self._indexing = threading.RLock()

    # Searching

    @as_user_errors()
    def search(
        self,
        query: str,
        top: int = 5,
        like: Given | Iterable[Given] | None = None,
        *,
        unlike: Given | Iterable[Given] | None = None,
        in_: str | Iterable[str] | None = None,
        all: bool = False,
        folders: str | Path | Iterable[str | Path] = (),
        after: Date | None = None,
        before: Date | None = None,
        exclude: str | Iterable[str] = (),
    ) -> list[Hit]:
        """The `top` best moments or, with `all`, every good one.

        `like` and `unlike` are right and wrong examples: pictures, clips, frames such as `film.mp4@12.5`, or hits.
        """
        right, wrong = checked_examples(like), checked_examples(unlike)
        query = check_question(query, has_example=bool(right))
        tracks, top = check_tracks(in_), check_top(top)
        passes = video_filter(self._folders.checked(listed(folders)), after, before, exclude)
        if not self._has_scanned and not self._background and self._folders.given != []:
            self.add(best_effort=True)

        hits = []
        for _ in range(SEARCH_ATTEMPTS):
            snapshot = self.snapshot()
            if self._snapshots.load(snapshot):
                moments = self._searcher.find(snapshot, query, right, wrong, top, tracks, all, passes)
                hits = [snapshot.hit(moment, passes) for moment in moments if snapshot.is_current(moment.video)]
                if len(hits) == len(moments):
                    break
            self._catch_up()
        return hits

    @property
    def calibrated(self) -> bool:
        """Whether scores are probabilities. With an encoder that has no calibration, they only rank."""
        return self._searcher.retriever().calibrated

    @as_user_errors()
    def warm(self) -> None:
        """Load all that a search needs, so that the first is as quick as the rest."""
        self._searcher.warm()

    # Indexing

    @as_user_errors()
    def add(self, *paths: str | Path, observer: Observer | None = None, best_effort: bool = False) -> list[Skipped]:
        """Index the picture and subtitles of videos and folders, and look again at those added before.

        Returns the files that could not be read, or only in part. With `best_effort`, a workspace that cannot be
        written is no error as long as something can be searched.
        """
        observer = observer or LoggedNotes()
        with self._indexing:
            roots = self._folders.roots_with(paths)
            snapshot = self._scan_for_indexing(roots, observer)
            given_before = self._folders.given
            self._folders.give(paths)
            # A running indexer has the remembered folders in hand.
            if self._folders.given is not None or not running_indexer(self.workspace):
                try:
                    self._settings_changes.apply(snapshot, self._quick_tracks, observer.note, is_lasting=False)
                    self._run_indexer(snapshot, self._quick_tracks, Progress(observer))
                except OSError as error:
                    if not best_effort or not self._snapshots.current(roots).videos:
                        raise
                    observer.note(f"searching only what is indexed already: {describe(error)}")
            snapshot = self._snapshots.current(roots)
            if not snapshot.videos and not snapshot.pending[PICTURE]:
                self._folders.given = given_before
                example = "".join(f", such as {skipped.path}: {skipped.reason}" for skipped in snapshot.skipped[:1])
                raise UserError(f"none of the {len(snapshot.entries)} videos could be read{example}")
            return snapshot.skipped

    @as_user_errors()
    def index(self, *paths: str | Path, watch: bool = False, observer: Observer | None = None) -> list[Skipped]:
        """Remember folders and settings, and index every track. With `watch`, go on for ever."""
        observer = observer or LoggedNotes()
        tracks = list(self._stages.tracks)
        with self._indexing:
            self._folders.remember(paths)
            self._folders.give(paths)
            snapshot = self._scan_for_indexing(self.roots, observer, checks_catalog=True, may_be_empty=watch)
            self._settings_changes.apply(snapshot, tracks, observer.note, is_lasting=True)
            activity = ActivityFile(self.workspace)
            with activity.published(), exporting_picture_model(self._stages):
                progress = Progress(observer, activity)
                if watch:
                    indexer = Indexer(self._snapshots, self._executors, self._folders.roots, progress, tracks, True)
                    Watcher(indexer).run(stop=threading.Event())
                self._run_indexer(snapshot, tracks, progress, is_long_run=True)
            snapshot = self._snapshots.current(self.roots)
            # This spares the first search the packing of a large index, and the splitting of its lines into words.
            if self._snapshots.load(snapshot) and snapshot.videos and snapshot.index.has_lines:
                snapshot.index.load_words()
                finish_exporting_sentence_model(self._stages)
            return snapshot.skipped

    @contextlib.contextmanager
    def follow(self, *paths: str | Path) -> Iterator[None]:
        """Remember the paths and settings, and index in the background meanwhile. Searches see each finished video."""
        with as_user_errors():
            self._folders.give(paths)
        try:
            self._folders.remember(paths)
            self.workspace.make_private()
            snapshot = self._snapshots.current(self.roots)
            self._settings_changes.apply(snapshot, list(self._stages.tracks), LoggedNotes().note, is_lasting=True)
        except OSError as error:  # What is indexed can still be searched.
            log.warning("%s", error)
        background = Background(self._snapshots, self._folders.roots, self._workers)
        with background.running():
            self._background = background
            try:
                yield
            finally:
                self._background = None

    def close(self) -> None:
        """End the worker processes now. Otherwise they end by themselves, half a minute after their last job."""
        self._executors.close()

    # Folders

    @property
    def roots(self) -> list[Path]:
        """The paths that were given to this object or, without any, the remembered ones."""
        with as_user_errors():
            return self._folders.roots()

    @as_user_errors()
    def remember(self, *paths: str | Path) -> None:
        """Make these part of what is searched when no path is given. Nothing is indexed yet."""
        self._folders.remember(paths)
        if self._folders.given is not None:
            self._folders.give(paths)

    @as_user_errors()
    def forget(self, path: str | Path) -> None:
        """Drop a folder or a video from the library. `gc` then frees its rows. The files themselves are left alone."""
        self._folders.forget(self._folders.spelled(path))

    @as_user_errors()
    def status(self, *paths: str | Path, look: bool = True) -> Status:
        """What is indexed, pending, offline or skipped. It indexes nothing; without `look`, it lists no folder."""
        self._folders.give(paths)
        background = self._background
        snapshot = self._snapshots.after_scan(self.roots) if look and not background else self.snapshot()
        indexer = background.activity.state if background else IndexerState()
        if indexer == IndexerState():
            indexer = running_indexer(self.workspace) or indexer
        return Status(
            folders=snapshot.folders(),
            videos=sum(map(len, snapshot.summary.copies)),
            hours=snapshot.summary.hours,
            pending=snapshot.pending,
            offline=snapshot.summary.offline,
            skipped=snapshot.skipped,
            working=indexer.working,
            problem=indexer.problem,
            settings=self._chosen.summary,
        )

    # Videos

    @as_user_errors()
    def snapshot(self) -> Snapshot:
        """The library as a search would see it now. No folder is listed."""
        background = self._background
        return background.snapshot() if background else self._snapshots.current(self.roots)

    @property
    def videos(self) -> list[Path]:
        """The videos that are searched."""
        return sorted(entry.path for copies in self.snapshot().videos for entry in copies)

    @property
    def pending(self) -> dict[str, int]:
        """For each track, how many videos still wait for `index`."""
        return self.snapshot().pending

    @as_user_errors()
    def video(self, video_id: str) -> Path:
        """The file of a hit's `video_id`, wherever it is now."""
        entry = self._locate(video_id)
        if not entry.file.is_unchanged():
            raise UserError(f"{entry.path.name} is offline; connect the drive that holds {entry.path.parent}")
        return entry.path

    def duration(self, video_id: str) -> float:
        """In seconds, as far as it has been indexed."""
        copies = self.snapshot().copies_of(video_id)
        return copies[0].rows.duration_s if copies else 0.0

    @as_user_errors()
    def transcript(self, video: str | Path) -> list[TimedText]:
        """The lines that are searched as its speech: its subtitles, or what was heard."""
        snapshot = self.snapshot()
        number = snapshot.number_at(self._folders.spelled(video))
        if number is None or not self._snapshots.load(snapshot):
            raise UserError(f"{video} is not indexed")
        return snapshot.index[number].lines["speech"].timed_texts()

    # Exporting

    @as_user_errors()
    def export(self, hits: Sequence[Hit], folder: str | Path) -> list[Path]:
        """Cut each hit into an MP4 in `folder`. No existing file is replaced."""
        return export_clips(hits, self.cut, Path(folder).expanduser())

    @as_user_errors()
    def timeline(
        self, hits: Sequence[Hit], file: str | Path, handles_s: float = 0.0, program: str | None = None
    ) -> int:
        """Write the hits as a timeline whose clips point at their masters. Returns how many clips it holds."""
        return export_timeline(hits, self.cut, Path(file).expanduser(), self.workspace, handles_s, program)

    @as_user_errors()
    def cut(self, video_id: str, start_s: float, end_s: float, name: str = "", video: Path | None = None) -> Cut:
        """A span of a video to export. `video` says which of its copies is meant. The file may be offline."""
        entry = self._locate(video_id, video)
        header = self._catalog.header(entry.file.content or "")
        return Cut(entry.path, start_s, end_s, name, from_header(header) if header else None, entry.rows.duration_s)

    # The steps of the above

    def _locate(self, video_id: str, preferred: Path | None = None) -> Entry:
        """One of the video's files that is unchanged, or else offline."""
        for is_last_attempt in (False, True):
            copies = self.snapshot().copies_of(video_id)
            for entry in sorted(copies, key=lambda entry: entry.path != preferred):
                if entry.file.is_unchanged() or (entry.file.presence == Presence.OFFLINE and not entry.path.exists()):
                    return entry
            if copies and not is_last_attempt:
                self._catch_up()
        if self._catalog.was_forgotten(video_id):
            raise UserError("this video is no longer in the library, because its folder was forgotten")
        raise UserError("this video has been deleted, moved or replaced; search again")

    def _scan_for_indexing(
        self, roots: list[Path], observer: Observer, checks_catalog: bool = False, may_be_empty: bool = False
    ) -> Snapshot:
        if not roots:
            raise UserError("no folder is remembered; give a path, or `index` one first")
        snapshot = self._snapshots.after_repair(roots, observer.note, checks_catalog)
        if not may_be_empty and all(entry.file.presence == Presence.MISSING for entry in snapshot.entries):
            raise UserError(f"no videos in {', '.join(map(str, roots))}")
        self._has_scanned = True
        return snapshot

    def _run_indexer(
        self, snapshot: Snapshot, tracks: list[str], progress: Progress, is_long_run: bool = False
    ) -> None:
        if self._snapshots.write_error:
            if any(snapshot.pending[track] for track in tracks):
                raise self._snapshots.write_error
            return
        Indexer(self._snapshots, self._executors, lambda: snapshot.roots, progress, tracks, is_long_run).run(snapshot)

    def _catch_up(self) -> None:
        """A file turned out to have changed, or a stored row to be lost."""
        snapshot = self._snapshots.after_scan(self.roots)
        background = self._background
        if background:
            background.expire()
        elif not running_indexer(self.workspace):
            with self._indexing, contextlib.suppress(OSError):  # Without the new rows, the rest is still searched.
                self._run_indexer(snapshot, [PICTURE], Progress(LoggedNotes()))
