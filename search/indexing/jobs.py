"""The job that indexes one track of one file. It runs in a worker, which is the only process that opens the file.

The job stores its rows itself, through the track's stage. What it learns of the file goes back to `indexer.py`, which
writes it to the catalog.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...base.errors import RowError
from ...media.files import SOUND_SUFFIXES
from ...model.retrieval.matching import PICTURE
from ...storage import leases
from ...storage.keys import HashingReader, digest, state_of, state_of_versions
from ...tasks.engine.demand import Demand, Failure, Hashed, Row
from ...tasks.engine.encoders import picture_encoder
from ...tasks.engine.executors import WAITING, Interrupted, JobLost, OnProgress
from ...tasks.engine.pieces import saved_pieces
from ...tasks.engine.runner import Observer, ensure_one
from ...tasks.engine.shards import Finished, Outcome, change_in, commit
from ...tasks.engine.stage import Result, Stage, file_state, printable
from ...tasks.tracks.choose import choose_subtitles
from ...tasks.video.embed_videos import VideoVectors
from ..catalog.database import Findings
from ..catalog.records import File, Problem, Retry, SubtitleChoice, Video, beginning_id
from ..export import to_header
from ..filters import recording_time
from .stages import Stages

if TYPE_CHECKING:
    from ...media.probe import Description

LARGE_BYTES = 64 * 2**20
"""A smaller file is hashed first, and then decoded from the system's cache."""
HASHED_BETWEEN_REPORTS = 256 * 2**20
SUPPORTING = ""
"""The kind of a claim on a row that is no track's own, such as sentence vectors or a failure."""


@dataclass
class Report:
    """What comes back from a job."""

    findings: Findings
    has_computed: bool = False
    """Whether the track's row had to be computed."""
    was_interrupted: bool = False


@dataclass
class IndexJob:
    """It reports its progress as the share of the track's row that is done, or as None while it does other things."""

    stages: Stages
    track: str
    file: File
    video: Video | None
    """None if the file has to be opened and hashed to find its content."""
    may_be_a_copy: bool = True
    unembedded: Sequence[str] = ()
    """Lines of this file that are stored, but lack their vectors."""
    is_header_outdated: bool = False

    def run(self, on_progress: OnProgress) -> Report:
        workspace = self.stages.workspace
        indexing = _Indexing(self, on_progress)
        # Two indexers take turns on a file, and the second finds its rows stored. The lease also keeps `gc` out.
        purpose = f"index {digest(self.file.location.hex(), self.track)}"
        with leases.hold(workspace, purpose, lambda _: on_progress(WAITING)):
            indexing.run()
            workspace.hashes.save()
        return indexing.report


