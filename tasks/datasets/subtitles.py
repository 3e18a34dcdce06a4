"""Gives a data set's videos their subtitles, which `media/subtitle_choice.py` chooses as it does for a library.

Choosing opens every video and subtitle file, so each choice is cached until one of its files changes.
"""

import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...base.errors import RowError, UserError
from ...media.features import FeatureSource
from ...media.files import frame_files, walk
from ...media.subtitle_choice import RankedFile, SubtitleChooser, files_beside
from ...media.subtitle_files import (
    SUBTITLE_SUFFIXES,
    WANTED_LANGUAGE,
    SubtitleFiles,
    language_code,
    may_count_frames,
    subtitles_beside,
)
from ...media.subtitles import Line, read_subtitles, read_tvqa
from ...storage.files import write_atomically
from ...storage.keys import digest
from ...storage.workspace import MARKER, Workspace
from ..engine.dataset import Extracted, Video
from ..engine.settings import DatasetSettings
from ..engine.stage import file_state, printable
from .names import NameIndex

CHOICE_VERSION = 1
"""Raise it when the same files give another choice."""

Cues = list[tuple[str, float, float]]


class Choice(NamedTuple):
    file: str | None = None
    """A file that serves as it is. `read-subtitles` reads it, and records a malformed one as a failure."""
    cues: Cues | None = None
    """Of a track, or of a file whose times depend on the video."""


class SubtitleChoices:
    def __init__(self, dataset: DatasetSettings, workspace: Workspace | None) -> None:
        """Nothing is cached in a workspace that has not been created."""
        self.ignored: list[str] = []
        """Each file that is left out, with the cause."""
        self._dataset = dataset
        self._language = dataset.subtitle_language
        self._cache_file = None
        if workspace and workspace.exists(MARKER):
            self._cache_file = workspace.cache / "indexes" / f"subtitles-{digest(dataset.name)}.json"
        self._cached: dict[str, list] = {}

    def with_subtitles(self, videos: list[Video], durations_s: Mapping[Video, float | None]) -> dict[Video, Video]:
        """`durations_s` are the annotated ones, which serve where there is no video file to ask."""
        if not self._dataset.use_subtitles:
            return {video: video for video in videos}
        if language_code(self._language) is None:
            raise UserError(f"dataset.subtitle_language: `{self._language}` is not a language such as `en`")
        configured = _configured(videos, self._dataset.subtitles, self._language) if self._dataset.subtitles else {}
        paths = {video: video.source for video in videos if isinstance(video.source, Path)}
        beside = subtitles_beside((path for video, path in paths.items() if video not in configured), self._language)

        subtitled = {}
        with self._caching():
            for video in videos:
                subtitles, path = configured.get(video), paths.get(video)
                if isinstance(subtitles, Path):
                    subtitles = self._choose(video, (subtitles, WANTED_LANGUAGE), durations_s.get(video))
                elif path and not subtitles:
                    subtitles = self._choose(video, beside.get(path), durations_s.get(video))
                if not subtitles and self._dataset.extract_subtitles and path and path.is_file():
                    subtitles = Extracted(path)
                subtitled[video] = Video(video.id, video.source, subtitles)
        return subtitled

    def _choose(self, video: Video, best: RankedFile | None, duration_s: float | None) -> Path | Cues | None:
        """`best` is the subtitle file that is tried first."""
        path = video.source if isinstance(video.source, Path) else None
        video_file = path if path and path.is_file() else None
        if not video_file and not best:
            return None
        duration_s = duration_s or self._covered_seconds(video)
        files = [file for file in (video_file, best[0] if best else None) if file]
        states = [(printable(file), file_state(file)) for file in files]
        key = digest(CHOICE_VERSION, self._language, states, best[1] if best else None, duration_s)
        if key in self._cached:
            choice = Choice(*self._cached[key])
        else:
            chooser = _DirectChooser(video_file, self._language)
            choice = chooser.choice(self._files(path, best), duration_s)
            self.ignored += [f"{printable(file)} ({cause})" for file, cause in chooser.ignored]
            if chooser.is_lasting:
                self._cached[key] = list(choice)
        return Path(choice.file) if choice.file else choice.cues

    def _covered_seconds(self, video: Video) -> float | None:
        """The time that its features or its folder of frames cover. A video file has a header to ask."""
        with contextlib.suppress(UserError, OSError):  # `embed-videos` reports what cannot be read.
            if isinstance(video.source, FeatureSource):
                return video.source.rows() * self._dataset.clip_seconds
            if video.source and video.source.is_dir():
                return len(frame_files(video.source)) / self._dataset.frame_rate
        return None

    def _files(self, path: Path | None, best: RankedFile | None) -> Iterator[RankedFile]:
        if best:
            yield best
        if best and path:
            yield from files_beside(path, self._language, without=[best[0]])

    @contextlib.contextmanager
    def _caching(self) -> Iterator[None]:
        if self._cache_file:
            with contextlib.suppress(OSError, ValueError):  # It is missing or damaged.
                self._cached = json.loads(self._cache_file.read_bytes())
        count = len(self._cached)
        yield
        if self._cache_file and len(self._cached) > count:
            with contextlib.suppress(OSError):
                write_atomically(self._cache_file, json.dumps(self._cached).encode())


