"""Servers that never outlive the process that started them, even if that one is killed.

Each runs below a keeper process (`keeper.py`), which stops it when the pipe from its parent closes.
"""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...base import platform

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
STANDARD_ERROR = 2

LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|\(\w+ pid=\d+\)(?:\x1b\[[\d;]*m)? |ERROR [\d :-]+\[[\w./]+:\d+\] ")
"""The colours, process ids and times that vLLM puts before its log's lines."""

EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): (?!.*root cause).*(?:\n  \S.*)?", re.MULTILINE)
"""The last line of a traceback, unless it only points to an earlier one."""


class Child:
    """A running command. `close` stops it, and all that it started."""

    def __init__(self, command: Sequence[str], log: Path | None, environment: Mapping[str, str] | None = None) -> None:
        """Its output goes to the file `log`, or else to our standard error."""
        self.log = log
        bypass_proxy()
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") if log else contextlib.nullcontext(STANDARD_ERROR) as output:
            self._keeper = platform.start_in_own_session(
                [sys.executable, "-P", "-m", f"{__package__}.keeper", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **NO_TELEMETRY, "PYTHONIOENCODING": "utf-8", **(environment or {})},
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
        """Why it failed: the log's last exception, or else its last line."""
        text = self.log.read_text("utf-8", "replace") if self.log else ""
        text = LOG_PREFIX.sub("", text).strip()
        candidates = EXCEPTION.findall(text) or text.splitlines() or ["no output"]
        cause = " ".join(candidates[-1].split())
        return f"{cause[:400]}; see {self.log}"

    def close(self) -> None:
        if self.running:
            self._keeper.communicate(b"\n")  # Closing the pipe is not enough if a forked process has a copy of it.
        else:
            assert self._keeper.stdin
            self._keeper.stdin.close()


def bypass_proxy() -> None:
    """A proxy cannot reach this machine's loopback, and must not see what is sent there."""
    has_proxy = not urllib.request.getproxies_environment().keys().isdisjoint({"http", "https", "all"})
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if not has_proxy or exempt == "*":
        return
    hosts = [host for host in exempt.split(",") if host]
    hosts += [host for host in ("127.0.0.1", "localhost") if host not in hosts]
    for variable in ("no_proxy", "NO_PROXY"):
        os.environ[variable] = ",".join(hosts)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
