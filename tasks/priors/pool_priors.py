"""The `pool-priors` stage: one prior from several clips, or from moments of the data set's own videos.

A storyboard or a single clip has no row here. The model reads its row of `embed-priors`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...model.retrieval.timing import Timing
from ...storage.packed import packed
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset, Scope
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.encoders import picture_encoder, sentence_encoder
from ..engine.stage import Stage
from ..video.imported import foreign_encoder
from .clips import ClipSampler
from .controls import ControlSampler
from .embed_priors import EmbedPriors, storyboard_content, storyboards
from .pooling import Job, Pooled, Sampler
from .retrieved import RetrievedSampler


class Request(NamedTuple):
    job: Job
    needs_storyboard: bool
    """The same for all rows of a build."""


class PoolPriors(Stage[Request, Pooled]):
    name = "pool-priors"
    needs = ("embed-priors", "embed-videos")
    output = Pooled

    @property
    def sampler(self) -> Sampler | None:
        prior = self.settings.prior
        if prior.source == "retrieved":
            return RetrievedSampler(self.settings, self.workspace)
        if prior.uses_moments:
            return ControlSampler(self.settings, self.workspace)
        if prior.sample_count > 1:
            return ClipSampler(self.settings, self.workspace)
        return None

    def identity(self) -> Any:
        prior = self.settings.prior
        if self.sampler is None:
            return None
        if prior.source == "retrieved":
            captions = self.model_identity(self.settings.encoder.sentence_model)
            return [prior.source, self.clip_identity(), prior.sample_count, prior.timing, captions]
        return [prior.source, self.clip_identity(), prior.sample_count, prior.vectors]

    def typical_seconds(self) -> float:
        return 0.01

    def check(self, data: Dataset) -> None:
        picture_encoder(self.settings, self.workspace)
        if self.settings.prior.source == "retrieved":
            sentence_encoder(self.settings, self.workspace)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        sampler, prior = self.sampler, self.settings.prior
        if sampler is None:
            return
        decomposed = upstream["decompose"]
        events = decomposed.column("events")
        is_pooled = prior.source == "retrieved" or prior.sample_count > 1
        is_foreign = prior.uses_moments and bool(foreign_encoder(data, self.settings, self.workspace))
        needs_storyboard = is_pooled and not is_foreign
        for choice in sampler.choose(data, upstream):
            item, video = choice.scope
            row = (item, video) if prior.uses_clips else item  # Only clips differ between a query's scopes.
            key = demand.unready(row, decomposed.keys[item], *choice.needs)
            if not key:
                job = Job(item.query.text, events[decomposed.keys[item]], choice.samples)
                content = [job.query, storyboard_content(job.events), needs_storyboard, choice.content]
                key = demand.add(item.subject, content, Request(job, needs_storyboard))
            yield choice.scope, key

    def compute(self, rows: list[Row[Request]]) -> Iterator[Pooled]:
        sampler = self.sampler
        assert sampler is not None
        jobs = [row.input.job for row in rows]
        if rows[0].input.needs_storyboard:
            encoder = picture_encoder(self.settings, self.workspace)
            vectors = storyboards([job.events for job in jobs], encoder)
            jobs = [job._replace(storyboard=storyboard) for job, storyboard in zip(jobs, vectors, strict=True)]
        return sampler.priors(jobs)


def prior_keys(upstream: Upstream) -> dict[Scope, str]:
    """The key of the prior that the model reads."""
    return upstream[PoolPriors.name].keys or upstream[EmbedPriors.name].keys


def load_priors(workspace: Workspace, keys: Sequence[str | None]) -> list[np.ndarray | None]:
    """The vectors of some of one build's `prior_keys`."""
    stage = PoolPriors if _are_pooled(workspace, keys) else EmbedPriors
    vectors = packed(open_table(workspace, stage.name), {"vectors": np.float16}, keys)["vectors"]
    return [vectors[number] if key else None for number, key in enumerate(keys)]


def load_timings(workspace: Workspace, keys: Sequence[str | None]) -> list[Timing | None]:
    """The timing of each of those priors. Only `retrieved` has one."""
    stored = open_table(workspace, PoolPriors.name).read(filter(None, keys), "timing")
    cells = (stored.get(key) if key else None for key in keys)
    return [None if cell is None else Timing(*cell.reshape(len(Timing._fields), -1)) for cell in cells]


def _are_pooled(workspace: Workspace, keys: Sequence[str | None]) -> bool:
    pooled_keys = open_table(workspace, PoolPriors.name).keys()
    return any(key in pooled_keys for key in keys)
