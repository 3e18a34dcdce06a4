"""`mamba-vmr up`: a Prefect server, a pool, the deployments and a worker, until it is stopped."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import psutil

from ..base import platform
from ..base.errors import UserError
from ..storage.workspace import Workspace
from ..tasks.engine.children import NO_TELEMETRY, Child
from .server import PREFECT, new_password, own_server

POOL = "mamba-vmr"


def serve_deployments(port: int, workspace: Workspace, on_ready: Callable[[str, str], None]) -> None:
    """`on_ready` gets the address, and a shell's line to log in. Relative paths in a run start from this folder."""
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise UserError(f"port {port} is in use; choose another with --port")
    workspace.create()
    os.environ.update(NO_TELEMETRY)
    password, login = _password()
    with own_server(port, password, workspace.cache / "logs" / "prefect-server.log", {}) as access:
        environment = access | {"MAMBA_VMR_WORKSPACE": workspace.location, "PWD": os.getcwd()}
        deployments = str(Path(__file__).with_name("prefect.yaml"))
        _run_prefect(["work-pool", "create", POOL, "--type", "process", "--overwrite"], environment)
        _run_prefect(["deploy", "--all", "--prefect-file", deployments], environment)
        _settle_runs()
        environment["PREFECT_WORKER_QUERY_SECONDS"] = "2"
        worker = Child([*PREFECT, "worker", "start", "--pool", POOL], None, environment)
        try:
            on_ready(access["PREFECT_API_URL"], login)
            while worker.running:
                time.sleep(1)
        finally:
            worker.close()
            with contextlib.suppress(Exception):  # The server may be what failed. The next start does it then.
                _settle_runs()
        raise UserError("the Prefect worker stopped; its output is above")


def _run_prefect(arguments: list[str], environment: dict[str, str]) -> None:
    environment = os.environ | environment | {"PYTHONIOENCODING": "utf-8"}
    result = subprocess.run([*PREFECT, *arguments], env=environment, capture_output=True, encoding="utf-8")
    if result.returncode:
        last_line = (result.stderr or result.stdout).strip().rpartition("\n")[2]
        raise UserError(f"`prefect {arguments[0]}` failed: {last_line}")


def _password() -> tuple[str, str]:
    """The user's, or one that is kept in a private file. The line to log in never shows it."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if chosen := settings.api.auth_string or settings.server.api.auth_string:
        return chosen.get_secret_value(), "export PREFECT_API_AUTH_STRING  # with the password that `up` was given"
    file = settings.home / "mamba-vmr-password"
    if not file.exists() or not platform.is_private(file) or not file.read_text().strip():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as private:
            private.write(new_password())
        os.replace(private.name, file)
    return file.read_text().strip(), platform.export_line("PREFECT_API_AUTH_STRING", file)


def _settle_runs() -> None:
    """End the runs whose process is gone, and the scheduled ones whose time has passed, which a worker would start."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
    from prefect.states import Cancelled, Crashed

    due = {"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}}
    due |= {"expected_start_time": {"before_": datetime.now(UTC)}}
    with get_client(sync_client=True) as client:
        nightly = client.read_deployment_by_name("nightly/latest").id
        for run in client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(due),
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [POOL]}}),
        ):
            if run.infrastructure_pid and not psutil.pid_exists(int(run.infrastructure_pid.rpartition(":")[2])):
                client.set_flow_run_state(run.id, Crashed(message="`up` was stopped."), force=True)
            elif run.state_type == "SCHEDULED" and (run.auto_scheduled or run.deployment_id == nightly):
                client.set_flow_run_state(run.id, Cancelled(name="Missed", message="`up` was not running."), force=True)
