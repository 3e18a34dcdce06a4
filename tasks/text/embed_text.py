"""The `embed-text` stage: CLIP and sentence vectors of queries, their events, and subtitles."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...storage.arrow import Matrix
from ...storage.tables import open_table
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.encoders import clip_encoder, clip_folder, sentence_encoder, sentence_folder
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..language.events import Event

TEXTS_PER_BATCH = 512


Texts = tuple[list[str], bool, bool]
"""Texts, whether they are a query's, and whether sentence vectors are wanted."""


class TextVectors(NamedTuple):
    vectors: Matrix
    sentence_vectors: Matrix
    cut: int


class EmbedText(Stage[Texts | str, TextVectors]):
    """A query's `vectors` are its own, its stated events' and the neutral one. A video's are those of its lines."""

    name = "embed-text"
    needs = ("decompose", "read-subtitles")
    output = TextVectors
    most_rows = 1000

    def identity(self) -> Any:
        return self.clip_identity()

    def typical_seconds(self) -> float:
        return 0.01

    def check(self, data: Dataset) -> None:
        clip_folder(self.settings)
        if data.has_subtitles:
            sentence_folder(self.settings)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        decomposed, subtitles, spoken = upstream["decompose"], upstream["read-subtitles"].keys, data.has_subtitles
        events, speech = decomposed.column("events"), self._sentence_model if spoken else None
        for item in demand.unbound(data.items):
            if not (key := demand.unready(item.query.text, decomposed.keys[item])):
                texts = query_texts(item.query.text, events[decomposed.keys[item]])
                key = demand.add(item.subject, [texts, speech], (texts, True, spoken))
            yield item, key
        for video in demand.unbound(subtitles):
            yield video, demand.unready(video, subtitles[video]) or self.ask_for_lines(demand, subtitles[video])

    def ask_for_lines(self, demand: Demand, subtitles_key: str) -> str:
        return demand.add("subtitles", [subtitles_key, self._sentence_model], subtitles_key)

    @functools.cached_property
    def _sentence_model(self) -> Any:
        return self.model_identity(self.settings.encoder.sentence_model)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        cut = demand.column("cut")
        if cuts := sum(bool(cut.get(demand.keys[item])) for item in data.items):
            yield f"{cuts} queries were cut to CLIP's context; their events are embedded separately"

    def compute(self, rows: list[Row[Texts | str]]) -> Iterator[TextVectors]:
        batch: list[Texts] = []
        subtitles = open_table(self.workspace, "read-subtitles")
        lines = subtitles.read((row.input for row in rows if isinstance(row.input, str)), "texts")
        for row in rows:
            batch.append((lines[row.input], False, True) if isinstance(row.input, str) else row.input)
            if row is rows[-1] or sum(len(texts) for texts, _, _ in batch) >= TEXTS_PER_BATCH:
                yield from embed_texts(batch, self.settings)
                batch = []


def query_texts(query: str, events: Sequence[Event]) -> list[str]:
    return [query, *([event.text for event in events if event.stated] or [query])]


def embed_texts(inputs: Sequence[Texts], settings: Settings) -> Iterator[TextVectors]:
    clip = clip_encoder(settings)
    texts = [text for group, _, _ in inputs for text in group]
    vectors, cuts = clip.embed_texts(texts), clip.are_cut(texts)
    spoken = any(wanted for _, _, wanted in inputs)
    sentences = sentence_encoder(settings).embed(texts) if spoken else np.zeros((0, 0))
    start = 0
    for group, is_query, _ in inputs:
        own = slice(start, start := start + len(group))
        matrix = np.vstack([vectors[own], clip.neutral]) if is_query else vectors[own]
        yield TextVectors(matrix, sentences[own], sum(cuts[own]))
