"""A running `index` or `serve` says in a small file what it is doing, for `status` and the page."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ..storage.files import unique_name, write_atomically
from ..storage.workspace import Workspace
from .results import Activity

EVERY_S = 0.5

Report = Callable[[Activity | str | None], None]
"""Told of the work in hand, or of what hinders it, or that there is none."""


class Running(NamedTuple):
    working: Activity | None = None
    problem: str | None = None


@contextlib.contextmanager
def reporting(workspace: Workspace) -> Iterator[Report]:
    """The file counts while its lock is held, so a killed indexer is not taken for a running one."""
    file, said, due = workspace.cache / "indexers" / f"{unique_name()}.json", None, 0.0

    def report(news: Activity | str | None) -> None:
        nonlocal said, due
        if news != said and not (isinstance(news, Activity) and isinstance(said, Activity) and time.monotonic() < due):
            content = [str(news.path), news.track, round(news.share, 3)] if isinstance(news, Activity) else news
            with contextlib.suppress(OSError):  # A full disk is reported by the work itself.
                write_atomically(file, json.dumps(content).encode())
            said, due = news, time.monotonic() + EVERY_S

    with FileLock(file.with_suffix(".lock")):
        write_atomically(file, b"null")
        try:
            yield report
        finally:
            _remove(file)


def running(workspace: Workspace) -> Running | None:
    """Of the indexers that are running, the busiest."""
    found = []
    for file in (workspace.cache / "indexers").glob("*.json"):
        try:
            with FileLock(file.with_suffix(".lock"), timeout=0):
                _remove(file)
        except Timeout:
            with contextlib.suppress(FileNotFoundError):
                news = json.loads(file.read_bytes())
                found.append(
                    Running(Activity(Path(news[0]), *news[1:])) if isinstance(news, list) else Running(None, news)
                )
    return max(found, key=lambda own: (bool(own.working), bool(own.problem)), default=None)


def _remove(file: Path) -> None:
    for own in (file, file.with_suffix(".lock")):
        own.unlink(missing_ok=True)
