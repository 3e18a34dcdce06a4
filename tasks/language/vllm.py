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
    """A program that the user names may run on a CPU, and have models of its own."""
    _program(language)
    if not language.vllm:
        if not devices.gpu_count():
            raise UserError(f"vLLM needs a GPU and none was found; use a GPU machine, {ALTERNATIVE}")
        pinned(workspace, language.model, language.revision).folder("config.json")


def _program(language: LanguageSettings) -> str:
    checkout = Path(__file__).parents[2]
    places = (
        [language.vllm] if language.vllm else [f / ".venv-vllm/bin/vllm" for f in (Path.cwd(), checkout)] + ["vllm"]
    )
    if program := next((found for place in places if (found := shutil.which(place))), None):
        return program
    raise UserError(f"no vLLM at {places[0]}; run `make vllm` or set language.vllm to its program, {ALTERNATIVE}")


def start_vllm(language: LanguageSettings, workspace: Workspace, key: str) -> tuple[Child, str]:
    """The server and its address."""
    port, program = free_port(), _program(language)
    command = [program, "serve", language.model, *language.vllm_args, "--host", "127.0.0.1", "--port", str(port)]
    workspace.create()  # It gets the log, and the record of the model's commit.
    revision = language.revision
    with contextlib.suppress(UserError):  # vLLM's own error says more, and it may know a model that the hub does not.
        revision = pinned(workspace, language.model, revision).commit
    command += ["--revision", revision] if revision else []
    command += ["--middleware", "mamba_vmr_guard.RequireKey", "--disable-uvicorn-access-log"]
    # vLLM compiles kernels with programs from its own environment, and opens sockets for its workers on the host IP.
    folders = {"PATH": Path(program).parent, "PYTHONPATH": Path(__file__).with_name("guard")}
    environment = {name: os.pathsep.join(filter(None, [str(f), os.environ.get(name)])) for name, f in folders.items()}
    log = workspace.cache / "logs" / f"vllm-{unique_name()}.log"
    child = Child(command, log, environment | {"VLLM_HOST_IP": "127.0.0.1", "VLLM_API_KEY": key})
    try:
        if not child.answers(f"http://127.0.0.1:{port}/health", language.startup_timeout_s):
            problem = "is not ready after language.startup_timeout_s" if child.running else "did not start"
            raise UserError(f"vLLM {problem}: {child.last_words()}")
    except BaseException:
        child.close()
        raise
    return child, f"http://127.0.0.1:{port}/v1"
