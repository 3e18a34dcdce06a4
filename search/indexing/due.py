"""Works out what each file has and what it lacks. A track is done if the row under its key is stored.

The keys come from `stages.py`, and the tracks from `tasks/tracks/table.py`. `snapshots.py` calls this for every file.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...media.dates import date_in_name
from ...model.retrieval.matching import PICTURE
from ...storage.tables import open_table
from ...tasks.engine.shards import FAILURES
from ...tasks.tracks.lines import LinesStage
from ...tasks.tracks.table import Track
from ..catalog.database import Catalog
from ..catalog.records import File, Retry, SubtitleChoice, Video
from ..filters import recording_time
from .stages import Stages


class Rows(NamedTuple):
    """The stored rows of one file under one library's settings, and the tracks that are due."""

    picture: str | None
    """The key of its picture vectors. Without them, the file cannot be searched."""
    lines: dict[str, tuple[str, str]]
    """For each track that has lines: their key, and that of their vectors."""
    has_subtitles: bool
    is_header_outdated: bool
    unembedded: list[str]
    """The keys of its lines that lack their vectors."""
    duration_s: float
    recorded: float
    is_live_photo: bool
    due: dict[str, int]
    """The tracks that lack a row, each with its `Retry`. The picture's job also does the header and subtitles."""
    problems: list[tuple[str | None, str]]
    """Why something could not be read: a subtitle file's path, or None for the video itself, and the cause."""


class StoredRows:
    """What the catalog and the tables hold about some files. It is read in bulk, because an archive has many."""

    def __init__(self, stages: Stages, catalog: Catalog, files: Iterable[File]) -> None:
        self._stages = stages
        self._videos = catalog.videos()
        self._outdated_headers = catalog.outdated_headers()
        self._live_photos = catalog.live_photos()
        self._choices = catalog.subtitle_choices()
        self._problems = catalog.problems()
        self._line_tracks = [track for track in stages.tracks.values() if track.has_lines]
        self._earlier: dict[tuple[str, str], list[str]] = defaultdict(list)
        for track in self._line_tracks:
            for content, key in catalog.claims(track.name):
                self._earlier[content, track.name].append(key)

        open_table(stages.workspace, FAILURES).keys()  # A failure can decide a transcript's key.
        contents = {file.content for file in files}
        videos = [video for video in self._videos.values() if video.content in contents]
        self._keys = {name: {video.content: stages.row_key(name, video) for video in videos} for name in stages.tracks}
        self._pictures = self._read(stages.picture.name, self._keys[PICTURE].values(), ["duration_s", "damage"])
        every_key = open_table(stages.workspace, LinesStage.name).keys()
        self._lines = self._read(LinesStage.name, every_key, ["lines", "damage"])
        self._vectors = stages.sentences.table.keys()

    def of(self, file: File) -> Rows:
        video = self._videos.get(file.content or "")
        picture_key = self._keys[PICTURE][video.content] if video else ""
        if video is None or picture_key not in self._pictures:
            return self._without_picture(file, video)

        duration_s, damage = self._pictures[picture_key]
        problems: list[tuple[str | None, str]] = [(None, damage)] if damage else []
        choice, is_choice_current = self._subtitle_choice(file)
        subtitles_key = choice.key if choice and choice.key in self._lines else None
        if choice:
            problems += choice.ignored

        lines, unembedded, lacking = {}, [], []
        for track in self._line_tracks:
            if track.takes_subtitles and subtitles_key:
                key = subtitles_key
            elif _applies(track, video):
                key = self._keys[track.name][video.content]
                if key not in self._lines:
                    lacking.append(track.name)
                    key = self._earlier_lines(track, video)
            else:
                continue
            count, damage = self._lines.get(key or "", (0, None))
            if damage:
                problems.append((None, damage))
            if key and count:
                vectors_key = self._stages.vectors_key(key)
                if vectors_key in self._vectors:
                    lines[track.name] = (key, vectors_key)
                else:
                    unembedded.append(key)
        is_header_outdated = video.content in self._outdated_headers
        if not file.is_hashed or is_header_outdated or not is_choice_current or unembedded:
            lacking.insert(0, PICTURE)

        due, failures = self._sort_out_failures(file, lacking)
        return Rows(
            picture=picture_key,
            lines=lines,
            has_subtitles=bool(subtitles_key),
            is_header_outdated=is_header_outdated,
            unembedded=unembedded,
            duration_s=duration_s,
            recorded=_recorded(file, video),
            is_live_photo=video.content in self._live_photos,
            due=due,
            problems=problems + failures,
        )

    def _without_picture(self, file: File, video: Video | None) -> Rows:
        due, failures = self._sort_out_failures(file, [PICTURE])
        if not failures:
            for track in self._line_tracks:
                if video is None or self._may_need(track, file, video):
                    due[track.name] = Retry.UNTRIED
        return Rows(
            picture=None,
            lines={},
            has_subtitles=False,
            is_header_outdated=False,
            unembedded=[],
            duration_s=video.duration_s if video else 0.0,
            recorded=file.mtime_ns / 1e9,
            is_live_photo=False,
            due=due,
            problems=failures,
        )

    def _may_need(self, track: Track, file: File, video: Video) -> bool:
        choice, _ = self._subtitle_choice(file)
        if track.takes_subtitles and choice and choice.key:
            return False
        return _applies(track, video) and self._keys[track.name][video.content] not in self._lines

    def _sort_out_failures(self, file: File, lacking: list[str]) -> tuple[dict[str, int], list[tuple[str | None, str]]]:
        """Of the tracks that lack a row: those that may be tried, and why any has failed under these settings."""
        due, failures = {}, []
        for track in lacking:
            problem = self._problems.get((file.location, track))
            if problem and problem.variant in (self._stages.of_track[track].variant, self._stages.imported_variant):
                failures.append((None, problem.message))
                if problem.retry != Retry.NEVER:
                    due[track] = problem.retry
            else:
                due[track] = Retry.UNTRIED
        return due, failures

    def _subtitle_choice(self, file: File) -> tuple[SubtitleChoice | None, bool]:
        """With whether it is current. One that is not still serves until the subtitles have been read again."""
        choices = self._choices.get(file.location, {})
        choice = choices.get(self._stages.subtitles_variant) or choices.get(self._stages.imported_variant)
        if choice is None:
            return next(iter(choices.values()), None), False
        return choice, choice.sidecars == file.sidecars and (choice.key is None or choice.key in self._lines)

    def _earlier_lines(self, track: Track, video: Video) -> str | None:
        """Another model's lines serve until this one's are made."""
        return next((key for key in self._earlier.get((video.content, track.name), ()) if key in self._lines), None)

    def _read(self, table: str, keys: Iterable[str], columns: list[str]) -> Mapping[str, Any]:
        cells = {}
        for part in open_table(self._stages.workspace, table).scan(keys, columns):
            rows = zip(*(part[name].to_pylist() for name in columns), strict=True)
            cells.update(zip(part["key"].to_pylist(), rows, strict=True))
        return cells


def _recorded(file: File, video: Video) -> float:
    """The date in the header, or else in the name, or else the modification time."""
    if video.recorded is not None:
        return video.recorded
    named = date_in_name(os.fsdecode(os.path.basename(file.location)))
    return recording_time(named) if named else file.mtime_ns / 1e9


def _applies(track: Track, video: Video) -> bool:
    return video.has_sound if track.reads == "sound" else video.has_picture
