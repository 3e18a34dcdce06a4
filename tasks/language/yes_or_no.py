"""Asks a server many questions that take Yes or No: vLLM in batches, and any other server one at a time."""

import collections
import contextlib
import functools
import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ...base.errors import RowError, UserError
from ...storage.workspace import Workspace
from ..engine.settings import LanguageSettings
from .answers import NOT_AN_ANSWER, Tokens, yes_log_odds
from .connection import Connection, conversation, understood

TOP_TOKENS = 20
ONE_TOKEN = {"max_tokens": 1, "logprobs": True, "top_logprobs": TOP_TOKENS}
BATCHES_AT_ONCE = 4
LARGEST_BATCH = 256
PARTS_IN_A_BATCH = 4
PROBE_TIMEOUT_S = 20
SAMPLE = 'Is "é" a letter?\nAnswer:'


class ChatTemplate(NamedTuple):
    """What vLLM puts around a prompt in a chat."""

    before: str
    after: str


class Part(NamedTuple):
    """A few prompts of one row."""

    prompts: list[str]
    log_odds: Future[list[float]]


class YesOrNo:
    """Each row's thread asks for its prompts in small parts. Those that wait for a free sender go out together."""

    def __init__(self, connection: Connection, concurrency: int) -> None:
        self._connection = connection
        self._batch_size = min(concurrency, LARGEST_BATCH)
        self._single_senders = ThreadPoolExecutor(concurrency)
        self._batch_senders = ThreadPoolExecutor(min(concurrency, BATCHES_AT_ONCE))
        self._waiting: collections.deque[Part] = collections.deque()
        self._lock = threading.Lock()

    def log_odds(self, prompts: list[str]) -> list[float]:
        with self._lock:  # The first thread finds the template, and the others wait for it.
            can_batch = self._template is not None
        senders = self._batch_senders if can_batch else self._single_senders
        batch_size = self._batch_size if can_batch else 1
        part_size = math.ceil(batch_size / PARTS_IN_A_BATCH)
        parts = [Part(prompts[first : first + part_size], Future()) for first in range(0, len(prompts), part_size)]
        self._waiting.extend(parts)
        try:
            for _ in parts:
                senders.submit(lambda: self._send(self._take(batch_size)))
            return [odds for part in parts for odds in part.log_odds.result()]
        finally:
            for part in parts:  # Once one has failed, the rest are not sent.
                part.log_odds.cancel()

    def close(self) -> None:
        for senders in (self._single_senders, self._batch_senders):
            senders.shutdown(wait=False, cancel_futures=True)
        for part in self._take(math.inf):
            part.log_odds.set_exception(RuntimeError("the run has stopped"))

    @functools.cached_property
    def _template(self) -> ChatTemplate | None:
        return chat_template(self._connection)

    def _take(self, room: float) -> list[Part]:
        """The waiting parts, up to `room` prompts in all."""
        taken = []
        with self._lock:
            while self._waiting and len(self._waiting[0].prompts) <= room:
                part = self._waiting.popleft()
                room -= len(part.prompts)
                taken.append(part)
        return [part for part in taken if part.log_odds.set_running_or_notify_cancel()]

    def _send(self, parts: list[Part]) -> None:
        prompts = [prompt for part in parts for prompt in part.prompts]
        try:
            if self._template and len(prompts) > 1:
                answers = _ask_together(self._connection, self._template, prompts)
            else:
                answers = [_ask_alone(self._connection, prompt) for prompt in prompts]
            with understood():
                log_odds = iter([yes_log_odds(tokens) for tokens in answers])
        except Exception as error:
            # What is wrong with one prompt, such as its length, fails its own row alone.
            may_be_one_prompt = isinstance(error, RowError) and (error.permanent or error.reason == NOT_AN_ANSWER)
            for part in parts:
                if may_be_one_prompt and len(parts) > 1:
                    self._send([part])
                else:
                    part.log_odds.set_exception(error)
        else:
            for part in parts:
                part.log_odds.set_result([next(log_odds) for _ in part.prompts])


def gives_logprobs(language: LanguageSettings, workspace: Workspace) -> bool | None:
    """Whether the server at `language.url` does. None if it gives no answer at all."""
    hurried = language.model_copy(update={"timeout_s": min(language.timeout_s, PROBE_TIMEOUT_S), "retries": 1})
    with contextlib.closing(Connection(hurried, workspace)) as connection, contextlib.suppress(RowError, UserError):
        connection.chat(SAMPLE, max_tokens=1)
        try:
            return bool(_ask_alone(connection, SAMPLE))
        except RowError as error:
            return False if error.permanent else None
    return None


def chat_template(connection: Connection) -> ChatTemplate | None:
    """None unless the server completes a list of texts as it would the chats that they stand for, as vLLM does."""
    connection = connection.without_retries()
    root = connection.url.removesuffix("/v1")
    with contextlib.suppress(RowError, UserError), understood():
        tokens = connection.post(f"{root}/tokenize", messages=conversation(SAMPLE))["tokens"]
        text = connection.post(f"{root}/detokenize", tokens=tokens)["prompt"]
        same_tokens = connection.post(f"{root}/tokenize", prompt=text, add_special_tokens=False)["tokens"] == tokens
        template = ChatTemplate(*text.split(SAMPLE))
        if same_tokens and all(_ask_together(connection, template, [SAMPLE, SAMPLE])):
            return template
    return None


def _ask_alone(connection: Connection, prompt: str) -> Tokens:
    choice = connection.chat(prompt, **ONE_TOKEN)
    with understood():
        tokens = (choice.get("logprobs") or {}).get("content") or [{}]
        return [(entry["token"], entry["logprob"]) for entry in tokens[0].get("top_logprobs") or ()]


@understood()
def _ask_together(connection: Connection, template: ChatTemplate, prompts: list[str]) -> list[Tokens]:
    texts = [template.before + prompt + template.after for prompt in prompts]
    options = {"temperature": 0, "add_special_tokens": False, "max_tokens": 1, "logprobs": TOP_TOKENS}
    completion = connection.post("/completions", prompt=texts, **options)
    choices = {choice["index"]: choice for choice in completion["choices"]}
    answers = []
    for index, prompt in enumerate(prompts):
        tokens = list(choices[index]["logprobs"]["top_logprobs"][0].items())
        # This route lists tokens by their text, so it loses one of two that read the same.
        answers.append(tokens[:TOP_TOKENS] if len(tokens) >= TOP_TOKENS else _ask_alone(connection, prompt))
    return answers
