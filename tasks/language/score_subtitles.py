"""The `score-subtitles` stage: each line of a query's video against each of its events, and the maximum."""

import functools
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...storage.arrow import Numbers
from ...storage.keys import digest
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.encoders import sentence_encoder
from ..engine.stage import Result
from .answers import UNANSWERED
from .backend import LanguageStage

Pairs = tuple[list[str], list[str]]
"""The texts of a query's events, and of its video's lines."""


class Scores(NamedTuple):
    scores: Numbers
    best_events: Annotated[np.ndarray, pa.list_(pa.int8())]


class ScoreSubtitles(LanguageStage[Pairs, Scores]):
    name = "score-subtitles"
    needs = ("decompose", "read-subtitles")
    output = Scores

    def identity(self) -> Any:
        if self.on_server:
            return self.server_identity("relevance")
        return self.model_identity(self.settings.encoder.sentence_model)

    def typical_seconds(self) -> float:
        return 0.6 if self.on_server else 0.03

    def check(self, data: Dataset) -> None:
        super().check(data)
        if not self.on_server:
            sentence_encoder(self.settings, self.workspace)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        decomposed, subtitles = upstream["decompose"], upstream["read-subtitles"]
        events, lines = decomposed.column("events"), subtitles.column("texts")
        hashed = functools.cache(lambda key: digest(lines[key]))
        matched = [(scope, scope.video) for scope in demand.unbound(data.scopes) if scope.video]
        for scope, video in sorted(matched, key=lambda pair: pair[1].id):
            events_key, lines_key = decomposed.keys[scope.item], subtitles.keys[video]
            if not (key := demand.unready((scope.item.query.text, video), events_key, lines_key)):
                texts = [event.text for event in events[events_key]]
                key = demand.add(scope.item.subject, [texts, hashed(lines_key)], (texts, lines[lines_key]))
            yield scope, key

    def unsound(self, keys: set[str]) -> Iterable[str]:
        stored = self.cells(keys, "scores") if self.on_server else {}
        return [key for key, scores in stored.items() if UNANSWERED in scores]

    def compute(self, rows: list[Row[Pairs]]) -> Iterable[Result[Scores]]:
        return self.backend.each(self._score, rows)

    def _score(self, input: Pairs) -> Scores:
        scores = self.backend.score(*input) if input[1] else np.zeros((1, 0))
        return Scores(scores.max(0).astype(np.float32), scores.argmax(0).astype(np.int8))


def best_lines(scores: np.ndarray, top_k: int, threshold: float) -> list[int]:
    """The best `top_k` lines above `threshold`, in the order in which they are spoken."""
    above = np.flatnonzero(scores > threshold)
    return sorted(above[np.argsort(-scores[above], kind="stable")[:top_k]].tolist())
