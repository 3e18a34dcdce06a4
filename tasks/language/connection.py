"""Reaches an OpenAI-compatible server: the one at `language.url`, or a vLLM that this process starts."""

import contextlib
import copy
import functools
import os
import re
import secrets
from collections.abc import Iterator
from typing import Any

import openai
import orjson

from ...base.errors import RowError, UserError
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.children import bypass_proxy
from ..engine.settings import LanguageSettings, Settings
from .vllm import check_vllm, start_vllm

TOKEN_BYTES = re.compile(rb', ?"bytes": ?\[[\d, ]*\]')
"""Unused lists, twenty an answer, that would keep the garbage collector busy for a third of our time."""


class Connection:
    def __init__(self, language: LanguageSettings, workspace: Workspace) -> None:
        self.language, self._vllm, url, self._key = language, None, language.url, _api_key()
        if not url:
            self._vllm, url = start_vllm(language, workspace, self._key)
        self.url, self._client = url.rstrip("/"), _client(url, self._key, language.timeout_s, language.retries)

    @property
    def alive(self) -> bool:
        return self._vllm is None or self._vllm.running

    def without_retries(self) -> "Connection":
        once = copy.copy(self)
        once._client = self._client.with_options(max_retries=0)
        return once

    def post(self, url: str, **body: Any) -> Any:
        """The server's JSON. The client backs off on time-outs, 429 and 5xx."""
        try:
            # The typed methods check every request and answer, which costs more than a one-token answer does.
            answer = self._client.post(url, body={"model": self.language.model} | body, cast_to=bytes)
        except (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError) as error:
            raise _refusal(self._client, error) from None
        except openai.APIError as error:
            status, message = getattr(error, "status_code", None), error.message.replace(self._key, "***")
            reason = f"HTTP {status}" if status else "no answer"
            raise RowError(reason, " ".join(message.split())[:500], permanent=status in (400, 413, 422)) from None
        with understood():
            return orjson.loads(TOKEN_BYTES.sub(b"", answer))

    def chat(self, prompt: str, **options: Any) -> dict[str, Any]:
        """The first choice of a greedy completion."""
        answer = self.post("/chat/completions", messages=conversation(prompt), temperature=0, **options)
        with understood():
            choice = answer["choices"][0]
            return {"finish_reason": None} | choice | {"text": choice["message"]["content"] or ""}

    def close(self) -> None:
        self._client.close()
        if self._vllm:
            self._vllm.close()


def conversation(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


@contextlib.contextmanager
def understood() -> Iterator[None]:
    """An answer of another shape than the block expects fails the row."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise RowError("bad answer", "the server's answer is not a chat completion", permanent=False) from None


def connect(settings: Settings, workspace: Workspace) -> Connection:
    language = settings.language
    name = (language.url, language.model, language.revision, language.timeout_s, language.retries)
    held = functools.partial(
        residents.resident, residents.server_family(settings), name, lambda: Connection(language, workspace)
    )
    if not held().alive:
        residents.release()
    return held()


def check_server(settings: Settings, workspace: Workspace) -> None:
    language = settings.language
    if settings.run.scheduler:
        return  # The workers may see other servers and GPUs than this machine.
    if not language.url:
        return check_vllm(language, workspace)
    with _client(language.url, _api_key(), min(language.timeout_s, 20), min(language.retries, 2)) as client:
        try:
            with understood():
                served = [str(model["id"]) for model in orjson.loads(client.get("/models", cast_to=bytes))["data"]]
        except openai.APIConnectionError:
            raise UserError(f"no server answers at {language.url}; start it, or set language.backend=builtin") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise _refusal(client, error) from None
        except openai.APIStatusError:
            return  # It is busy, or does not list its models.
        except RowError:
            cure = "set language.url to an OpenAI-compatible API, which usually ends in /v1"
            raise UserError(f"{client.base_url}models answers with no JSON list of models; {cure}") from None
    if language.model not in served:
        raise UserError(f"{language.url} serves {', '.join(served)}, not {language.model}; set language.model")


def _api_key() -> str:
    """Always explicit, so that a user's OPENAI_API_KEY is never sent to another service."""
    return os.environ.get("MAMBA_VMR_API_KEY") or secrets.token_urlsafe()


def _client(url: str, key: str, timeout_s: float, retries: int) -> openai.OpenAI:
    bypass_proxy()
    return openai.OpenAI(base_url=url, api_key=key, timeout=timeout_s, max_retries=retries)


def _refusal(client: openai.OpenAI, error: openai.APIStatusError) -> UserError:
    hint = "language.url and language.model" if error.status_code == 404 else "MAMBA_VMR_API_KEY"
    return UserError(f"{client.base_url} answered HTTP {error.status_code}; check {hint}")
