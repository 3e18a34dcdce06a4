"""Finds vLLM's program, and starts it on loopback with a key."""

import contextlib
import os
import shutil
from pathlib import Path

from ...base.errors import UserError
from ...storage.files import unique_name
from ...storage.workspace import Workspace
from ..engine import devices
from ..engine.children import Child, free_port
from ..engine.models import pinned
from ..engine.settings import LanguageSettings

ALTERNATIVE = "or set language.url to a running server, or language.backend=builtin"


def check_vllm(language: LanguageSettings, workspace: Workspace) -> None:
    """Raises `UserError` if vLLM's program, a GPU or the model is missing."""
    _program(language)
    if language.vllm:
        return  # A program that the user names may run on a CPU, and have models of its own.
    if not devices.gpu_count():
        raise UserError(f"vLLM needs a GPU and none was found; use a GPU machine, {ALTERNATIVE}")
    pinned(workspace, language.model, language.revision).folder("config.json")


def _program(language: LanguageSettings) -> str:
    """The program that the settings name, or else the one that `make vllm` installed, or else the one on the PATH."""
    if language.vllm:
        candidates = [language.vllm]
    else:
        checkout = Path(__file__).parents[2]
        candidates = [Path.cwd() / ".venv-vllm/bin/vllm", checkout / ".venv-vllm/bin/vllm", "vllm"]
    for candidate in candidates:
        program = shutil.which(candidate)
        if program:
            return program
    raise UserError(f"no vLLM at {candidates[0]}; run `make vllm` or set language.vllm to its program, {ALTERNATIVE}")


def start_vllm(language: LanguageSettings, workspace: Workspace, key: str) -> tuple[Child, str]:
    """The server and its address."""
    port = free_port()
    program = _program(language)
    workspace.create()  # It gets the log, and the record of the model's commit.
    command = _command(program, language, workspace, port)
    log = workspace.cache / "logs" / f"vllm-{unique_name()}.log"
    child = Child(command, log, _environment(program, key))
    try:
        if not child.answers(f"http://127.0.0.1:{port}/health", language.startup_timeout_s):
            problem = "is not ready after language.startup_timeout_s" if child.running else "did not start"
            raise UserError(f"vLLM {problem}: {child.last_words()}")
    except BaseException:
        child.close()
        raise
    return child, f"http://127.0.0.1:{port}/v1"


def _command(program: str, language: LanguageSettings, workspace: Workspace, port: int) -> list[str]:
    revision = language.revision
    with contextlib.suppress(UserError):  # vLLM's own error says more, and it may know a model that the hub does not.
        revision = pinned(workspace, language.model, revision).commit
    command = [program, "serve", language.model, *language.vllm_args, "--host", "127.0.0.1", "--port", str(port)]
    if revision:
        command += ["--revision", revision]
    command += ["--middleware", "mamba_vmr_guard.RequireKey", "--disable-uvicorn-access-log"]
    return command


def _environment(program: str, key: str) -> dict[str, str]:
    return {
        # vLLM compiles kernels with programs from its own environment.
        "PATH": _prepended("PATH", Path(program).parent),
        # The middleware that requires the key is imported from here.
        "PYTHONPATH": _prepended("PYTHONPATH", Path(__file__).with_name("guard")),
        # vLLM opens sockets for its workers on this address.
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_API_KEY": key,
    }


def _prepended(variable: str, folder: Path) -> str:
    """The search path in an environment variable, with `folder` in front."""
    current = os.environ.get(variable)
    return f"{folder}{os.pathsep}{current}" if current else str(folder)
