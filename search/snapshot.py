"""A library at one instant: its files, and the Index of their contents. It never changes, so searches share it."""

import bisect
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..base.iterators import LazyList
from ..media.chapters import chapter_name
from ..model.retrieval.hits import Moment
from .catalog.listing import is_visible
from .catalog.records import Presence, location_of
from .filters import Filter
from .indexing.stages import Stages
from .results import Folder, Hit, Skipped
from .summary import Entry, Summary

if TYPE_CHECKING:
    from ..model.retrieval.index import Index


Copies = list[Entry]
"""The files with one content. The one that a hit should name comes first."""


class Snapshot:
    def __init__(self, stages: Stages, roots: Sequence[Path], entries: Sequence[Entry], summary: Summary) -> None:
        """`entries` are the files at or below `roots`, in the order of their locations. They may be slow to read."""
        self._stages = stages
        self.roots = roots
        self.entries = entries
        self.summary = summary
        self.videos: Sequence[Copies] = LazyList(
            len(summary.copies), lambda video: [entries[number] for number in summary.copies[video]]
        )
        """What can be searched. A video's place here is its number in the Index."""

    @functools.cached_property
    def index(self) -> "Index":
        """Raises `KeyError` if a row has been lost since the snapshot was taken."""
        from ..tasks.retrieval.keys import StoredLines
        from ..tasks.retrieval.stored import load_tracks

        lines = {
            name: StoredLines(track.matching, self.summary.lines[name])
            for name, track in self._stages.tracks.items()
            if track.matching
        }
        return load_tracks(self._stages.workspace, self.summary.pictures, lines)

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """Each video's number, by its id."""
        return {video_id: number for number, video_id in enumerate(self.summary.video_ids)}

    def lacking(self, track: str) -> Iterator[Entry]:
        """The files that are here, and for which the track is due."""
        return (self.entries[number] for number in self.summary.due.get(track, ()))

    def copies_of(self, video_id: str) -> Copies:
        """Empty if no such video can be searched. A hit that was found in a video's beginning has a provisional id."""
        if video_id in self.numbers:
            return self.videos[self.numbers[video_id]]
        for copies in self.videos:
            if any(entry.file.provisional_id == video_id for entry in copies):
                return copies
        return []

    def number_at(self, path: Path) -> int | None:
        """The number of the video in this file."""
        location = location_of(path)
        place = bisect.bisect_left(self.entries, location, key=lambda entry: entry.file.location)
        if place == len(self.entries) or self.entries[place].file.location != location:
            return None
        return self.numbers.get(self.entries[place].video_id)

    def chapter(self, video: int, step: int) -> int | None:
        """The number of the video that is `step` chapters later in the same recording."""
        for entry in self.videos[video]:
            name = chapter_name(entry.path.name, step)
            number = self.number_at(entry.path.with_name(name)) if name else None
            if number is not None:
                return number
        return None

    def passing(self, passes: Filter) -> list[bool]:
        """For each video, whether one of its files passes."""
        return [any(passes(entry.file.location, entry.rows.recorded) for entry in copies) for copies in self.videos]

    def hit(self, moment: Moment, passes: Filter | None) -> Hit:
        copies = self.videos[moment.video]
        if passes:
            copies = [entry for entry in copies if passes(entry.file.location, entry.rows.recorded)]
        shown, *others = copies
        return Hit(
            video=shown.path,
            start_s=moment.start_s,
            end_s=moment.end_s,
            at_s=moment.at_s,
            score=moment.score,
            weak=moment.weak,
            events=moment.events,
            subtitles=moment.lines.get("speech", []),
            on_screen=moment.lines.get("text", []),
            lines={track: lines for track, lines in moment.lines.items() if lines},
            matched=moment.matched,
            missing=moment.missing,
            copies=[other.path for other in others if other.file.presence <= shown.file.presence],
            offline=shown.file.presence == Presence.OFFLINE,
            relevance=moment.relevance,
            video_id=shown.video_id,
            duration_s=shown.rows.duration_s,
            live_photo=shown.rows.is_live_photo,
        )

    def duration_s(self, video: int) -> float:
        return self.videos[video][0].rows.duration_s

    def is_live_photo(self, video: int) -> bool:
        return self.videos[video][0].rows.is_live_photo

    def is_current(self, video: int) -> bool:
        """Whether its files are as they were: there and unchanged, or else still away."""
        for file, _ in self.videos[video]:
            if file.presence == Presence.HERE and not file.is_unchanged():
                return False
            if file.presence != Presence.HERE and os.path.exists(file.location):
                return False
        return True

    @functools.cached_property
    def skipped(self) -> list[Skipped]:
        with_problems = (self.entries[number] for number in self.summary.with_problems)
        skipped = {
            Skipped(Path(subtitle_file) if subtitle_file else file.path, reason)
            for file, rows in with_problems
            for subtitle_file, reason in rows.problems
        }
        return sorted(skipped, key=lambda problem: (problem.path, problem.reason))

    @functools.cached_property
    def pending(self) -> dict[str, int]:
        """How many files wait for each track. One that was tried in vain is skipped instead."""
        return {track: self.summary.pending.get(track, 0) for track in self._stages.tracks}

    def claims(self) -> Iterator[tuple[str, str]]:
        """Each content, with the key of each row that it is searched by."""
        for file, rows in self.entries:
            if file.content and rows.picture:
                yield file.content, rows.picture
                yield from ((file.content, key) for keys in rows.lines.values() for key in keys)

    def folders(self) -> list[Folder]:
        folders = []
        for root, (files, hours) in zip(self.roots, self.summary.folders, strict=True):
            is_offline = not root.exists() or (files > 0 and not is_visible(root))
            folders.append(Folder(root, files, hours, is_offline))
        return folders
