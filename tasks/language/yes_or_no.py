"""Asks a server many questions that take Yes or No, in as few requests as it allows."""

import collections
import contextlib
import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ...base.errors import RowError, UserError
from .answers import NOT_AN_ANSWER, Tokens, yes_log_odds
from .connection import Connection, conversation, understood

TOP = 20
ONE_TOKEN = {"max_tokens": 1, "logprobs": True, "top_logprobs": TOP}
BATCHES_AT_ONCE = 4
LARGEST_BATCH = 256
SAMPLE = 'Is "é" a letter?\nAnswer:'

Batch = Callable[[Connection, list[str]], list[Tokens]]
Part = tuple[list[str], Future[list[float]]]
"""A few prompts of one row, and their answers."""


class YesOrNo:
    """Each row's thread asks for its prompts in small parts. Those that wait for a free sender go out together."""

    def __init__(self, connection: Connection, concurrency: int) -> None:
        self._connection, self._size = connection, min(concurrency, LARGEST_BATCH)
        self._singles, self._batches = map(ThreadPoolExecutor, (concurrency, min(concurrency, BATCHES_AT_ONCE)))
        self._waiting: collections.deque[Part] = collections.deque()
        self._lock = threading.Lock()

    def log_odds(self, prompts: list[str]) -> list[float]:
        with self._lock:
            senders, size = (self._batches, self._size) if self._batch else (self._singles, 1)
        step = math.ceil(size / 4)
        parts: list[Part] = [(prompts[first : first + step], Future()) for first in range(0, len(prompts), step)]
        self._waiting.extend(parts)
        try:
            for _ in parts:
                senders.submit(lambda: self._send(self._take(size)))
            return [odds for _, answers in parts for odds in answers.result()]
        finally:
            for _, answers in parts:  # Once one has failed, the rest are not sent.
                answers.cancel()

    def close(self) -> None:
        for senders in (self._singles, self._batches):
            senders.shutdown(wait=False, cancel_futures=True)
        for _, answers in self._take(math.inf):
            answers.set_exception(RuntimeError("the run has stopped"))

    @functools.cached_property
    def _batch(self) -> Batch | None:
        return batch_route(self._connection)

    def _take(self, room: float) -> list[Part]:
        taken = []
        with self._lock:
            while self._waiting and (room := room - len(self._waiting[0][0])) >= 0:
                taken.append(self._waiting.popleft())
        return [part for part in taken if part[1].set_running_or_notify_cancel()]

    def _send(self, parts: list[Part]) -> None:
        prompts = [prompt for own, _ in parts for prompt in own]
        try:
            many = self._batch if len(prompts) > 1 else None
            found = many(self._connection, prompts) if many else [_one(self._connection, prompt) for prompt in prompts]
            with understood():
                odds = iter([yes_log_odds(tokens) for tokens in found])
        except Exception as error:
            # What is wrong with one prompt, such as its length, fails its own row alone.
            is_one_prompts = isinstance(error, RowError) and (error.permanent or error.reason == NOT_AN_ANSWER)
            for part in parts:
                if is_one_prompts and len(parts) > 1:
                    self._send([part])
                else:
                    part[1].set_exception(error)
        else:
            for own, answers in parts:
                answers.set_result([next(odds) for _ in own])


def batch_route(connection: Connection) -> Batch | None:
    """The first way of sending many prompts at once that this server answers."""
    once = connection.without_retries()
    for route in (lambda: _conversations, lambda: functools.partial(_completions, _chat_template(once))):
        with contextlib.suppress(RowError, UserError):
            if all((batch := route())(once, [SAMPLE, SAMPLE])):
                return batch
    return None


def _one(connection: Connection, prompt: str) -> Tokens:
    choice = connection.chat(prompt, **ONE_TOKEN)
    with understood():
        return _tokens(choice)


@understood()
def _conversations(connection: Connection, prompts: list[str]) -> list[Tokens]:
    """The route of recent vLLM releases."""
    messages = [conversation(prompt) for prompt in prompts]
    answer = connection.post("/chat/completions/batch", messages=messages, temperature=0, **ONE_TOKEN)
    return [_tokens(choice) for choice in _in_order(answer, prompts)]


@understood()
def _completions(template: tuple[str, str], connection: Connection, prompts: list[str]) -> list[Tokens]:
    """Any vLLM completes a list of texts."""
    texts, options = [prompt.join(template) for prompt in prompts], {"max_tokens": 1, "logprobs": TOP}
    answer = connection.post("/completions", prompt=texts, temperature=0, add_special_tokens=False, **options)
    tops = (list(choice["logprobs"]["top_logprobs"][0].items()) for choice in _in_order(answer, prompts))
    # This route lists tokens by their text, so it loses one of two that read the same.
    return [top[:TOP] if len(top) >= TOP else _one(connection, p) for top, p in zip(tops, prompts, strict=True)]


@understood()
def _chat_template(connection: Connection) -> tuple[str, str]:
    """What vLLM puts before and after a prompt in a chat."""
    root = connection.url.removesuffix("/v1")
    tokens = connection.post(f"{root}/tokenize", messages=conversation(SAMPLE))["tokens"]
    text = connection.post(f"{root}/detokenize", tokens=tokens)["prompt"]
    if connection.post(f"{root}/tokenize", prompt=text, add_special_tokens=False)["tokens"] != tokens:
        raise ValueError("the text of a conversation gives other tokens than the conversation")
    before, after = text.split(SAMPLE)
    return before, after


def _in_order(answer: dict[str, Any], prompts: list[str]) -> list[dict[str, Any]]:
    choices = {choice["index"]: choice for choice in answer["choices"]}
    return [choices[index] for index in range(len(prompts))]


def _tokens(choice: dict[str, Any]) -> Tokens:
    first = ((choice.get("logprobs") or {}).get("content") or [{}])[0]
    return [(entry["token"], entry["logprob"]) for entry in first.get("top_logprobs") or ()]
