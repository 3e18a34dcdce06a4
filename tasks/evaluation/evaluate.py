"""The `evaluate` stage: a row for each query in its own video, and another for it in the corpus."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from ...storage.keys import digest
from ..engine import residents
from ..engine.build import Build
from ..engine.encoders import clip_width
from ..engine.stage import BLOCKED, PENDING, Demand, Result, Row, Stage
from ..training.keys import QueryKeys, VideoKeys
from ..training.train import model_folder

if TYPE_CHECKING:
    from ...model.network.moments import MomentModel

FIELDS = {"video": pa.string(), "start_s": pa.float64(), "end_s": pa.float64(), "score": pa.float64()}


class Evaluate(Stage):
    name = "evaluate"
    needs = ("train",)
    columns: ClassVar = dict.fromkeys(["moments", "videos"], pa.list_(pa.struct(FIELDS)))
    most_rows = 2000
    _model_key: str | None = None
    _corpora: dict[str, dict[str, VideoKeys]]

    def identity(self) -> Any:
        return dataclasses.asdict(self.settings.model.network)

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        return 0.01

    def bind(self, build: Build, demand: Demand) -> None:
        model = self._model_key = build.model_key
        self._corpora = {}
        for split, videos in build.corpus.items():
            # Neither this key nor this input holds anything about the query's true video.
            keys = {video.id: VideoKeys.of(video) for video in videos}
            states = {id: build.ledger.state(*own) for id, own in keys.items()}
            self._corpora[split] = corpus = {id: keys[id] for id, state in states.items() if state is None}
            state = PENDING if PENDING in states.values() else None if corpus else BLOCKED
            searched = digest([(id, *own) for id, own in corpus.items()], self.settings.evaluation.shortlist)
            for item in build.items:
                if item.split == split and item.status != "missing video":
                    query = QueryKeys.of(item, item.scopes[-1])
                    item.corpus_key = demand.unready((split, item.query.text), model, state, *query) or demand.add(
                        item.subject, [model, *query, searched], (query, split)
                    )
        for item in build.items:
            if item.split in self.settings.evaluation.splits and item.video and item.status != "missing video":
                query, video = QueryKeys.of(item, item.scopes[0]), VideoKeys.of(item.video)
                item.svmr_key = demand.unready((item.video, item.query.text), model, *query, *video) or demand.add(
                    item.subject, [model, *query, *video], (query, video)
                )

    def compute(self, rows: list[Row]) -> Iterator[Result]:
        from ..training.examples import Store
        from .locate import locate, search_corpus

        model, results = self.model(self._model_key), {}
        own = [row for row in rows if isinstance(row.input[1], VideoKeys)]
        videos = [row.input[1] for row in own] + [
            video for corpus in self._corpora.values() for video in corpus.values()
        ]
        store = Store(self.workspace, videos, (row.input[0] for row in rows))
        pairs = [(store.video(row.input[1]), store.query(row.input[0])) for row in own]
        for row, moments in zip(own, locate(model, pairs, across_videos=True), strict=True):
            results[row.key] = {"moments": [(None, *moment) for moment in moments.tolist()]}
        for split, corpus in self._corpora.items():
            if asked := [row for row in rows if row.input[1] == split]:
                ids, queries = list(corpus), [store.query(row.input[0]) for row in asked]
                arrays = [store.video(keys) for keys in corpus.values()]
                for row, found in zip(
                    asked, search_corpus(model, arrays, queries, self.settings.evaluation.shortlist), strict=True
                ):
                    named = ([(ids[int(number)], *rest) for number, *rest in ranked.tolist()] for ranked in found)
                    results[row.key] = dict(zip(self.columns, named, strict=True))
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
