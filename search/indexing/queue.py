"""The order in which a library's due tracks are indexed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...model.retrieval.matching import PICTURE
from ..catalog.records import File, Retry
from ..snapshot import Snapshot
from .due import Rows


class Priority(NamedTuple):
    """The least goes first: what has not failed before, then each track in turn, then the newest file."""

    retry: int
    track_number: int
    age: int


class TaskName(NamedTuple):
    """It stays the same until the file changes, or more is known of it."""

    track: str
    location: bytes
    version: tuple[int, int, int]
    sidecars: str
    content: str | None


class Task(NamedTuple):
    """One track of one file that is due."""

    priority: Priority
    track: str
    file: File
    rows: Rows

    @property
    def name(self) -> TaskName:
        return task_name(self.track, self.file)

    @property
    def group(self) -> tuple[int, int]:
        return self.priority.retry, self.priority.track_number


def task_name(track: str, file: File) -> TaskName:
    return TaskName(track, file.location, file.version, file.sidecars, file.content if file.is_hashed else None)


def due_tasks(snapshot: Snapshot, tracks: Sequence[str], most_retry: Retry) -> list[Task]:
    """In the order of their priority. A file's other tracks wait until its picture's job has run."""
    tasks = []
    for track_number, track in enumerate(tracks):
        for file, rows in snapshot.lacking(track):
            is_ready_for_lines = bool(rows.picture and file.is_hashed) and rows.due.get(PICTURE) != Retry.UNTRIED
            retry = rows.due[track]
            if retry <= most_retry and (track == PICTURE or is_ready_for_lines):
                tasks.append(Task(Priority(retry, track_number, -file.mtime_ns), track, file, rows))
    return sorted(tasks, key=lambda task: (task.priority, task.file.location))


def without_copies(tasks: Iterable[Task]) -> Iterator[Task]:
    """One copy of a video is enough to make its lines. The picture's job is each file's own, as its subtitles are."""
    seen = set()
    for task in tasks:
        if task.track == PICTURE or (task.track, task.file.content) not in seen:
            seen.add((task.track, task.file.content))
            yield task
