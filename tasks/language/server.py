"""The backend that asks a language model."""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...base.errors import RowError
from ...storage.workspace import Workspace
from ..engine.demand import Row
from ..engine.settings import Settings
from ..engine.stage import Result, attempt
from .answers import prose, written_score
from .connection import connect
from .events import MAX_EVENTS, Event
from .prompts import fill_quoted
from .yes_or_no import YesOrNo


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


EVENT = _object(text={"type": "string", "minLength": 1, "maxLength": 160}, stated={"type": "boolean"})
EVENTS = _object(events={"type": "array", "items": EVENT, "minItems": 1, "maxItems": MAX_EVENTS})
SCORE = _object(score={"type": "number", "enum": [tenths / 10 for tenths in range(11)]})
NEUTRAL_LINE = "Hmm."


def _format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, "strict": True}}


def _parse_events(text: str) -> list[Event]:
    """The distinct, printable events. There are none if the text does not fit the schema."""
    try:
        events = [Event(" ".join(event["text"].split()), bool(event["stated"])) for event in json.loads(text)["events"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
    return [event for event in dict.fromkeys(events) if event.text and event.text.isprintable()]


class Server:
    def __init__(self, settings: Settings, workspace: Workspace, prompts: dict[str, str]) -> None:
        self.settings, self.workspace, self.prompts = settings, workspace, prompts

    def each(self, function: Any, rows: list[Row]) -> Iterator[Result]:
        """`language.concurrency` rows run side by side."""
        concurrency = self.settings.language.concurrency
        self._connection = connect(self.settings, self.workspace)
        self._yes_or_no, working = YesOrNo(self._connection, concurrency), ThreadPoolExecutor(concurrency)
        try:
            yield from working.map(lambda row: attempt(function, row.input), rows)
        finally:
            working.shutdown(wait=False, cancel_futures=True)
            self._yes_or_no.close()

    def decompose(self, query: str) -> list[Event]:
        prompt = fill_quoted(self.prompts["decompose"], query=query)
        for max_tokens in (384, 1024):
            choice = self._connection.chat(prompt, max_tokens=max_tokens, response_format=_format("events", EVENTS))
            if events := _parse_events(choice["text"]):
                return events[:MAX_EVENTS]
        raise RowError("invalid JSON", "twice, the model's list of events was cut off or did not fit the schema")

    def score(self, events: Sequence[str], lines: Sequence[str], scoring: str = "logprobs") -> np.ndarray:
        if scoring == "generated":
            score_pair = functools.cache(self._generated_score)
            return np.array([[score_pair(event, line) for line in lines] for event in events])
        # The neutral line goes first, so that the others find their shared prefix in the server's cache.
        neutral = self._log_odds(events, [NEUTRAL_LINE])
        # A model that leans to "Yes" must prefer a line to the neutral one, and by a margin.
        return 1 / (1 + np.exp(np.maximum(0.0, neutral + 0.5) - self._log_odds(events, lines)))

    def _generated_score(self, event: str, line: str) -> float:
        prompt = fill_quoted(self.prompts["score"], event=event, subtitle=line)
        choice = self._connection.chat(prompt, max_tokens=24, response_format=_format("score", SCORE))
        return written_score(choice["text"])

    def reason(self, event: str, line: str) -> str:
        prompt = fill_quoted(self.prompts["reason"], event=event, subtitle=line)
        return prose(self._connection.chat(prompt, max_tokens=48))

    def narrate(self, query: str, events: Sequence[str], lines: Sequence[str]) -> str:
        prompt = fill_quoted(self.prompts["fuse"], query=query, events=list(events), subtitles=list(lines))
        return prose(self._connection.chat(prompt, max_tokens=200))

    def _log_odds(self, events: Sequence[str], lines: Sequence[str]) -> np.ndarray:
        pairs = list(dict.fromkeys(itertools.product(events, lines)))
        prompts = [fill_quoted(self.prompts["relevance"], event=event, subtitle=line) for event, line in pairs]
        odds = dict(zip(pairs, self._yes_or_no.log_odds(prompts), strict=True))
        return np.array([[odds[event, line] for line in lines] for event in events])
