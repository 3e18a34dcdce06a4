"""Reaches an OpenAI-compatible server: the one at `language.url`, or a vLLM that this process starts."""

import contextlib
import copy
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
"""Each token's bytes, which we do not use. Parsed, these lists cost a third of our time in garbage collection."""
PERMANENT_STATUSES = (400, 413, 422)
"""The server rejects the request itself, so sending it again would not help."""


class Connection:
    def __init__(self, language: LanguageSettings, workspace: Workspace) -> None:
        self.language = language
        self._key = _api_key()
        self._vllm = None
        url = language.url
        if not url:
            self._vllm, url = start_vllm(language, workspace, self._key)
        self.url = url.rstrip("/")
        self._client = _client(url, self._key, language.timeout_s, language.retries)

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
            status = getattr(error, "status_code", None)
            message = " ".join(error.message.replace(self._key, "***").split())
            reason = f"HTTP {status}" if status else "no answer"
            raise RowError(reason, message[:500], permanent=status in PERMANENT_STATUSES) from None
        with understood():
            return orjson.loads(TOKEN_BYTES.sub(b"", answer))

    def chat(self, prompt: str, **options: Any) -> dict[str, Any]:
        """The first choice of a greedy completion."""
        answer = self.post("/chat/completions", messages=conversation(prompt), temperature=0, **options)
        with understood():
            choice = answer["choices"][0]
            text = choice["message"]["content"] or ""
            return {"finish_reason": None, **choice, "text": text}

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
    """The connection that this process keeps open. If the vLLM that it started has died, a new one is started."""
    language = settings.language
    family = residents.server_family(settings)
    name = (language.url, language.model, language.revision, language.timeout_s, language.retries)

    def kept_connection() -> Connection:
        return residents.resident(family, name, lambda: Connection(language, workspace))

    if not kept_connection().alive:
        residents.release()
    return kept_connection()


def check_server(settings: Settings, workspace: Workspace) -> None:
    """Raises `UserError` before any work if the language model cannot be reached."""
    language = settings.language
    if settings.run.scheduler:
        return  # The workers may see other servers and GPUs than this machine.
    if not language.url:
        check_vllm(language, workspace)
        return
    served = _served_models(language.url, min(language.timeout_s, 20), min(language.retries, 2))
    if served is not None and language.model not in served:
        raise UserError(f"{language.url} serves {', '.join(served)}, not {language.model}; set language.model")


def _served_models(url: str, timeout_s: float, retries: int) -> list[str] | None:
    """None if the server is busy, or does not list its models."""
    with _client(url, _api_key(), timeout_s, retries) as client:
        try:
            with understood():
                listing = orjson.loads(client.get("/models", cast_to=bytes))
                return [str(model["id"]) for model in listing["data"]]
        except openai.APIConnectionError:
            raise UserError(f"no server answers at {url}; start it, or set language.backend=builtin") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise _refusal(client, error) from None
        except openai.APIStatusError:
            return None
        except RowError:
            advice = "set language.url to an OpenAI-compatible API, which usually ends in /v1"
            raise UserError(f"{client.base_url}models answers with no JSON list of models; {advice}") from None


def _api_key() -> str:
    """Always explicit, so that a user's OPENAI_API_KEY is never sent to another service."""
    return os.environ.get("MAMBA_VMR_API_KEY") or secrets.token_urlsafe()


def _client(url: str, key: str, timeout_s: float, retries: int) -> openai.OpenAI:
    bypass_proxy()
    return openai.OpenAI(base_url=url, api_key=key, timeout=timeout_s, max_retries=retries)


def _refusal(client: openai.OpenAI, error: openai.APIStatusError) -> UserError:
    hint = "language.url and language.model" if error.status_code == 404 else "MAMBA_VMR_API_KEY"
    return UserError(f"{client.base_url} answered HTTP {error.status_code}; check {hint}")
