"""Prefect's server: the one that the user has set up, or one that we start, on loopback and with a password."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from ..base.errors import UserError
from ..tasks.engine.children import NO_TELEMETRY, Child, bypass_proxy, free_port

PREFECT = [sys.executable, "-P", "-m", "prefect", "--no-prompt"]


@contextlib.contextmanager
def prefect_api() -> Iterator[None]:
    """The server that Prefect is set up for, or else a temporary one. Enter it before anything imports Prefect."""
    os.environ.update(NO_TELEMETRY)
    bypass_proxy()
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # The terminal has its own display.
    from prefect.settings import get_current_settings

    if url := get_current_settings().api.url:
        _check_access(url)
        yield
        return
    # Its database is apart from any that the user keeps, and it schedules nothing.
    home = Path(os.environ.get("PREFECT_HOME") or platformdirs.user_cache_path("mamba-vmr")) / "temporary-server"
    environment = {"PREFECT_HOME": str(home), "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false"}
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with FileLock(home / "start.lock"):  # Two servers must not create one database at once.
            stack.enter_context(own_server(free_port(), new_password(), home / "server.log", environment, "--no-ui"))
        stack.callback(_flush)
        yield


@contextlib.contextmanager
def own_server(
    port: int, password: str, log: Path, environment: dict[str, str], *options: str
) -> Iterator[dict[str, str]]:
    """This process's Prefect client reaches it. Yields the variables with which another process does."""
    url = f"http://127.0.0.1:{port}/api"
    access = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}
    command = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port), *options]
    guards = {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port},http://localhost:{port}",
    }
    with contextlib.closing(Child(command, log, environment | access | guards)) as server:
        import prefect.flow_engine  # noqa: F401  This takes seconds, and so does the server's start.
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        if not server.answers(f"{url}/health", 300):
            raise UserError(f"the Prefect server did not start: {server.last_words()}")
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
            yield access


def new_password() -> str:
    """In the form that Prefect asks for, with a user's name."""
    return f"mamba-vmr:{secrets.token_urlsafe()}"


def _check_access(url: str) -> None:
    from prefect.client.orchestration import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    with get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise UserError(f"no Prefect server answers at {url}; start `mamba-vmr up`, or unset PREFECT_API_URL")
        try:
            client.read_flows(limit=1)
        except PrefectHTTPStatusError as error:
            cure = "export PREFECT_API_AUTH_STRING as `mamba-vmr up` printed it, or unset PREFECT_API_URL"
            raise UserError(f"the Prefect server at {url} answered HTTP {error.response.status_code}; {cure}") from None


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)
