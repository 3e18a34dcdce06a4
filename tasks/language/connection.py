"""Reaches an OpenAI-compatible server: the one at `language.url`, or a vLLM that this process starts."""

import functools
import os
import shutil
from pathlib import Path
from typing import Any

import openai

from ...base.errors import RowError, UserError
from ...model.encoders.hub import model_folder
from ...storage.files import unique_name
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.children import Child, bypass_proxy, free_port
from ..engine.settings import LanguageSettings, Settings
from .backend import server_family

ALTERNATIVE = "or set language.url to a running server, or language.backend=builtin"


class Connection:
    def __init__(self, language: LanguageSettings, workspace: Workspace) -> None:
        self.language = language
        self._vllm, url = (None, language.url) if language.url else _start_vllm(language, workspace)
        self._client = _client(url, language.timeout_s, language.retries)

    @property
    def alive(self) -> bool:
        return self._vllm is None or self._vllm.running

    def chat(self, prompt: str, **options: Any) -> dict[str, Any]:
        """The first choice of a greedy completion. The client backs off on time-outs, 429 and 5xx."""
        body = {"model": self.language.model, "messages": [{"role": "user", "content": prompt}], "temperature": 0}
        try:
            # The typed method checks every request and answer, which costs more than a one-token answer does.
            answer: Any = self._client.post("/chat/completions", body=body | options, cast_to=object)
            choice = answer["choices"][0]
            return {"logprobs": None, "finish_reason": None} | choice | {"text": choice["message"]["content"] or ""}
        except (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError) as error:
            raise _refusal(self._client, error) from None
        except openai.APIError as error:
            status = getattr(error, "status_code", None)
            reason = f"HTTP {status}" if status else "no answer"
            raise RowError(reason, _without_key(error.message), permanent=status in (400, 413, 422)) from None
        except (KeyError, IndexError, TypeError, ValueError):
            raise RowError("bad answer", "the server's answer is not a chat completion", permanent=False) from None

    def close(self) -> None:
        self._client.close()
        if self._vllm:
            self._vllm.close()


def connect(settings: Settings, workspace: Workspace) -> Connection:
    language = settings.language
    name = (language.url, language.model, language.revision, language.timeout_s, language.retries)
    held = functools.partial(residents.resident, server_family(settings), name, lambda: Connection(language, workspace))
    if not held().alive:
        residents.release()
    return held()


def check_server(settings: Settings) -> None:
    language = settings.language
    if settings.run.scheduler:
        return  # The workers may see other servers and GPUs than this machine.
    if not language.url:
        _vllm_program(language)
        if not language.vllm:
            if not residents.gpu_count():
                raise UserError(f"vLLM needs a GPU and none was found; use a GPU machine, {ALTERNATIVE}")
            model_folder(language.model, ["config.json"], language.revision)
        return
    with _client(language.url, min(language.timeout_s, 20), min(language.retries, 2)) as client:
        try:
            served = [model.id for model in client.models.list()]
        except openai.APIConnectionError:
            raise UserError(f"no server answers at {language.url}; start it, or set language.backend=builtin") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise _refusal(client, error) from None
        except openai.APIStatusError:
            return  # It is busy, or does not list its models.
    if language.model not in served:
        raise UserError(f"{language.url} serves {', '.join(served)}, not {language.model}; set language.model")


def _vllm_program(language: LanguageSettings) -> str:
    checkout = Path(__file__).parents[2]
    places = (
        [language.vllm] if language.vllm else [f / ".venv-vllm/bin/vllm" for f in (Path.cwd(), checkout)] + ["vllm"]
    )
    if program := next((found for place in places if (found := shutil.which(place))), None):
        return program
    raise UserError(f"no vLLM at {places[0]}; run `make vllm` or set language.vllm to its program, {ALTERNATIVE}")


def _start_vllm(language: LanguageSettings, workspace: Workspace) -> tuple[Child, str]:
    port, program = free_port(), _vllm_program(language)
    command = [program, "serve", language.model, *language.vllm_args, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--revision", language.revision] if language.revision != "main" else []
    # vLLM compiles kernels with programs from its own environment, and opens sockets for its workers on the host IP.
    environment = {
        "PATH": f"{Path(program).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "VLLM_HOST_IP": "127.0.0.1",
    }
    child = Child(command, workspace.cache / "logs" / f"vllm-{unique_name()}.log", environment)
    try:
        if not child.answers(f"http://127.0.0.1:{port}/health", language.startup_timeout_s):
            raise UserError(f"vLLM did not start: {child.last_words()}")
    except BaseException:
        child.close()
        raise
    return child, f"http://127.0.0.1:{port}/v1"


def _client(url: str, timeout_s: float, retries: int) -> openai.OpenAI:
    bypass_proxy()
    # An explicit key, so that a user's OPENAI_API_KEY is never sent to another service.
    key = os.environ.get("MAMBA_VMR_API_KEY") or "none"
    return openai.OpenAI(base_url=url, api_key=key, timeout=timeout_s, max_retries=retries)


def _refusal(client: openai.OpenAI, error: openai.APIStatusError) -> UserError:
    hint = "language.url and language.model" if error.status_code == 404 else "MAMBA_VMR_API_KEY"
    return UserError(f"{client.base_url} answered HTTP {error.status_code}; check {hint}")


def _without_key(message: str) -> str:
    key = os.environ.get("MAMBA_VMR_API_KEY")
    return (message.replace(key, "***") if key else message)[:500]
