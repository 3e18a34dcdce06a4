"""The `evaluate` stage: a row for each query in its own video, and another for it in the corpus."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...storage.keys import digest
from ..engine import residents
from ..engine.dataset import Dataset
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.encoders import clip_width
from ..engine.stage import Stage
from ..training.keys import QueryKeys, VideoKeys
from ..training.train import MODEL, model_folder

if TYPE_CHECKING:
    from ...model.network.moments import MomentModel


class Answer(NamedTuple):
    video: str | None
    start_s: float
    end_s: float
    score: float


class Answers(NamedTuple):
    moments: list[Answer]
    videos: list[Answer] | None = None


class Asked(NamedTuple):
    model: str | None
    query: QueryKeys
    within: VideoKeys | dict[str, VideoKeys]
    """Its own video, or the corpus by id."""


class Evaluate(Stage[Asked, Answers]):
    """It binds `(item, "svmr")` and `(item, "corpus")`."""

    name = "evaluate"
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
                        key = demand.add(item.subject, [model, *query, searched], Asked(model, query, corpus))
                    yield (item, "corpus"), key
        for item in data.items:
            if item.split in self.settings.evaluation.splits and item.video and item.status != "missing video":
                query, video = QueryKeys.of(item, item.video, upstream), VideoKeys.of(item.video, upstream)
                if not (key := demand.unready((item.video, item.query.text), model, *query, *video)):
                    key = demand.add(item.subject, [model, *query, *video], Asked(model, query, video))
                yield (item, "svmr"), key

    def compute(self, rows: list[Row[Asked]]) -> Iterator[Answers]:
        from ..training.examples import Store
        from .locate import locate, search_corpus

        model, results = self.model(rows[0].input.model), {}
        own = [(row, row.input.within) for row in rows if isinstance(row.input.within, VideoKeys)]
        corpora = {id(row.input.within): row.input.within for row in rows if isinstance(row.input.within, dict)}
        videos = [video for _, video in own] + [video for corpus in corpora.values() for video in corpus.values()]
        store = Store(self.workspace, videos, (row.input.query for row in rows))
        pairs = [(store.video(video), store.query(row.input.query)) for row, video in own]
        for (row, _), moments in zip(own, locate(model, pairs, across_videos=True), strict=True):
            results[row.key] = Answers([Answer(None, *moment) for moment in moments.tolist()])
        for corpus in corpora.values():
            asked, ids = [row for row in rows if row.input.within is corpus], list(corpus)
            arrays, queries = (
                [store.video(keys) for keys in corpus.values()],
                [store.query(r.input.query) for r in asked],
            )
            searched = search_corpus(model, arrays, queries, self.settings.evaluation.shortlist)
            for row, found in zip(asked, searched, strict=True):
                named = ([Answer(ids[int(number)], *rest) for number, *rest in ranked.tolist()] for ranked in found)
                results[row.key] = Answers(*named)
        return (results[row.key] for row in rows)

    def model(self, key: str | None) -> "MomentModel":
        """The checkpoint `key`, or the model without weights."""
        from ...model.network.config import Inputs
        from ...model.network.moments import MomentModel
        from ..training.checkpoints import load_checkpoint

        if key:
            folder = model_folder(key)
            model, _ = load_checkpoint(
                lambda name: self.workspace.read(f"{folder}/{name}"), self.workspace.path(folder)
            )
        else:
            width = clip_width(self.settings)
            model = MomentModel(
                self.settings.model.network, Inputs(width, width, 0, True, self.settings.dataset.clip_seconds)
            )
        return model.eval().to(residents.device(self.settings))
