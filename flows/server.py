"""Prefect's server, for one command or, with a pool, deployments and a worker, until it is stopped."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from ..base.errors import UserError
from ..storage.workspace import Workspace
from ..tasks.engine.children import NO_TELEMETRY, Child, bypass_proxy, free_port

POOL = "mamba-vmr"
PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]


@contextlib.contextmanager
def prefect_api() -> Iterator[None]:
    """The server that Prefect is set up for, or else a temporary one. Enter it before anything imports Prefect."""
    os.environ.update(NO_TELEMETRY)
    bypass_proxy()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # The terminal has its own display.
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    if url := get_current_settings().api.url:
        from prefect.client.orchestration import get_client

        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                raise UserError(f"no Prefect server answers at {url}; start `mamba-vmr up`, or unset PREFECT_API_URL")
        yield
        return
    # Its database is apart from any that the user keeps, and it schedules nothing.
    home = Path(os.environ.get("PREFECT_HOME") or platformdirs.user_cache_path("mamba-vmr")) / "temporary-server"
    environment = {"PREFECT_HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false"}
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with FileLock(home / "start.lock"):  # Two servers must not create one database at once.
            url = stack.enter_context(_server(free_port(), home / "server.log", environment, "--no-ui"))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        stack.callback(_flush)
        yield


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)


@contextlib.contextmanager
def _server(port: int, log: Path, environment: dict[str, str], *options: str) -> Iterator[str]:
    url = f"http://127.0.0.1:{port}/api"
    command = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port), *options]
    # By default any web page may call the API, and so have a worker run its commands.
    origins = {"PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port},http://localhost:{port}"}
    with contextlib.closing(Child(command, log, environment | origins | {"PREFECT_API_URL": url})) as server:
        import prefect.flow_engine  # noqa: F401  This takes seconds, and so does the server's start.

        if not server.answers(f"{url}/health", 300):
            raise UserError(f"the Prefect server did not start: {server.last_words()}")
        yield url


def serve_deployments(port: int, workspace: Workspace, on_ready: Callable[[str], None]) -> None:
    """Run until interrupted. Relative paths in a run's parameters start from the current folder."""
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise UserError(f"port {port} is in use; choose another with --port")
    workspace.create()
    with _server(port, workspace.cache / "logs" / "prefect-server.log", {}) as url:
        environment = {"PREFECT_API_URL": url, "MAMBA_VMR_WORKSPACE": workspace.location, "PWD": os.getcwd()}
        deployments = str(Path(__file__).with_name("prefect.yaml"))
        for step in (
            ["work-pool", "create", POOL, "--type", "process", "--overwrite"],
            ["deploy", "--all", "--prefect-file", deployments],
        ):
            done = subprocess.run(
                [*PREFECT, *step], env=os.environ | NO_TELEMETRY | environment, capture_output=True, text=True
            )
            if done.returncode:
                raise UserError(f"`prefect {step[0]}` failed: {(done.stderr or done.stdout).strip().splitlines()[-1]}")
        environment["PREFECT_WORKER_QUERY_SECONDS"] = "2"
        with contextlib.closing(Child([*PREFECT, "worker", "start", "--pool", POOL], None, environment)) as worker:
            on_ready(url)
            while worker.running:
                time.sleep(1)
        raise UserError("the Prefect worker stopped; its output is above")
