"""A library at one instant: its files, and the Index of their contents. It never changes, so searches share it."""

import functools
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.retrieval.hits import EVIDENCE, Moment, TimedText
from ..storage.catalog import File, Presence, Record
from ..storage.tables import open_table
from ..storage.workspace import Workspace
from ..tasks.retrieval.keys import VideoKeys
from .filters import Filter
from .results import Folder, Hit, Skipped
from .scanning import Entries, is_visible

if TYPE_CHECKING:
    from ..model.retrieval.index import Index

SUBTITLES = "subtitles"
"""In place of what heard a video: it has subtitles, and needs no transcript."""
Copies = list[tuple[File, Record]]
"""The files with one content."""


class Snapshot:
    def __init__(self, workspace: Workspace, entries: Entries) -> None:
        self.workspace, self.entries = workspace, entries
        by_content: dict[str, Copies] = {}
        for file, record in map(entries.__getitem__, sorted(entries)):
            if record and record.keys and file.presence != Presence.MISSING:
                by_content.setdefault(record.content, []).append((file, record))
        self.videos = [copies if len(copies) == 1 else _best_first(copies) for copies in by_content.values()]
        """In the order of the Index."""

    @functools.cached_property
    def index(self) -> "Index":
        """Raises `KeyError` if a row is lost."""
        from ..tasks.retrieval.stored import load_index

        fullest = (copies[0] if len(copies) == 1 else max(copies, key=_tracks) for copies in self.videos)
        return load_index(self.workspace, [keys_of(record) for _, record in fullest])

    def lost(self) -> list[bytes]:
        """The files of which a row has been deleted or damaged."""
        tables = (open_table(self.workspace, name) for name in ("embed-videos", "read-subtitles", "embed-text"))
        stored = set().union(*(table.keys() for table in tables))
        return [f.path for copies in self.videos for f, record in copies if not stored.issuperset(record.keys.split())]

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        """Each video's number, by its id."""
        return {copies[0][1].content: number for number, copies in enumerate(self.videos)}

    def number(self, video_id: str) -> int | None:
        """A hit in a video that was still being indexed has a stand-in for its id."""
        early = (number for number, copies in enumerate(self.videos) for f, _ in copies if f.stand_in == video_id)
        return self.numbers[video_id] if video_id in self.numbers else next(early, None)

    def within(self, passes: Filter) -> list[bool]:
        return [any(passes(*copy) for copy in copies) for copies in self.videos]

    def hit(self, moment: Moment, passes: Filter | None) -> Hit:
        (file, record), *others = [copy for copy in self.videos[moment.video] if not passes or passes(*copy)]
        copies = [other.place for other, _ in others if other.presence <= file.presence]
        about = {"video": file.place, "copies": copies, "offline": file.presence == Presence.OFFLINE}
        return Hit(**vars(moment) | about, video_id=record.content, duration_s=record.duration_s)

    def is_current(self, video: int) -> bool:
        """Whether its files are as they were: there and unchanged, or else away."""
        files = (file for file, _ in self.videos[video])
        return all(f.is_unchanged() if f.presence == Presence.HERE else not os.path.exists(f.path) for f in files)

    def lines(self, video: int) -> list[TimedText]:
        speech = self.index[video].speech
        return [
            TimedText(t, *times) for t, times in zip(speech.texts.to_pylist(), speech.times_s.tolist(), strict=True)
        ]

    @functools.cached_property
    def skipped(self) -> list[Skipped]:
        records = (r for f, r in self.entries.values() if r and r.problems and f.presence == Presence.HERE)
        return sorted(set().union(*map(problems_of, records)), key=lambda problem: (problem.path, problem.reason))

    @functools.cached_property
    def pending(self) -> dict[str, int]:
        """How many videos wait for each track. One that was tried in vain is skipped instead."""
        counts: dict[str, int] = dict.fromkeys(EVIDENCE, 0)
        for file, record in self.entries.values():
            if file.presence == Presence.HERE and (not record or record.keys):
                counts["picture"] += not record or record.subtitles is None
                counts["speech"] += not record or not (record.heard or '"speech"' in record.problems)
                counts["text"] += not record or not (record.read or '"text"' in record.problems)
        return counts

    def folder(self, root: Path) -> Folder:
        inside = os.fsencode(root).rstrip(b"/") + b"/"
        own = [r for copies in self.videos for f, r in copies if f.path.startswith(inside) or f.path == inside[:-1]]
        offline = not root.exists() or (bool(own) and not is_visible(root))
        return Folder(root, len(own), round(sum(record.duration_s for record in own) / 3600, 4), offline)


def keys_of(record: Record) -> VideoKeys:
    """A track that it lacks has an empty key."""
    return VideoKeys._make(record.keys.split(" "))


def problems_of(record: Record | None) -> set[Skipped]:
    return {Skipped(Path(path), reason) for path, reason in json.loads((record and record.problems) or "{}").values()}


def joined(keys: VideoKeys) -> str:
    return " ".join(key or "" for key in keys)


def _best_first(copies: Copies) -> Copies:
    """One that is here, with subtitles beside it, then the oldest, which is likeliest to be the original."""
    return sorted(copies, key=lambda copy: (copy[0].presence, -_tracks(copy), copy[0].mtime_ns, len(copy[0].path)))


def _tracks(copy: tuple[File, Record]) -> int:
    return len(copy[1].keys) + (copy[1].heard == SUBTITLES)
