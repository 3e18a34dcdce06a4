"""The `evaluate` stage: a row for each query in its own video, and another for it in the corpus."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...storage.keys import digest
from ..engine.dataset import Dataset, Item
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.stage import Stage
from ..retrieval.keys import QueryKeys, VideoKeys
from ..text.embed_text import query_texts
from ..training.train import MODEL, model_folder

if TYPE_CHECKING:
    from ...model.retrieval.hits import Moment
    from ...model.retrieval.retriever import Retriever

RANKS = 100


class Answer(NamedTuple):
    video: str | None
    start_s: float
    end_s: float
    score: float


class Answers(NamedTuple):
    moments: list[Answer]
    videos: list[Answer] | None = None
    relevance: list[list[float]] | None = None
    """In the query's own video: seconds, and a value from 0 to 1."""


class Asked(NamedTuple):
    model: str | None
    query: QueryKeys
    texts: list[str]
    """The query and its stated events."""
    within: VideoKeys | dict[str, VideoKeys]
    """Its own video, or the corpus by id."""


class Evaluate(Stage[Asked, Answers]):
    """It binds `(item, "svmr")` and `(item, "corpus")`."""

    name = "evaluate"
    version = 4
    needs = ("train",)
    output = Answers
    most_rows = 2000

    def identity(self) -> Any:
        return dataclasses.asdict(self.settings.model.network)

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        return 0.01

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        model = upstream["train"].keys.get(MODEL)
        events, decomposed = upstream["decompose"].column("events"), upstream["decompose"].keys

        def asked(item: Item, query: QueryKeys, within: VideoKeys | dict[str, VideoKeys]) -> Asked:
            return Asked(model, query, query_texts(item.query.text, events[decomposed[item]]), within)

        for split, videos in data.corpus.items():
            # Neither this key nor this input holds anything about the query's true video.
            keys = {video.id: VideoKeys.of(video, upstream) for video in videos}
            states = {id: demand.ledger.state(*own) for id, own in keys.items()}
            corpus = {id: keys[id] for id, state in states.items() if state is None}
            state = PENDING if PENDING in states.values() else None if corpus else BLOCKED
            searched = digest([(id, *own) for id, own in corpus.items()], self.settings.evaluation.shortlist)
            for item in data.items:
                if item.split == split and item.status != "missing video":
                    query = QueryKeys.of(item, None, upstream)
                    if not (key := demand.unready((split, item.query.text), model, state, *query)):
                        key = demand.add(item.subject, [model, *query, searched], asked(item, query, corpus))
                    yield (item, "corpus"), key
        for item in data.items:
            if item.split in self.settings.evaluation.splits and item.video and item.status != "missing video":
                query, video = QueryKeys.of(item, item.video, upstream), VideoKeys.of(item.video, upstream)
                if not (key := demand.unready((item.video, item.query.text), model, *query, *video)):
                    key = demand.add(item.subject, [model, *query, *video], asked(item, query, video))
                yield (item, "svmr"), key

    def compute(self, rows: list[Row[Asked]]) -> Iterator[Answers]:
        from ...model.retrieval.query import EmbeddedQuery
        from ..retrieval.stored import load_index, load_queries

        retriever, scopes = self.retriever(rows[0].input.model), [row.input.within for row in rows]
        own = {keys: n for n, keys in enumerate({scope for scope in scopes if isinstance(scope, VideoKeys)})}
        singles = load_index(self.workspace, list(own))
        corpora = {id(scope): scope for scope in scopes if isinstance(scope, dict)}
        indexes = {name: load_index(self.workspace, list(corpus.values())) for name, corpus in corpora.items()}
        for row, arrays in zip(rows, load_queries(self.workspace, [row.input.query for row in rows]), strict=True):
            question, scope = EmbeddedQuery(row.input.texts[0], row.input.texts[1:], arrays), row.input.within
            if isinstance(scope, VideoKeys):
                found = retriever.search(singles, question, RANKS, np.arange(len(own)) == own[scope], distinct=False)
                yield Answers([Answer(None, hit.start_s, hit.end_s, hit.score) for hit in found], None, _curve(found))
            else:
                ids, index = list(scope), indexes[id(scope)]
                found = retriever.search(index, question, RANKS)
                yield Answers(
                    [Answer(ids[hit.video], hit.start_s, hit.end_s, hit.score) for hit in found],
                    [Answer(ids[n], 0, 0, score) for n, score in retriever.videos(index, question, found, RANKS)],
                )

    def retriever(self, key: str | None) -> "Retriever":
        """With the checkpoint `key`, or without weights."""
        from ..retrieval.retriever import load_retriever
        from ..training.checkpoints import load_checkpoint

        if not key:
            return load_retriever(self.settings)
        folder = model_folder(key)
        model, _ = load_checkpoint(lambda name: self.workspace.read(f"{folder}/{name}"), self.workspace.path(folder))
        return load_retriever(self.settings, model)


def _curve(hits: "list[Moment]") -> list[list[float]]:
    """Over all stretches of the video that were looked into. Between those of a long one, it is 0."""
    stretches = list({id(hit.relevance): hit.relevance for hit in hits}.values())
    points = {time_s: value for stretch in reversed(stretches) for time_s, value in stretch}
    for edge_s in (edge_s for stretch in stretches for edge_s in (stretch[0][0] - 1e-3, stretch[-1][0] + 1e-3)):
        if stretches[1:] and not any(other[0][0] <= edge_s <= other[-1][0] for other in stretches):
            points[edge_s] = 0.0
    return [list(point) for point in sorted(points.items())]