class _DirectChooser(SubtitleChooser):
    """It stores no row, since `plan` reads a data set too."""

    def __init__(self, video: Path | None, language: str) -> None:
        super().__init__(video)
        self._language = language
        self._files_read: list[Path] = []
        self.is_lasting = True
        """Whether the choice holds for as long as the video and the first file stay the same."""

    def choice(self, files: Iterator[RankedFile], duration_s: float | None) -> Choice:
        """`duration_s` serves if the video has no header."""
        first = list(itertools.islice(files, 1))
        if first and self.header:
            duration_s = self.header.duration_s
        elif not duration_s:
            duration_s = math.inf
        try:
            chosen = self.choose(itertools.chain(first, files), duration_s)
        except UserError:
            self.is_lasting = False
            return Choice(file=str(self._files_read[-1]))
        if self.ignored or len(self._files_read) > 1 or (first and not chosen):
            self.is_lasting = False
        if chosen is None:
            return Choice()
        if chosen.source == self.video or chosen.is_moved or (self.video and may_count_frames(chosen.source)):
            return Choice(cues=[(text, start_s, end_s) for text, start_s, end_s in chosen.lines])
        return Choice(file=str(chosen.source))

    def read_file(self, file: Path, frame_rate: float | None) -> list[Line]:
        self._files_read.append(file)
        return read_subtitles(file, frame_rate)

    def read_track(self, video: Path, rank_to_beat: int) -> list[Line]:
        from ...media.text_tracks import read_text_track

        try:
            return read_text_track(video, self._language, rank_to_beat)
        except RowError as error:  # The video is at fault, which `embed-videos` reports.
            self.is_lasting = error.permanent
            return []
        except UserError as error:
            raise RowError("malformed subtitles", str(error)) from error


def _configured(videos: list[Video], root: Path, language: str) -> dict[Video, Path | Cues]:
    """From `dataset.subtitles`: TVQA's one file for all videos, a subtitle file, or a folder of them."""
    subtitles: dict[Video, Path | Cues] = {}
    if root.is_file() and root.suffix.lower() not in SUBTITLE_SUFFIXES:
        lines_by_name = read_tvqa(root)
        index = NameIndex(lines_by_name)
        for video in videos:
            name = index.find(video.id)
            if name and lines_by_name[name]:
                subtitles[video] = lines_by_name[name]
    else:
        files = SubtitleFiles(walk(root, SUBTITLE_SUFFIXES) if root.is_dir() else [root])
        index = NameIndex(files.names())
        for video in videos:
            name = index.find(video.id)
            choices = files.choose(name, language) if name else None
            if choices:
                subtitles[video] = choices[0]
    if videos and not subtitles:
        raise UserError(f"dataset.subtitles: {root} has none for the annotated videos, such as {videos[0].id}")
    return subtitles
