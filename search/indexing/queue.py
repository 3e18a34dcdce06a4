"""The order in which a library's due tracks are indexed."""

from collections.abc import Sequence
from typing import NamedTuple

from ...model.retrieval.matching import PICTURE
from ..catalog.records import File, Presence, Retry
from ..snapshot import Snapshot
from .due import Rows


class Task(NamedTuple):
    """One track of one file that is due."""

    priority: tuple[int, int, int]
    """The least goes first: what has not failed before, then each track in turn, then the newest file."""
    track: str
    file: File
    rows: Rows

    @property
    def name(self) -> tuple:
        """It stays the same until the file changes, or more is known of it."""
        file = self.file
        return self.track, file.location, file.version, file.sidecars, file.content, file.is_hashed

    @property
    def group(self) -> tuple[int, int]:
        return self.priority[:2]


def due_tasks(snapshot: Snapshot, tracks: Sequence[str], most_retry: Retry) -> list[Task]:
    """In the order of their priority. A file's other tracks wait until its picture's job has run."""
    tasks = []
    for file, rows in snapshot.entries:
        if not rows.due or file.presence != Presence.HERE:
            continue
        is_ready_for_lines = bool(rows.picture and file.is_hashed) and rows.due.get(PICTURE) != Retry.UNTRIED
        for track, retry in rows.due.items():
            if track in tracks and retry <= most_retry and (track == PICTURE or is_ready_for_lines):
                tasks.append(Task((retry, tracks.index(track), -file.mtime_ns), track, file, rows))
    return sorted(tasks, key=lambda task: (task.priority, task.file.location))
