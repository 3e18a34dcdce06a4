"""The `score-subtitles` stage: each line of a query's video against each of its events, and the maximum."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ...storage.arrow import NUMBERS
from ..engine.build import Build
from ..engine.encoders import sentence_folder
from ..engine.stage import Demand, Result, Row
from .backend import LanguageStage


class ScoreSubtitles(LanguageStage):
    name = "score-subtitles"
    needs = ("decompose", "read-subtitles")
    columns: ClassVar = {"scores": NUMBERS, "best_events": pa.list_(pa.int8())}

    def identity(self) -> Any:
        if self.on_server:
            return self.server_identity("relevance")
        return self.model_identity(self.settings.encoder.sentence_model)

    def typical_seconds(self) -> float:
        return 0.6 if self.on_server else 0.03

    def check(self, build: Build) -> None:
        super().check(build)
        if not self.on_server:
            sentence_folder(self.settings)

    def bind(self, build: Build, demand: Demand) -> None:
        matched = [(item, item.video) for item in build.items if item.video and item.scopes[0].name == "video"]
        for item, video in sorted(matched, key=lambda pair: pair[1].id):
            events = [event.text for event in item.events]
            item.scores_key = demand.unready(
                (item.query.text, video), item.decompose_key, video.subtitles_key
            ) or demand.add(item.subject, [events, video.lines_hash], (events, video.lines))

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return self.backend.each(self._score, rows)

    def _score(self, input: tuple[list[str], list[str]]) -> Result:
        scores = self.backend.score(*input) if input[1] else np.zeros((1, 0))
        return {"scores": scores.max(0).astype(np.float32), "best_events": scores.argmax(0).astype(np.int8)}


def best_lines(scores: np.ndarray, top_k: int, threshold: float) -> list[int]:
    """The best `top_k` lines above `threshold`, in the order in which they are spoken."""
    above = np.flatnonzero(scores > threshold)
    return sorted(above[np.argsort(-scores[above], kind="stable")[:top_k]].tolist())
