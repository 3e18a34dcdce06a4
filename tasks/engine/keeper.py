"""A program that runs a command for `children.Child`, and then stops it and all that it started.

It does so when the command ends, or when its own standard input gives a byte or closes. The system closes that pipe
however the parent dies.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

from ...base import platform

GRACE_S = 10
"""How long a process gets to stop, each time that it is asked."""


def keep(command: list[str]) -> None:
    should_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: should_stop.set())

    def stop_after(wait: Callable[[], object]) -> None:
        wait()
        should_stop.set()

    platform.adopt_orphans()
    process = platform.start_in_own_group(command, stdin=subprocess.DEVNULL)
    threading.Thread(target=stop_after, args=[process.wait], daemon=True).start()
    threading.Thread(target=stop_after, args=[lambda: os.read(0, 1)], daemon=True).start()
    should_stop.wait()
    _stop_all(process)


def _stop_all(process: subprocess.Popen) -> None:
    """The command may first stop what it started in its own order. A Prefect worker leaves its runs going."""
    keeper = psutil.Process()
    descendants = set(keeper.children(recursive=True))
    platform.ask_group_to_stop(process)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_S)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        descendants.update(keeper.children(recursive=True))
        for descendant in descendants:
            with contextlib.suppress(psutil.Error):
                stop(descendant)
        psutil.wait_procs(descendants, GRACE_S)


if __name__ == "__main__":
    keep(sys.argv[1:])
    os._exit(0)  # On Windows, a normal exit would wait for the thread that reads the pipe.
