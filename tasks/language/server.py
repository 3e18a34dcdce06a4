"""The backend that asks a language model."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...base.errors import RowError, UserError
from ...storage.workspace import Workspace
from ..engine.demand import Row
from ..engine.settings import Settings
from ..engine.stage import Result, attempt
from .connection import connect
from .events import MAX_EVENTS, Event
from .prompts import fill_quoted


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


EVENT = _object(text={"type": "string", "minLength": 1, "maxLength": 160}, stated={"type": "boolean"})
EVENTS = _object(events={"type": "array", "items": EVENT, "minItems": 1, "maxItems": MAX_EVENTS})
NEUTRAL_LINE = "Hmm."


class Server:
    def __init__(self, settings: Settings, workspace: Workspace, prompts: dict[str, str]) -> None:
        self.settings, self.workspace, self.prompts = settings, workspace, prompts

    def each(self, function: Any, rows: list[Row]) -> Iterator[Result]:
        """Rows run side by side, and all their requests share one pool of `language.concurrency` threads."""
        self._connection = connect(self.settings, self.workspace)
        self._requests, working = (ThreadPoolExecutor(self.settings.language.concurrency) for _ in range(2))
        try:
            yield from working.map(lambda row: attempt(function, row.input), rows)
        finally:
            for pool in (working, self._requests):
                pool.shutdown(wait=False, cancel_futures=True)

    def decompose(self, query: str) -> list[Event]:
        prompt = fill_quoted(self.prompts["decompose"], query=query)
        schema = {"type": "json_schema", "json_schema": {"name": "events", "schema": EVENTS, "strict": True}}
        for max_tokens in (384, 1024):
            choice = self._chat(prompt, max_tokens=max_tokens, response_format=schema)
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                events = [
                    Event(" ".join(e["text"].split()), bool(e["stated"])) for e in json.loads(choice["text"])["events"]
                ]
                if events := [event for event in dict.fromkeys(events) if event.text and event.text.isprintable()]:
                    return events[:MAX_EVENTS]
        raise RowError("invalid JSON", "twice, the model's list of events was cut off or did not fit the schema")

    def score(self, events: Sequence[str], lines: Sequence[str]) -> np.ndarray:
        scores = []
        for event in events:
            # The neutral line goes first and alone, so that the others find their shared prefix in the server's cache.
            neutral = self._requests.submit(self._log_odds, event, NEUTRAL_LINE).result()
            distinct = list(dict.fromkeys(lines))
            odds = dict(
                zip(distinct, self._requests.map(self._log_odds, [event] * len(distinct), distinct), strict=True)
            )
            # A model that leans to "Yes" must prefer a line to the neutral one, and by a margin.
            scores.append([odds[line] - max(0.0, neutral + 0.5) for line in lines])
        return 1 / (1 + np.exp(-np.array(scores)))

    def reason(self, event: str, line: str) -> str:
        return _prose(self._chat(fill_quoted(self.prompts["reason"], event=event, subtitle=line), max_tokens=48))

    def narrate(self, query: str, events: Sequence[str], lines: Sequence[str]) -> str:
        prompt = fill_quoted(self.prompts["fuse"], query=query, events=list(events), subtitles=list(lines))
        return _prose(self._chat(prompt, max_tokens=200))

    def _chat(self, prompt: str, **options: Any) -> dict[str, Any]:
        return self._requests.submit(self._connection.chat, prompt, **options).result()

    def _log_odds(self, event: str, line: str) -> float:
        prompt = fill_quoted(self.prompts["relevance"], event=event, subtitle=line)
        logprobs = self._connection.chat(prompt, max_tokens=1, logprobs=True, top_logprobs=20)["logprobs"]
        if logprobs is None:
            raise UserError("the server gives no log-probabilities, which subtitle scores need; use vLLM or llama.cpp")
        return yes_log_odds(logprobs["content"][0]["top_logprobs"] if logprobs.get("content") else [])


def yes_log_odds(top: list[dict[str, Any]]) -> float:
    """Of "Yes" against "No". An answer that is not listed is half as likely as the last one listed, at most."""
    chances = [(entry["token"].strip().lower(), math.exp(max(-30.0, entry["logprob"] or 0.0))) for entry in top]
    yes, no = (sum(chance for token, chance in chances if token == word) for word in ("yes", "no"))
    if not yes and not no:
        return -30.0
    unlisted = min(chance for _, chance in chances) / 2
    return max(-30.0, min(30.0, math.log(yes or unlisted) - math.log(no or unlisted)))


def _prose(choice: dict[str, Any]) -> str:
    """An answer that ran out of tokens ends at its last full stop."""
    text = " ".join(choice["text"].split())
    return text[: text.rfind(".") + 1] or text if choice["finish_reason"] == "length" else text
