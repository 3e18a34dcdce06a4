"""Chooses a video's subtitle file by its name and language."""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from .files import VIDEO_SUFFIXES
from .names import composed, folded

READ_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".sub")
SUBTITLE_SUFFIXES = (*READ_SUFFIXES, ".sbv", ".ttml", ".smi")
"""In order of preference. A file that cannot be read is still chosen, so that it is named instead of passed over."""
SUBTITLE_FOLDERS = {"subs", "subtitles"}

WANTED_LANGUAGE, UNNAMED_LANGUAGE, ENGLISH, OTHER_LANGUAGE, FORCED, NO_SUBTITLES = range(6)
"""The values of `language_rank`, best first. Forced subtitles hold only a few lines."""

ENDS_IN_TAG = re.compile(r"(.+?)[._ -]+[\[(]?([A-Za-z]+)[\])]?")
MOST_TAGS = 3
KIND_TAGS = ("forced", "sdh", "cc")


class _Candidate(NamedTuple):
    """One way to read a file's name: `film.en.srt` belongs to `film` with the tag `en`, or to `film.en` with none."""

    file: Path
    video_name: str
    tags: list[str]


class SubtitleFiles:
    """Chooses among `film.srt`, `Film.en.srt`, `film-es.vtt`, `film (English).srt` and the like."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_video: dict[str, list[_Candidate]] = defaultdict(list)
        for file in files:
            for candidate in _candidates(file):
                self._by_video[candidate.video_name.casefold()].append(candidate)

    def names(self) -> list[str]:
        """Of the videos that the files may belong to."""
        names = (candidate.video_name for candidates in self._by_video.values() for candidate in candidates)
        return list(dict.fromkeys(names))

    def choose(self, stem: str, language: str, other_videos: Container[str] = ()) -> tuple[Path, int] | None:
        """The best file for the video `stem`, and its `language_rank`. A file named after another video is not."""
        stem = composed(stem)

        def belongs_to_another(candidate: _Candidate) -> bool:
            by_name = candidate.video_name != stem and candidate.video_name in other_videos
            by_name_with_tags = bool(candidate.tags) and composed(candidate.file.stem) in other_videos
            return by_name or by_name_with_tags

        def rank(candidate: _Candidate) -> int:
            language_tag = next((tag for tag in candidate.tags if language_code(tag)), None)
            return language_rank(language_tag, language, "forced" in candidate.tags)

        def order(candidate: _Candidate) -> tuple:
            suffix = candidate.file.suffix.lower()
            is_bitmap = suffix == ".sub" and candidate.file.with_suffix(".idx").exists()  # A DVD's, not MicroDVD.
            return (
                suffix not in READ_SUFFIXES or is_bitmap,
                rank(candidate),
                candidate.video_name != stem,
                len(candidate.tags),
                SUBTITLE_SUFFIXES.index(suffix),
                candidate.file,
            )

        candidates = itertools.filterfalse(belongs_to_another, self._by_video.get(stem.casefold(), ()))
        best = min(candidates, key=order, default=None)
        return (best.file, rank(best)) if best else None


def _candidates(file: Path) -> Iterator[_Candidate]:
    name = composed(file.stem)
    tags = []
    yield _Candidate(file, name, tags)
    for _ in range(MOST_TAGS):
        match = ENDS_IN_TAG.fullmatch(name)
        if not match:
            return
        name, tag = match[1], match[2].lower()
        tags = [tag, *tags]
        if language_code(tag) or tag in KIND_TAGS:
            yield _Candidate(file, name, tags)


def may_count_frames(file: Path) -> bool:
    """MicroDVD does, but other formats have the same suffix."""
    return file.suffix.lower() == ".sub"


def language_rank(tag: str | None, wanted: str, forced: bool) -> int:
    """How well subtitles with this language tag serve someone who asked for the language `wanted`. Lower is better."""
    if forced:
        return FORCED
    code = language_code(tag) if tag else None
    if code is None:
        return UNNAMED_LANGUAGE
    if code == language_code(wanted):
        return WANTED_LANGUAGE
    return ENGLISH if code == "en" else OTHER_LANGUAGE


@functools.lru_cache(maxsize=4096)
def language_code(name: str) -> str | None:
    """The two-letter code of `en`, `eng`, `English` or `en-US`."""
    import pycountry

    without_region = re.split(r"[-_]", name)[0]
    for field in ("alpha_2", "alpha_3", "bibliographic", "name"):
        if language := pycountry.languages.get(**{field: without_region}):
            return getattr(language, "alpha_2", None)
    return None


def subtitles_beside(
    videos: Iterable[Path], language: str, without: Container[Path] = ()
) -> dict[Path, tuple[Path, int]]:
    """Each video's subtitle file in its own folder or its `Subs`. For a link, that is the link's folder."""
    by_folder = defaultdict(list)
    for video in videos:
        by_folder[video.parent].append(video)
    chosen = {}
    for folder, folder_videos in by_folder.items():
        start = folded(folder_videos[0].stem) if len(folder_videos) == 1 else ""
        files = _listed(folder, start)
        video_stems = {composed(file.stem) for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
        for subfolder in [file for file in files if file.name.lower() in SUBTITLE_FOLDERS]:
            files += _listed(subfolder, start)
        subtitles = SubtitleFiles(
            file
            for file in files
            if file.suffix.lower() in SUBTITLE_SUFFIXES and file not in without and file.is_file()
        )
        for video in folder_videos:
            choice = subtitles.choose(video.stem, language, video_stems)
            choice = choice or subtitles.choose(video.name, language, video_stems)  # As in `film.mp4.srt`.
            if choice:
                chosen[video] = choice
    return chosen


def _listed(folder: Path, start: str) -> list[Path]:
    """Folders of subtitles, and the files whose names begin with `start`. One video's are quickly found among many."""
    try:
        names = [name for name in os.listdir(folder) if name[0] != "."]
    except OSError:
        return []
    return [folder / name for name in names if folded(name).startswith(start) or name.lower() in SUBTITLE_FOLDERS]
