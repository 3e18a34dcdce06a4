"""The `embed-text` stage: CLIP and sentence vectors of queries, their events, and subtitles."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ...storage.arrow import MATRIX
from ...storage.tables import open_table
from ..engine.build import Build
from ..engine.encoders import clip_encoder, clip_folder, sentence_encoder, sentence_folder
from ..engine.settings import Settings
from ..engine.stage import Demand, Result, Row, Stage
from ..language.events import Event

TEXTS_PER_BATCH = 512


class EmbedText(Stage):
    """A query's `vectors` are its own, its stated events' and the neutral one. A video's are those of its lines."""

    name = "embed-text"
    needs = ("decompose", "read-subtitles")
    columns: ClassVar = {"vectors": MATRIX, "sentence_vectors": MATRIX, "cut": pa.int32()}
    most_rows = 1000

    def identity(self) -> Any:
        return self.clip_identity()

    def typical_seconds(self) -> float:
        return 0.01

    def check(self, build: Build) -> None:
        clip_folder(self.settings)
        if any(video.subtitles for video in build.videos):
            sentence_folder(self.settings)

    def bind(self, build: Build, demand: Demand) -> None:
        spoken = any(video.subtitles for video in build.videos)
        speech = self._sentence_model if spoken else None
        for item in build.items:
            texts = query_texts(item.query.text, item.events)
            item.text_key = demand.unready(item.query.text, item.decompose_key) or demand.add(
                item.subject, [texts, speech], (texts, True, spoken)
            )
        for video in build.videos:
            if video.subtitles_key:
                video.text_key = demand.unready(video, video.subtitles_key) or self.ask_for_lines(
                    demand, video.subtitles_key
                )

    def ask_for_lines(self, demand: Demand, subtitles_key: str) -> str:
        return demand.add("subtitles", [subtitles_key, self._sentence_model], subtitles_key)

    @functools.cached_property
    def _sentence_model(self) -> Any:
        return self.model_identity(self.settings.encoder.sentence_model)

    def absorb(self, build: Build) -> None:
        keys = (item.text_key for item in build.items if item.text_key)
        if cuts := sum(map(bool, self.table.read(keys, "cut").values())):
            build.note(f"{cuts} queries were cut to CLIP's context; their events are embedded separately")

    def compute(self, rows: list[Row]) -> Iterator[Result]:
        batch: list[Any] = []
        subtitles = open_table(self.workspace, "read-subtitles")
        lines = subtitles.read((row.input for row in rows if isinstance(row.input, str)), "texts")
        for row in rows:
            batch.append((lines[row.input], False, True) if isinstance(row.input, str) else row.input)
            if row is rows[-1] or sum(len(texts) for texts, _, _ in batch) >= TEXTS_PER_BATCH:
                yield from embed_texts(batch, self.settings)
                batch = []


def query_texts(query: str, events: Sequence[Event]) -> list[str]:
    return [query, *([event.text for event in events if event.stated] or [query])]


def embed_texts(inputs: Sequence[tuple[list[str], bool, bool]], settings: Settings) -> Iterator[dict[str, Any]]:
    """Each input is a list of texts, whether they are a query's, and whether sentence vectors are wanted."""
    clip = clip_encoder(settings)
    texts = [text for group, _, _ in inputs for text in group]
    vectors, cuts = clip.embed_texts(texts), clip.are_cut(texts)
    spoken = any(wanted for _, _, wanted in inputs)
    sentences = sentence_encoder(settings).embed(texts) if spoken else np.zeros((0, 0))
    start = 0
    for group, is_query, _ in inputs:
        own = slice(start, start := start + len(group))
        matrix = np.vstack([vectors[own], clip.neutral]) if is_query else vectors[own]
        yield {"vectors": matrix, "sentence_vectors": sentences[own], "cut": sum(cuts[own])}
