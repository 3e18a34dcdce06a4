"""The `embed-text` stage: queries, their events, and subtitles, as the picture and the sentence model see them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...storage.arrow import Matrix
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.encoders import picture_encoder, sentence_encoder
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..language.events import Event

TEXTS_PER_BATCH = 512


Texts = tuple[list[str], bool, bool]
"""Texts, whether they are a query's, and whether sentence vectors are wanted."""


class Lines(NamedTuple):
    subtitles_key: str
    for_network: bool


class TextVectors(NamedTuple):
    vectors: Matrix
    sentence_vectors: Matrix
    cut: int


class EmbedText(Stage[Texts | Lines, TextVectors]):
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
        picture_encoder(self.settings, self.workspace)
        if data.has_subtitles:
            sentence_encoder(self.settings, self.workspace)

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

    def ask_for_lines(self, demand: Demand, subtitles_key: str, for_network: bool = True) -> str:
        """Only a trained network reads the lines' `vectors`, which SigLIP 2 takes a tenth of a second each to make."""
        content = [subtitles_key, self._sentence_model] + ["sentences only"] * (not for_network)
        return demand.add("subtitles", content, Lines(subtitles_key, for_network))

    @functools.cached_property
    def _sentence_model(self) -> Any:
        return self.model_identity(self.settings.encoder.sentence_model)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        cut = demand.column("cut")
        if cuts := sum(bool(cut.get(demand.keys[item])) for item in data.items):
            yield f"{cuts} queries were cut to the encoder's context; their events are embedded separately"

    def compute(self, rows: list[Row[Texts | Lines]]) -> Iterator[TextVectors]:
        batch: list[Texts] = []
        subtitles = open_table(self.workspace, "read-subtitles")
        lines = subtitles.read((row.input.subtitles_key for row in rows if isinstance(row.input, Lines)), "texts")
        pictures = any(not isinstance(row.input, Lines) or row.input.for_network for row in rows)
        for row in rows:
            batch.append((lines[row.input.subtitles_key], False, True) if isinstance(row.input, Lines) else row.input)
            if row is rows[-1] or sum(len(texts) for texts, _, _ in batch) >= TEXTS_PER_BATCH:
                yield from embed_texts(batch, self.settings, self.workspace, pictures)
                batch = []


def query_texts(query: str, events: Sequence[Event]) -> list[str]:
    return [query, *([event.text for event in events if event.stated] or [query])]


def embed_texts(
    inputs: Sequence[Texts], settings: Settings, workspace: Workspace, pictures: bool = True
) -> Iterator[TextVectors]:
    clip = picture_encoder(settings, workspace)
    texts = [text for group, _, _ in inputs for text in group]
    vectors, cuts = (clip.embed_texts(texts), clip.are_cut(texts)) if pictures else (np.zeros((0, clip.width)), [])
    spoken = any(wanted for _, _, wanted in inputs)
    sentences = sentence_encoder(settings, workspace).embed(texts) if spoken else np.zeros((0, 0))
    start = 0
    for group, is_query, _ in inputs:
        own = slice(start, start := start + len(group))
        matrix = np.vstack([vectors[own], clip.neutral]) if is_query else vectors[own]
        yield TextVectors(matrix, sentences[own], sum(cuts[own]))
