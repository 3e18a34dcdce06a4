"""Takes one of a library's files through the stages of one track, and notes the result in the catalog."""

import errno
import functools
import json
import os
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..base.errors import RowError, UserError
from ..storage.catalog import Catalog, File, Record
from ..storage.keys import HashingReader, digest, state_of
from ..storage.workspace import WorkspaceError
from ..tasks.engine.demand import Demand, Hashed, Ledger, Row
from ..tasks.engine.encoders import picture_encoder
from ..tasks.engine.pieces import saved_pieces
from ..tasks.engine.runner import Observer, ensure
from ..tasks.engine.settings import Settings
from ..tasks.engine.stage import Result, Stage, printable
from ..tasks.retrieval.keys import VideoKeys
from ..tasks.text.embed_text import EmbedText
from ..tasks.tracks.choose import choose_subtitles
from ..tasks.tracks.read_screen import ReadScreen
from ..tasks.tracks.transcribe import Transcribe
from ..tasks.video.embed_videos import EmbedVideos, VideoVectors
from .exporting import to_header
from .filters import recording_time
from .snapshot import SUBTITLES, joined, keys_of

if TYPE_CHECKING:
    from ..media.probe import Description

LARGE_BYTES = 64 * 2**20
"""A smaller file is hashed first, and then decoded from the system's cache."""
ABSENT, EARLIER = "absent", "another model"
"""In place of what made a track: the video has none, or it was not the model of these settings."""


class Pictures(EmbedVideos):
    """It also stores a row that was made before its key was known."""

    def compute(self, rows: list[Row[Any]]) -> Iterable[Result[VideoVectors]]:
        for row in rows:
            yield from [row.input] if isinstance(row.input, VideoVectors | RowError) else super().compute([row])


