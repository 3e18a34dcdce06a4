"""The backend that needs no GPU: a tagger, a small sentence model and a template."""

import functools
from collections.abc import Sequence

import numpy as np

from ...storage.workspace import Workspace
from ..engine.encoders import sentence_encoder
from ..engine.settings import Settings
from ..engine.stage import each
from .events import split_events
from .prompts import fill

EVEN_ODDS = 0.35
"""The cosine at which a line is as likely to relate to an event as not."""


def relevance(cosines: np.ndarray) -> np.ndarray:
    """From the cosines of sentence vectors to scores between 0 and 1."""
    return 1 / (1 + np.exp((EVEN_ODDS - cosines) / 0.1))


def as_sentence(text: str) -> str:
    is_ended = text.rstrip("\"'”’)").endswith((".", "!", "?"))
    return text if is_ended else f"{text}."


class Builtin:
    each = staticmethod(each)
    decompose = staticmethod(split_events)

    def __init__(self, settings: Settings, workspace: Workspace, prompts: dict[str, str]) -> None:
        self.settings = settings
        self.prompts = prompts

        # A video's queries follow one another, so its lines are embedded once.
        @functools.lru_cache(maxsize=16)
        def embed(texts: tuple[str, ...]) -> np.ndarray:
            return sentence_encoder(settings, workspace).embed(texts)

        self._embed = embed

    def score(self, events: Sequence[str], lines: Sequence[str], scoring: str) -> np.ndarray:
        return relevance(self._embed(tuple(events)) @ self._embed(tuple(lines)).T)

    def reason(self, event: str, line: str) -> str:
        return f"Close in meaning to: {event}"

    def narrate(self, query: str, events: Sequence[str], lines: Sequence[str]) -> str:
        steps = []
        if len(events) > 1:  # A single event would only repeat the query.
            steps.append(as_sentence(f"First {events[0]}"))
            steps += [as_sentence(f"Then {event}") for event in events[1:]]
        dialogue = " ".join(f'Someone says "{line}"' for line in lines)
        return fill(self.prompts["narrative"], query=query, events=" ".join(steps), dialogue=dialogue)
