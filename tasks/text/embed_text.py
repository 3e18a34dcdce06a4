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
        decomposed = upstream["decompose"]
        subtitles_keys = upstream["read-subtitles"].keys
        events_by_key = decomposed.column("events")
        has_subtitles = data.has_subtitles
        sentence_model = self._sentence_model if has_subtitles else None

        for item in demand.unbound(data.items):
            events_key = decomposed.keys[item]
            key = demand.unready(item.query.text, events_key)
            if not key:
                texts = query_texts(item.query.text, events_by_key[events_key])
                key = demand.add(item.subject, [texts, sentence_model], (texts, True, has_subtitles))
            yield item, key

        for video in demand.unbound(subtitles_keys):
            key = demand.unready(video, subtitles_keys[video])
            if not key:
                key = self.ask_for_lines(demand, subtitles_keys[video])
            yield video, key

    def ask_for_lines(self, demand: Demand, subtitles_key: str, for_network: bool = True) -> str:
        """Only a trained network reads the lines' `vectors`, which SigLIP 2 takes a tenth of a second each to make."""
        content = [subtitles_key, self._sentence_model]
        if not for_network:
            content.append("sentences only")
        return demand.add("subtitles", content, Lines(subtitles_key, for_network))

    @functools.cached_property
    def _sentence_model(self) -> Any:
        return self.model_identity(self.settings.encoder.sentence_model)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        cut_by_key = demand.column("cut")
        cut_queries = sum(1 for item in data.items if cut_by_key.get(demand.keys[item]))
        if cut_queries:
            yield f"{cut_queries} queries were cut to the encoder's context; their events are embedded separately"

    def compute(self, rows: list[Row[Texts | Lines]]) -> Iterator[TextVectors]:
        subtitles_keys = [row.input.subtitles_key for row in rows if isinstance(row.input, Lines)]
        lines_by_key = open_table(self.workspace, "read-subtitles").read(subtitles_keys, "texts")
        sentences_only = all(isinstance(row.input, Lines) and not row.input.for_network for row in rows)

        batch: list[Texts] = []
        for row in rows:
            if isinstance(row.input, Lines):
                batch.append((lines_by_key[row.input.subtitles_key], False, True))
            else:
                batch.append(row.input)
            is_full = sum(len(texts) for texts, _, _ in batch) >= TEXTS_PER_BATCH
            if is_full or row is rows[-1]:
                yield from embed_texts(batch, self.settings, self.workspace, pictures=not sentences_only)
                batch = []


def query_texts(query: str, events: Sequence[Event]) -> list[str]:
    """The query, and then its stated events. If it has none, the query stands for its one event."""
    stated_events = [event.text for event in events if event.stated]
    return [query, *(stated_events or [query])]


def embed_texts(
    inputs: Sequence[Texts], settings: Settings, workspace: Workspace, pictures: bool = True
) -> Iterator[TextVectors]:
    """Embeds all the groups of texts in one batch. Without `pictures`, only the sentence model runs."""
    encoder = picture_encoder(settings, workspace)
    texts = [text for group, _, _ in inputs for text in group]
    if pictures:
        vectors = encoder.embed_texts(texts)
        is_cut = encoder.are_cut(texts)
    else:
        vectors = np.zeros((0, encoder.width))
        is_cut = []
    if any(wants_sentences for _, _, wants_sentences in inputs):
        sentence_vectors = sentence_encoder(settings, workspace).embed(texts)
    else:
        sentence_vectors = np.zeros((0, 0))

    start = 0
    for group, is_query, _ in inputs:
        end = start + len(group)
        group_vectors = vectors[start:end]
        if is_query:
            group_vectors = np.vstack([group_vectors, encoder.neutral])
        yield TextVectors(group_vectors, sentence_vectors[start:end], cut=sum(is_cut[start:end]))
        start = end
