"""Runs a `Watcher` in a process of its own, at the lowest priority, for as long as its parent wants it."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from ..base.errors import UserError
from ..model.retrieval.hits import EVIDENCE
from ..storage.catalog import Catalog
from ..storage.workspace import Workspace
from ..tasks.engine.runner import Observer
from ..tasks.engine.settings import Settings
from .activity import reporting
from .tracks import Tracks
from .watcher import Watcher

log = logging.getLogger("mamba_vmr.search")

RESTART_S = 30.0


class Follower:
    def __init__(self, settings: Settings, workspace: Workspace, roots: Sequence[Path]) -> None:
        """Without `roots`, it follows whichever folders are remembered."""
        self._job = json.dumps([settings.model_dump_json(exclude_unset=True), workspace.location, [*map(str, roots)]])
        self._start()

    def revive(self) -> None:
        """Start it again if it died, as it may for want of memory. Its work so far is stored."""
        if self._process.poll() is not None and time.monotonic() > self._started + RESTART_S:
            log.warning("the indexer stopped with status %d, and is started again", self._process.returncode)
            self.close()
            self._start()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _start(self) -> None:
        # It stays in our session, since Linux weighs priorities within each. Ctrl-C does not reach its own group.
        command = [sys.executable, "-P", "-c", f"import os; os.nice(19); from {__name__} import main; main()"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
        assert self._process.stdin
        os.write(self._process.stdin.fileno(), f"{self._job}\n".encode())
        self._started = time.monotonic()


class _Notes(Observer):
    def note(self, message: str) -> None:
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in message), file=sys.stderr, flush=True)


def main() -> None:
    settings, location, roots = json.loads(sys.stdin.readline())
    # The pipe closes however the parent ends.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    catalog = Catalog(Workspace(location))
    try:
        tracks = Tracks(Settings.model_validate_json(settings), catalog)
        with reporting(catalog.workspace) as report:
            Watcher(tracks, lambda: [*map(Path, roots)] or [*catalog.roots(True)], _Notes(), report).run(EVIDENCE)
    except (UserError, OSError) as error:
        _Notes().note(f"error: {error}")
        sys.exit(1)
