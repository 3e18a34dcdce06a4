"""Servers that never outlive the process that started them, even if that one is killed.

Run as a program, this is the keeper: it starts a command, and ends it and all that it started when its own standard
input closes. The kernel closes that pipe however the parent dies.
"""

import contextlib
import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
GRACE_S = 10
PR_SET_CHILD_SUBREAPER = 36
LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|\(\w+ pid=\d+\)(?:\x1b\[[\d;]*m)? |ERROR [\d :-]+\[[\w./]+:\d+\] ")
EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): (?!.*root cause).*(?:\n  \S.*)?", re.MULTILINE)


class Child:
    def __init__(self, command: Sequence[str], log: Path | None, environment: Mapping[str, str] | None = None) -> None:
        """Its output goes to the file `log`, or else to our standard error."""
        self.log = log
        bypass_proxy()
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") if log else contextlib.nullcontext(2) as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", __file__, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **NO_TELEMETRY, **(environment or {})},
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._keeper.poll() is None

    def answers(self, url: str, timeout_s: float) -> bool:
        """Wait until `url` answers. False if the server ends, or the time runs out, before that."""
        deadline = time.monotonic() + timeout_s
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
                return True
            time.sleep(0.1)
        return False

    def last_words(self) -> str:
        """The log's last exception that does more than point to an earlier one, or else its last line."""
        text = LOG_PREFIX.sub("", self.log.read_text(errors="replace")).strip() if self.log else ""
        words = (EXCEPTION.findall(text) or text.splitlines() or ["no output"])[-1]
        return f"{' '.join(words.split())[:400]}; see {self.log}"

    def close(self) -> None:
        self._keeper.terminate()
        self._keeper.communicate()


def bypass_proxy() -> None:
    """A proxy cannot reach this machine's loopback, and must not see what is sent there."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if listed != "*" and urllib.request.getproxies_environment().keys() & {"http", "https", "all"}:
        hosts = dict.fromkeys([*filter(None, listed.split(",")), "127.0.0.1", "localhost"])
        os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _keep(command: list[str]) -> None:
    done, keeper = threading.Event(), psutil.Process()
    signal.signal(signal.SIGTERM, lambda *_: done.set())
    if sys.platform == "linux":  # What outlives its parent becomes our child, so it is still found.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    for wait in (process.wait, lambda: os.read(0, 1)):
        threading.Thread(target=lambda wait=wait: (wait(), done.set()), daemon=True).start()
    done.wait()
    # The command ends what it started in its own order. A Prefect worker leaves its runs, in sessions of their own.
    started = keeper.children(recursive=True)
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(GRACE_S)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        left = {*started, *keeper.children(recursive=True)}
        for each in left:
            with contextlib.suppress(psutil.Error):
                each.send_signal(ending)
        psutil.wait_procs(left, GRACE_S)


if __name__ == "__main__":
    _keep(sys.argv[1:])
