"""Chooses a video's subtitle file by its name and language."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from .files import VIDEO_SUFFIXES

SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".sbv", ".sub", ".ttml", ".smi")
"""In order of preference. The last four are not read, but a file of theirs is named instead of passed over."""
SUBTITLE_FOLDERS = {"subs", "subtitles"}
FORCED, NO_SUBTITLES = 4, 5
"""The worst values of `language_rank`. Forced subtitles hold only a few lines."""


class SubtitleFiles:
    """Chooses among `film.srt`, `Film.en.srt`, `film-es.vtt`, `film (English).srt` and the like."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_video: dict[str, list[tuple[str, Path, list[str]]]] = defaultdict(list)
        for file in files:
            stem, tags = unicodedata.normalize("NFC", file.stem), []
            self._by_video[stem.casefold()].append((stem, file, tags))
            while (match := re.fullmatch(r"(.+?)[._ -]+[\[(]?([A-Za-z]+)[\])]?", stem)) and len(tags) < 3:
                stem, tags = match[1], [match[2].lower(), *tags]
                if language_code(tags[0]) or tags[0] in ("forced", "sdh", "cc"):
                    self._by_video[stem.casefold()].append((stem, file, tags))

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for entries in self._by_video.values() for name, _, _ in entries))

    def choose(self, stem: str, language: str, other_videos: Container[str] = ()) -> tuple[Path, int] | None:
        """The best file for the video `stem`, and its `language_rank`. A file named after another video is not."""
        stem = unicodedata.normalize("NFC", stem)
        ranked = [
            (
                language_rank(next(filter(language_code, tags), None), language, "forced" in tags),
                name != stem,
                len(tags),
                _preference(file),
                file,
            )
            for name, file, tags in self._by_video.get(stem.casefold(), ())
            if (name == stem or name not in other_videos) and not (tags and file.stem in other_videos)
        ]
        readable = [entry for entry in ranked if entry[3] < 4] or ranked
        return (min(readable)[-1], min(readable)[0]) if ranked else None


def language_rank(tag: str | None, wanted: str, forced: bool) -> int:
    """0 for the wanted language, 1 for an unnamed one, 2 for English and 3 for any other."""
    if forced:
        return FORCED
    code = language_code(tag) if tag else None
    return 1 if code is None else 0 if code == language_code(wanted) else 2 if code == "en" else 3


@functools.lru_cache(maxsize=4096)
def language_code(name: str) -> str | None:
    """The two-letter code of `en`, `eng`, `English` or `en-US`."""
    import pycountry

    for field in ("alpha_2", "alpha_3", "bibliographic", "name"):
        if language := pycountry.languages.get(**{field: re.split(r"[-_]", name)[0]}):
            return getattr(language, "alpha_2", None)
    return None


def _preference(file: Path) -> int:
    return SUBTITLE_SUFFIXES.index(file.suffix.lower())


def subtitles_beside(
    videos: Iterable[Path], language: str, without: Container[Path] = ()
) -> dict[Path, tuple[Path, int]]:
    """Each video's subtitle file in its own folder or its `Subs`. For a link, that is the link's folder."""
    by_folder = defaultdict(list)
    for video in videos:
        by_folder[video.parent].append(video)
    found = {}
    for folder, members in by_folder.items():
        start = _folded(members[0].stem) if len(members) == 1 else ""
        files = _listed(folder, start)
        stems = {file.stem for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
        files += [file for inner in files if inner.name.lower() in SUBTITLE_FOLDERS for file in _listed(inner, start)]
        files = [file for file in files if file.suffix.lower() in SUBTITLE_SUFFIXES and file not in without]
        choices = SubtitleFiles(file for file in files if file.is_file())
        for video in members:
            if chosen := choices.choose(video.stem, language, stems) or choices.choose(video.name, language, stems):
                found[video] = chosen
    return found


def _listed(folder: Path, start: str) -> list[Path]:
    """Folders of subtitles, and the files whose names begin with `start`. One video's are quickly found among many."""
    try:
        names = [name for name in os.listdir(folder) if name[0] != "."]
    except OSError:
        return []
    return [folder / name for name in names if _folded(name).startswith(start) or name.lower() in SUBTITLE_FOLDERS]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