class Tracks:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings, self.catalog, self.workspace = settings, catalog, catalog.workspace
        self.pictures, self.sentences = Pictures(settings, self.workspace), EmbedText(settings, self.workspace)
        self.lines: dict[str, Stage] = {
            "speech": Transcribe(settings, self.workspace),
            "text": ReadScreen(settings, self.workspace),
        }

    @functools.cached_property
    def setup(self) -> str:
        """Names all that decides a video's record, but for the models that hear and read it."""
        sentences = self.sentences.model_identity(self.settings.encoder.sentence_model)
        language = self.settings.dataset.subtitle_language
        return digest(self.pictures.variant, sentences, language, self.settings.is_trained)[:12]

    def is_due(self, track: str, file: File, record: Record | None) -> bool:
        if track == "picture":
            return record is None or record.subtitles != file.subtitles
        if record is None or not record.keys or record.subtitles is None:
            return False
        made_by = record.heard if track == "speech" else record.read
        return made_by not in (SUBTITLES, ABSENT, self.lines[track].variant)

    def make(self, track: str, file: File, record: Record | None, observer: Observer) -> Record:
        """The file's new record. A failure becomes one of its problems."""
        claims: dict[str, str] = {}
        header = ""
        try:
            if track == "picture" or record is None:
                about, damage = _describe(file.place)  # It refuses what is no video, or too large, before any hashing.
                record, header = self._see(file, about, damage, claims, observer), "" if damage else to_header(about)
            else:
                stage = self.lines[track]
                key = _row(stage, lambda demand: stage.ask_for_file(demand, file.place), observer)
                record = _done(self._using(track, key, file.place, record, claims), track, stage.variant)
        except (UserError, WorkspaceError):
            raise
        except Exception as unknown:  # No single file may end a folder's index, whatever a decoder makes of it.
            if isinstance(unknown, OSError) and unknown.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            error = unknown if isinstance(unknown, RowError) else RowError("error", repr(unknown), permanent=False)
            if track == "picture" or record is None:
                record = Record(file.stand_in, file.subtitles if error.permanent else None, "")
            elif error.permanent:
                record = _done(record, track, self.lines[track].variant)
            record = _with_problem(record, track, file.place, str(error))
        finally:
            self.workspace.hashes.save()
        self.catalog.store(self.setup, file, record, claims, header)
        return record

    def show_beginning(self, file: File) -> Record | None:
        """Make the part of an interrupted video that is done searchable."""
        if not (pieces := saved_pieces(self.pictures, file.place)):
            return None
        row, content = self.pictures.assemble(pieces), file.stand_in
        key = _row(self.pictures, lambda demand: demand.add("", [content, len(pieces)], row), Observer())
        record = Record(content, None, joined(VideoKeys(key)), duration_s=row.duration_s, recorded=file.mtime_ns / 1e9)
        self.catalog.store(self.setup, file, record, {key: "picture"})
        return record

    def _see(
        self, file: File, about: "Description", no_picture: str | None, claims: dict[str, str], observer: Observer
    ) -> Record:
        """The picture and the subtitles, and whatever is stored of the other tracks."""
        path, stage = file.place, self.pictures
        if no_picture:
            blank = np.zeros((1, picture_encoder(self.settings, self.workspace).width))
            row = VideoVectors(blank, 1, about.duration_s, about.duration_s, [0.0], [], [True], no_picture)
            features = _row(stage, lambda demand: stage.ask_for_file(demand, path, "sound only", row), observer)
        else:
            features = _row(stage, lambda demand: self._ask_for_picture(demand, file, observer), observer)
        duration_s, damage = (stage.cells([features], name)[features] for name in ("duration_s", "damage"))
        choice = choose_subtitles({path: duration_s}, self.settings, self.workspace, Observer())[path]
        claims |= dict.fromkeys([features, *choice.used], "picture")
        record = Record(
            content=self.workspace.hashes.last_seen(path) or file.stand_in,
            subtitles=file.subtitles,
            keys=joined(VideoKeys(features, choice.key, choice.key and self._embedded(choice.key, claims))),
            heard=SUBTITLES if choice.key else None if about.has_sound else ABSENT,
            read=ABSENT if no_picture else None,
            duration_s=duration_s,
            recorded=recording_time(about.recorded) if about.recorded else file.mtime_ns / 1e9,
        )
        record = _with_problem(record, "picture", path, damage)
        for number, ignored in enumerate(choice.ignored):
            record = _with_problem(record, f"subtitles {number}", *ignored)
        for track in self.lines:
            record = self._with_stored(track, path, record, claims) if self.is_due(track, file, record) else record
        return record

    def _with_stored(self, track: str, path: Path, record: Record, claims: dict[str, str]) -> Record:
        """Another model's lines serve until `index` makes this one's."""
        stage = self.lines[track]
        own, stored = stage.ask_for_file(Demand(stage, Ledger()), path), stage.table.keys()
        earlier = (key for key, kind in self.catalog.claims_of(record.content).items() if kind == track)
        if (key := next((key for key in (own, *earlier) if key in stored), None)) is None:
            return record
        return _done(self._using(track, key, path, record, claims), track, stage.variant if key == own else EARLIER)

    def _ask_for_picture(self, demand: Demand, file: File, observer: Observer) -> str:
        """A large file that cannot be a copy is hashed while it is decoded, so that it is read once."""
        path, stage, hashes = file.place, self.pictures, self.workspace.hashes
        is_new = file.size > LARGE_BYTES and not hashes.remembered(path) and not self.catalog.has_size(file.size)
        if not is_new or self.settings.video.decoder != "pyav":
            return stage.ask_for_file(demand, path)
        observer.start(stage.name, 1)
        state, stage.on_share = state_of(path), lambda share, *_: observer.advance(stage.name, share)
        with HashingReader(path) as reader:
            (result,) = stage.compute([Row("", "", reader)])
            hashes.note(path, state, content := reader.finish())
        return demand.add(printable(path), [content, None], result, Hashed(path, state, content))

    def _using(self, track: str, key: str, path: Path, record: Record, claims: dict[str, str]) -> Record:
        """`record` with the stored lines of `key` as its `track`."""
        claims[key] = track
        count, damage = (self.lines[track].table.read([key], name)[key] for name in ("lines", "damage"))
        pair = (key, self._embedded(key, claims)) if count else (None, None)
        fields = ("subtitles", "text") if track == "speech" else ("screen", "screen_text")
        keys = keys_of(record)._replace(**dict(zip(fields, pair, strict=True)))
        return _with_problem(record._replace(keys=joined(keys)), track, path, damage)

    def _embedded(self, lines: str, claims: dict[str, str]) -> str:
        key = _row(
            self.sentences,
            lambda demand: self.sentences.ask_for_lines(demand, lines, self.settings.is_trained),
            Observer(),
        )
        claims[key] = "vectors"
        return key


def _describe(path: Path) -> tuple["Description", str | None]:
    """With the cause, if only its sound is left to search."""
    from ..media.containers import open_video, promised_seconds
    from ..media.probe import Description, describe
    from ..media.sound import Sound

    try:
        return describe(path), None
    except RowError as error:
        if error.reason != "undecodable":
            raise
        with open_video(path) as container:
            if not (duration_s := promised_seconds(container)) or not Sound(path).tracks:
                raise
        return Description(duration_s, Fraction(25), None, None, 0, 0, True), f"{error}, so only its sound is searched"


def _row(stage: Stage, ask: Callable[[Demand], str], observer: Observer) -> str:
    """The key that `ask` adds to a demand, once its row is stored."""
    keys, failures = ensure(stage, {0: None}, lambda demand, _: ask(demand), observer)
    if failure := failures.get(0):
        raise RowError(failure.reason, failure.message, permanent=failure.permanent)
    return keys[0]


def _done(record: Record, track: str, by: str) -> Record:
    return record._replace(heard=by) if track == "speech" else record._replace(read=by)


def _with_problem(record: Record, track: str, path: Path, cause: str | None) -> Record:
    problems = json.loads(record.problems or "{}") | {track: cause and [os.fspath(path), cause]}
    problems = {name: problem for name, problem in problems.items() if problem}
    return record._replace(problems=json.dumps(problems) if problems else "")
