"""All that takes a pass over every file of a library. With it, a command reads only the files that it names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .catalog.records import File, Presence, Retry, location_of, video_id_of
from .indexing.due import Rows


class Entry(NamedTuple):
    file: File
    rows: Rows

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def video_id(self) -> str:
        return video_id_of(self.file.content or "")


class Summary(NamedTuple):
    """Entries are given by their numbers. It is made of what JSON holds, so that `snapshot_cache.py` can store it."""

    copies: list[list[int]]
    """For each video that can be searched, the entries with its content. The one that a hit should name comes first."""
    video_ids: list[str]
    pictures: list[str]
    """The key of each video's picture."""
    lines: dict[str, list[tuple[str, str] | None]]
    """For each track of lines, each video's `Rows.lines`."""
    hours: float
    offline: int
    """How many videos have no file that is here."""
    folders: list[tuple[int, float]]
    """For each root, how many files can be searched, and their hours."""
    due: dict[str, list[int]]
    """For each track, the entries that are here and lack it."""
    pending: dict[str, int]
    """For each track, how many of those have not been tried."""
    with_problems: list[int]


def summarise(entries: Sequence[Entry], roots: Sequence[Path], line_tracks: Iterable[str]) -> Summary:
    by_content, due, pending, with_problems = defaultdict(list), defaultdict(list), Counter(), []
    for number, (file, rows) in enumerate(entries):
        if rows.picture and file.presence != Presence.MISSING:
            by_content[file.content].append(number)
        if file.presence != Presence.HERE:
            continue
        for track, retry in rows.due.items():
            due[track].append(number)
            if retry == Retry.UNTRIED:
                pending[track] += 1
        if rows.problems:
            with_problems.append(number)

    shown, fullest = [], []
    for numbers in by_content.values():
        # Copies have the same picture, but only one of them may have subtitles beside it.
        fullest_number = numbers[0]
        if len(numbers) > 1:
            numbers.sort(key=lambda number: _preference(entries[number]))
            fullest_number = max(numbers, key=lambda number: _fullness(entries[number]))
        shown.append(entries[numbers[0]])
        fullest.append(entries[fullest_number].rows)
    searched = [entries[number] for numbers in by_content.values() for number in numbers]
    return Summary(
        copies=list(by_content.values()),
        video_ids=[entry.video_id for entry in shown],
        pictures=[rows.picture or "" for rows in fullest],
        lines={track: [rows.lines.get(track) for rows in fullest] for track in line_tracks},
        hours=_hours(shown),
        offline=sum(entry.file.presence == Presence.OFFLINE for entry in shown),
        folders=[_folder(root, searched) for root in roots],
        due=dict(due),
        pending=dict(pending),
        with_problems=with_problems,
    )


def _folder(root: Path, entries: list[Entry]) -> tuple[int, float]:
    location = location_of(root)
    below = location + b"/"
    inside = [entry for entry in entries if entry.file.location.startswith(below) or entry.file.location == location]
    return len(inside), _hours(inside)


def _hours(entries: list[Entry]) -> float:
    return round(sum(entry.rows.duration_s for entry in entries) / 3600, 4)


def _preference(entry: Entry) -> tuple:
    """One that is here, with subtitles beside it, then the oldest, which is likeliest to be the original."""
    return entry.file.presence, -_fullness(entry), entry.file.mtime_ns, len(entry.file.location)


def _fullness(entry: Entry) -> int:
    """More tracks count first, and then subtitles in place of a transcript."""
    return 2 * len(entry.rows.lines) + (1 if entry.rows.has_subtitles else 0)
