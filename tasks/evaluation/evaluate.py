"""The `evaluate` stage: a row for each query in its own video, and another for it in the corpus."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...model.retrieval.calibration import Calibration
from ...storage.keys import digest
from ..engine.dataset import Dataset, Item, Video
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.stage import Stage
from ..priors.pool_priors import load_timings
from ..retrieval.keys import QueryKeys, VideoKeys
from ..text.embed_text import query_texts
from ..training.train import MODEL, model_folder

if TYPE_CHECKING:
    from ...model.retrieval.hits import Moment
    from ...model.retrieval.index import Index
    from ...model.retrieval.query import EmbeddedQuery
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


class Search(NamedTuple):
    model: str | None
    query: QueryKeys
    texts: list[str]
    """The query and its stated events."""
    within: VideoKeys | dict[str, VideoKeys]
    """Its own video, or the corpus by id."""


class Evaluate(Stage[Search, Answers]):
    """It binds `(item, "svmr")` and `(item, "corpus")`."""

    name = "evaluate"
    version = 9
    needs = ("train",)
    output = Answers
    most_rows = 2000

    def identity(self) -> Any:
        calibration = Calibration.of(self.settings.encoder.model)
        network = dataclasses.asdict(self.settings.model.network)
        return [network, self.settings.evaluation.shortlist, calibration.fingerprint()]

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        return 0.01

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        yield from self._bind_corpus(data, upstream, demand)
        yield from self._bind_single_videos(data, upstream, demand)

    def _bind_corpus(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        """Neither these keys nor these inputs hold anything about a query's true video."""
        model = upstream["train"].keys.get(MODEL)
        texts_of = _texts_reader(upstream)
        for split, videos in data.corpus.items():
            corpus, corpus_state = _stored_corpus(videos, upstream, demand)
            corpus_key = digest([(video_id, *keys) for video_id, keys in corpus.items()])
            for item in data.items:
                if item.split != split or item.status == "missing video":
                    continue
                query = QueryKeys.of(item, None, upstream)
                key = demand.unready((split, item.query.text), model, corpus_state, *query)
                if key is None:
                    search = Search(model, query, texts_of(item), corpus)
                    key = demand.add(item.subject, [model, *query, corpus_key], search)
                yield (item, "corpus"), key

    def _bind_single_videos(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        model = upstream["train"].keys.get(MODEL)
        texts_of = _texts_reader(upstream)
        for item in data.items:
            if item.split not in self.settings.evaluation.splits or not item.video or item.status == "missing video":
                continue
            query = QueryKeys.of(item, item.video, upstream)
            video = VideoKeys.of(item.video, upstream)
            key = demand.unready((item.video, item.query.text), model, *query, *video)
            if key is None:
                search = Search(model, query, texts_of(item), video)
                key = demand.add(item.subject, [model, *query, *video], search)
            yield (item, "svmr"), key

    def compute(self, rows: list[Row[Search]]) -> Iterator[Answers]:
        from ...model.retrieval.index import Index
        from ...model.retrieval.query import EmbeddedQuery
        from ..retrieval.rewording import with_rewordings
        from ..retrieval.stored import load_index, load_queries

        searches = [row.input for row in rows]
        retriever = self.retriever(searches[0].model)
        single_videos = list({search.within for search in searches if isinstance(search.within, VideoKeys)})
        loaded_singles = load_index(self.workspace, single_videos)
        number_of = {video: number for number, video in enumerate(single_videos)}
        corpus_indexes: dict[int, Index] = {}  # By `id`, since the searches of one split share one large dict.

        @functools.lru_cache(maxsize=64)
        def index_of_one(video: VideoKeys) -> Index:
            """A word counts by how rare it is in the Index, so the shard's other videos must not be in it."""
            return Index.of([loaded_singles[number_of[video]]])

        query_arrays = load_queries(self.workspace, [search.query for search in searches])
        timings = load_timings(self.workspace, [search.query.prior for search in searches])
        for search, arrays, timing in zip(searches, query_arrays, timings, strict=True):
            text, *events = search.texts
            query = with_rewordings(EmbeddedQuery(text, events, arrays, timing=timing), self.settings, self.workspace)
            if isinstance(search.within, VideoKeys):
                yield _answers_in_video(retriever, index_of_one(search.within), query)
                continue
            corpus = search.within
            if id(corpus) not in corpus_indexes:
                corpus_indexes[id(corpus)] = load_index(self.workspace, list(corpus.values()))
            yield _answers_in_corpus(retriever, corpus_indexes[id(corpus)], list(corpus), query)

    def retriever(self, key: str | None) -> "Retriever":
        """With the checkpoint `key`, or without weights."""
        from ..retrieval.retriever import load_retriever

        if not key:
            return load_retriever(self.settings)
        from ..training.checkpoints import load_checkpoint

        folder = model_folder(key)
        model, _ = load_checkpoint(lambda name: self.workspace.read(f"{folder}/{name}"), self.workspace.path(folder))
        return load_retriever(self.settings, model)


def _texts_reader(upstream: Upstream) -> Callable[[Item], list[str]]:
    """A function from an item, whose events are stored, to its query and its stated events."""
    decomposed = upstream["decompose"]
    events = decomposed.column("events")
    return lambda item: query_texts(item.query.text, events[decomposed.keys[item]])


def _stored_corpus(
    videos: Iterable[Video], upstream: Upstream, demand: Demand
) -> tuple[dict[str, VideoKeys], str | None]:
    """The videos whose rows are stored, by id. With them comes `PENDING` or `BLOCKED`, if they cannot be searched."""
    corpus = {}
    is_pending = False
    for video in videos:
        keys = VideoKeys.of(video, upstream)
        state = demand.ledger.state(*keys)
        if state is None:
            corpus[video.id] = keys
        elif state == PENDING:
            is_pending = True
    if is_pending:
        return corpus, PENDING
    return corpus, None if corpus else BLOCKED


def _answers_in_video(retriever: "Retriever", index: "Index", query: "EmbeddedQuery") -> Answers:
    hits = retriever.search(index, query, RANKS, distinct=False)
    moments = [Answer(None, hit.start_s, hit.end_s, hit.score) for hit in hits]
    return Answers(moments, relevance=_relevance(hits))


def _answers_in_corpus(retriever: "Retriever", index: "Index", ids: list[str], query: "EmbeddedQuery") -> Answers:
    hits = retriever.search(index, query, RANKS)
    moments = [Answer(ids[hit.video], hit.start_s, hit.end_s, hit.score) for hit in hits]
    videos = [Answer(ids[video], 0, 0, score) for video, score in retriever.videos(index, query, hits, RANKS)]
    return Answers(moments, videos)


def _relevance(hits: "list[Moment]") -> list[list[float]]:
    """One curve from those of the hits' windows. A better hit's comes first, and between windows it is 0."""
    curves = list({id(hit.relevance): hit.relevance for hit in hits}.values())
    points = {}
    for curve in reversed(curves):
        points.update(curve)
    if len(curves) > 1:
        extents_s = [(curve[0][0], curve[-1][0]) for curve in curves]
        for first_s, last_s in extents_s:
            for edge_s in (first_s - 1e-3, last_s + 1e-3):
                if not any(start_s <= edge_s <= end_s for start_s, end_s in extents_s):
                    points[edge_s] = 0.0
    return [[time_s, value] for time_s, value in sorted(points.items())]
