"""A running `index` or `serve` says in a small file what it is doing, for `status` and the page."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...base import platform
from ...storage.files import unique_name, write_atomically
from ...storage.workspace import Workspace
from ..results import Activity

WRITE_EVERY_S = 0.5


class IndexerState(NamedTuple):
    working: Activity | None = None
    problem: str | None = None
    """What keeps it from going on."""


class ActivityFile:
    """It counts only while its lock file is held, so a killed indexer is not taken for a running one."""

    def __init__(self, workspace: Workspace) -> None:
        self.state = IndexerState()
        self._file = workspace.cache / "indexers" / f"{unique_name()}.json"
        self._written: IndexerState | None = None
        self._next_write = 0.0

    @contextlib.contextmanager
    def published(self) -> Iterator[None]:
        """Other processes see this indexer meanwhile, unless the workspace cannot be written."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                held.callback(_remove, self._file)
                held.enter_context(platform.new_locked_file(self._file.with_suffix(".lock")))
            self.report(self.state)
            yield

    def report(self, state: IndexerState) -> None:
        self.state = state
        is_only_progress = bool(state.working and self._written and self._written.working)
        if state == self._written or (is_only_progress and time.monotonic() < self._next_write):
            return
        working = state.working and [str(state.working.path), state.working.track, state.working.share]
        with contextlib.suppress(OSError):  # A full disk is reported by the work itself.
            write_atomically(self._file, json.dumps([working, state.problem]).encode())
        self._written = state
        self._next_write = time.monotonic() + WRITE_EVERY_S


def running_indexer(workspace: Workspace) -> IndexerState | None:
    """Of the indexers that are running, the busiest."""
    states = []
    for lock_file in (workspace.cache / "indexers").glob("*.lock"):
        file = lock_file.with_suffix(".json")
        with contextlib.suppress(FileNotFoundError):
            if platform.is_locked(lock_file):
                states.append(_read(file))
            else:
                _remove(file)
    return max(states, key=lambda state: (state.working is not None, state.problem is not None), default=None)


def _read(file: Path) -> IndexerState:
    try:
        working, problem = json.loads(file.read_bytes())
    except (OSError, ValueError, TypeError):
        return IndexerState()
    return IndexerState(Activity(Path(working[0]), working[1], working[2]) if working else None, problem)


def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        file.unlink(missing_ok=True)
        file.with_suffix(".lock").unlink(missing_ok=True)