class _Indexing(Observer):
    """One run of a job. It observes the track's stage, to pass its progress on."""

    def __init__(self, job: IndexJob, on_progress: OnProgress) -> None:
        self.job = job
        self.stages = job.stages
        self.path = job.file.path
        self.on_progress = on_progress
        self.findings = Findings()
        self.report = Report(self.findings)

    def run(self) -> None:
        """Only a `RowError` says something about the file. Any other error is ours or the workspace's, and escapes."""
        try:
            self.on_progress(None)
            if self.job.track == PICTURE:
                self._index_picture()
            else:
                self._index_lines()
        except RowError as error:
            if error.reason == "timed out":  # The decoder's thread is still stuck, so this worker has to go.
                raise JobLost(f"got {error}") from error
            self._note_failure(error)
        except FileNotFoundError:
            if file_state(self.path) is not None:
                raise
            self._note_failure(RowError("unreadable", "the file is gone, or cannot be reached", permanent=False))
        except Interrupted:
            self.report.was_interrupted = True
            if self.job.track == PICTURE and not self.job.file.is_hashed:
                self._store_beginning()

    def start(self, stage: str, rows: int) -> None:
        self.report.has_computed = True
        self.on_progress(0.0)

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        if done < 1:
            self.on_progress(done)

    def _index_picture(self) -> None:
        """The picture, the subtitles, and the vectors of lines that are stored already."""
        if self.job.video and self.job.video.has_picture:
            video = self.job.video
            hashed = self._as_catalogued(video)
            if self.job.is_header_outdated:
                self._read_header_again(video)
        else:
            video, hashed = self._identify()
        stage = self.stages.picture
        key = self.stages.row_key(PICTURE, video)
        self._ensure(stage, lambda demand: demand.add_row(Row(key, printable(self.path), self.path, hashed)), PICTURE)

        duration_s = stage.cells([key], "duration_s")[key]
        choice = choose_subtitles(self.path, duration_s, self.stages.settings, self.stages.workspace)
        self.findings.claims |= dict.fromkeys(choice.used, SUPPORTING)
        ignored = [(str(path), printable(cause)) for path, cause in choice.ignored]
        variant = self.stages.subtitles_variant
        self.findings.subtitles = SubtitleChoice(variant, self.job.file.sidecars, choice.key, ignored)
        for lines_key in filter(None, [choice.key, *self.job.unembedded, *self._claim_stored_lines(video)]):
            self._embed_lines(lines_key)

    def _claim_stored_lines(self, video: Video) -> Iterator[str]:
        """A data set, or a catalog that was lost, may have left the video's other tracks. Yields those with lines."""
        for name, track in self.stages.tracks.items():
            if track.has_lines:
                key = self.stages.row_key(name, video)
                line_counts = self.stages.of_track[name].cells([key], "lines")
                if key in line_counts:
                    self.findings.claims[key] = name
                if line_counts.get(key):
                    yield key

    def _index_lines(self) -> None:
        assert self.job.video
        stage = self.stages.of_track[self.job.track]
        hashed = self._as_catalogued(self.job.video)
        key = self._ensure(stage, lambda demand: stage.ask_for_content(demand, hashed), self.job.track)
        if stage.cells([key], "lines")[key]:
            self._embed_lines(key)

    def _identify(self) -> tuple[Video, Hashed]:
        """Read the file's header and hash it. What is no video, or too large, is refused before any hashing."""
        with _reading():
            state = state_of(self.path)
        description, picture_problem = _describe(self.path)
        hashes = self.stages.workspace.hashes
        content, picture = hashes.remembered(self.path), None
        started = time.perf_counter()
        if content is None:
            # A large file that cannot be a copy is hashed while it is decoded, so that it is read once.
            is_new = self.job.file.size > LARGE_BYTES and not self.job.may_be_a_copy
            can_decode = description.has_picture and self.stages.settings.video.decoder == "pyav"
            content, picture = self._hash(decode_too=is_new and can_decode)
        hashed = Hashed(self.path, state, content)
        change = change_in(hashed)
        if change:
            raise change
        hashes.note(self.path, state, content)

        video = self._note_header(content, description)
        if not description.has_picture:
            picture = self._blank_picture(video, picture_problem)
        if picture is not None:
            self._store_picture(self.stages.row_key(PICTURE, video), picture, time.perf_counter() - started)
        return video, hashed

    def _read_header_again(self, video: Video) -> None:
        from ...media.probe import describe

        description = describe(self.path)
        change = change_in(self._as_catalogued(video))
        if change:
            raise change
        self._note_header(video.content, description)

    def _note_header(self, content: str, description: "Description") -> Video:
        recorded = recording_time(description.recorded) if description.recorded else None
        video = Video(content, description.duration_s, recorded, description.has_picture, description.has_sound)
        self.findings.video = video
        self.findings.header = to_header(description)
        return video

    def _hash(self, decode_too: bool) -> tuple[str, Result[VideoVectors] | None]:
        stage, picture = self.stages.picture, None
        with _reading():
            reader = HashingReader(self.path)
        with reader:
            if decode_too:
                self.start(stage.name, 1)
                stage.on_share = lambda share: self.advance(stage.name, share)
                try:
                    (picture,) = stage.compute([Row("", "", reader)])
                finally:
                    stage.on_share = None
            with _reading():
                while reader.hash_more(HASHED_BETWEEN_REPORTS):
                    if picture is None:  # Otherwise the work is done, and must not be interrupted.
                        self.on_progress(None)
                return reader.finish(), picture

    def _blank_picture(self, video: Video, problem: str | None) -> VideoVectors:
        """Every video of an index has a picture. No search finds a blank one."""
        vectors = np.zeros((1, picture_encoder(self.stages.settings, self.stages.workspace).width))
        return VideoVectors(vectors, 1, video.duration_s, video.duration_s, [0.0], [], [True], problem)

    def _store_picture(self, key: str, picture: Result[VideoVectors], seconds: float | None = None) -> None:
        """Store a row that was made before its key was known."""
        stage = self.stages.picture
        if key not in stage.table.keys():  # noqa: SIM118
            commit(stage, [Finished(Row(key, printable(self.path), None), picture, seconds)], Outcome(1))
            stage.table.merge_small()
        if isinstance(picture, RowError):
            self.findings.claims[stage.failure_key(key)] = SUPPORTING
            raise picture
        self.findings.claims[key] = PICTURE

    def _store_beginning(self) -> None:
        """Make the part of an interrupted video that is done searchable, as a video of its own."""
        if not self.job.file.is_unchanged():
            return
        pieces = saved_pieces(self.stages.picture, self.path)
        if not pieces:
            return
        picture = self.stages.picture.assemble(pieces)
        video = Video(beginning_id(self.job.file, len(pieces)), picture.duration_s, None, True, True)
        self._store_picture(self.stages.row_key(PICTURE, video), picture)
        self.findings.video = video
        self.findings.is_hashed = False

    def _embed_lines(self, lines_key: str) -> None:
        stage, for_network = self.stages.sentences, self.stages.settings.is_trained
        self._ensure(stage, lambda demand: stage.ask_for_lines(demand, lines_key, for_network), SUPPORTING)

    def _ensure(self, stage: Stage, ask: Callable[[Demand], str], kind: str) -> str:
        """The key that `ask` adds to a demand, once its row is stored. The row is claimed, or else its failure."""
        key = ensure_one(stage, ask, self if kind == self.job.track else None)
        if isinstance(key, Failure):
            self.findings.claims[stage.failure_key(key.row_key)] = SUPPORTING
            raise RowError(key.reason, key.message, permanent=key.permanent)
        self.findings.claims[key] = kind
        return key

    def _as_catalogued(self, video: Video) -> Hashed:
        """A row is only stored if the file is still in this state, or has the same hash."""
        return Hashed(self.path, state_of_versions([self.job.file.version]), video.content)

    def _note_failure(self, error: RowError) -> None:
        retry = Retry.NEVER if error.permanent else Retry.NEXT_COMMAND
        self.findings.problem = Problem(self.stages.of_track[self.job.track].variant, printable(error), retry)


def _describe(path: Path) -> tuple["Description", str | None]:
    """With the cause, if only the sound of a video is left to search."""
    from ...media.probe import describe, describe_sound

    try:
        return describe(path), None
    except RowError as error:
        if error.reason != "undecodable":
            raise
        with contextlib.suppress(RowError):
            is_sound_file = path.suffix.lower() in SOUND_SUFFIXES
            return describe_sound(path), None if is_sound_file else f"{error}, so only its sound is searched"
        raise


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """An error in reading the video is the file's, and may pass."""
    try:
        yield
    except OSError as error:
        raise RowError("unreadable", error.strerror or repr(error), permanent=False) from error
