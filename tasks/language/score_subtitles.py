"""The `score-subtitles` stage: each line of a query's video against each of its events, and the maximum."""

import functools
from collections.abc import Iterable, Iterator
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
            return self._server_identity(self.scoring)
        return self.model_identity(self.settings.encoder.sentence_model)

    def _server_identity(self, scoring: str) -> Any:
        if scoring == "generated":
            return [self.server_identity("score"), scoring]
        return self.server_identity("relevance")

    @functools.cached_property
    def scoring(self) -> str:
        """`logprobs` or `generated`. For `auto`, the kind that is stored, until `bind` has asked the server."""
        chosen = self.settings.language.scoring
        if chosen != "auto":
            return chosen
        if self.on_server and self._has_rows("generated") and not self._has_rows("logprobs"):
            return "generated"
        return "logprobs"

    def _ask_server_for_scoring(self) -> None:
        """Scores from log-probabilities are never given up, so a server's bad day cannot redo a whole build."""
        language = self.settings.language
        if self.on_server and language.url and language.scoring == "auto" and not self._has_rows("logprobs"):
            from .yes_or_no import gives_logprobs

            answer = gives_logprobs(language, self.workspace)
            if answer is not None:
                self.scoring = "logprobs" if answer else "generated"

    def _has_rows(self, scoring: str) -> bool:
        variant = digest(self.name, self.version, self._server_identity(scoring))
        parts = (self.table.load(file, ["variant"]) for file in reversed(self.table.files()))
        return any(part and variant in part["variant"].unique().to_pylist() for part in parts)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        if demand.rows and self.scoring == "generated" and self.settings.language.scoring == "auto":
            yield "the server gives no log-probabilities, so the model writes each subtitle's score, as in the paper"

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
        if matched and not demand.keys:
            self._ask_server_for_scoring()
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
        return self.ask_backend(self._score, rows, easy_input=(["A man waves."], ["Hello!"]))

    def _score(self, input: Pairs) -> Scores:
        events, lines = input
        scores = self.backend.score(events, lines, self.scoring) if lines else np.zeros((1, 0))
        return Scores(scores.max(0).astype(np.float32), scores.argmax(0).astype(np.int8))


def best_lines(scores: np.ndarray, top_k: int, threshold: float) -> list[int]:
    """The best `top_k` lines above `threshold`, in the order in which they are spoken."""
    above = np.flatnonzero(scores > threshold)
    return sorted(above[np.argsort(-scores[above], kind="stable")[:top_k]].tolist())
