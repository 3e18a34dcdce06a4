"""The `pool-priors` stage: one prior from several samples, or from moments of the data set's own videos."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import RowError
from ...storage.arrow import Matrix
from ...storage.packed import packed
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.dataset import Dataset, Item
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.encoders import picture_encoder, sentence_encoder
from ..engine.stage import Result, Stage
from ..language.events import Event
from ..video.imported import foreign_encoder
from . import controls, retrieved
from .embed_priors import storyboards
from .moments import Bank, TakenMoment, frames_of, moment_of, scene_of, with_true_moments, with_videos
from .pooling import by_event, pool, unit


class Pooled(NamedTuple):
    source: str
    vectors: Matrix
    samples: int
    moments: list[TakenMoment] | None = None
    """The real moments that `retrieved` took."""


class Wanted(NamedTuple):
    events: list[Event]
    samples: Any
    """A `retrieved.Search` or a `controls.Control`."""
    in_encoder_space: bool


class PoolPriors(Stage[Wanted, Pooled]):
    name = "pool-priors"
    needs = ("embed-priors", "embed-videos")
    output = Pooled

    def identity(self) -> Any:
        prior = self.settings.prior
        if prior.source == "retrieved":
            captions = self.model_identity(self.settings.encoder.sentence_model)
            return [prior.source, prior.sample_count, captions, self.clip_identity()]
        if prior.uses_moments:
            return [prior.source, prior.vectors, self.clip_identity()]
        return None

    def typical_seconds(self) -> float:
        return 0.01

    def check(self, data: Dataset) -> None:
        picture_encoder(self.settings, self.workspace)
        if self.settings.prior.source == "retrieved":
            sentence_encoder(self.settings, self.workspace)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        if not self.settings.prior.uses_moments:
            return
        decomposed, features = upstream["decompose"], upstream["embed-videos"]
        events = decomposed.column("events")
        if self.settings.prior.source == "retrieved":
            items = retrieved.bank_items(data, self.settings)
        else:
            items = controls.bank_items(data, self.settings.prior)
        moments = [moment_of(item, features) for item in items]
        states = [demand.ledger.state(moment.features_key) for moment in moments]
        if PENDING in states or any(demand.ledger.state(key) == PENDING for key in features.keys.values()):
            yield from ((scope, demand.unready(scope.item, PENDING) or PENDING) for scope in data.scopes)
            return
        bank = Bank([moment for moment, state in zip(moments, states, strict=True) if state is None])
        in_encoder_space = not foreign_encoder(data, self.settings, self.workspace)
        keys = {}
        for item, samples, content, inputs in self._samples(data, bank, features):
            if state := demand.unready(item, decomposed.keys[item], *inputs):
                keys[item] = state
                continue
            own_events = events[decomposed.keys[item]]
            texts = [(event.text, event.clause) for event in own_events]
            wanted = Wanted(own_events, samples, in_encoder_space)
            keys[item] = demand.add(item.subject, [texts, content, in_encoder_space], wanted)
        yield from ((scope, keys[scope.item]) for scope in data.scopes if scope.item in keys)

    def _samples(self, data: Dataset, bank: Bank, features: Demand) -> Iterator[tuple[Item, Any, Any, list[str]]]:
        prior = self.settings.prior
        if prior.source == "retrieved":
            for item, search, content in retrieved.searches(data, self.settings, bank, features):
                is_empty = len(bank.features_keys) == len(search.searched) + bool(search.own)
                yield item, search, content, [BLOCKED] if is_empty else []
            return
        for item in with_true_moments(data.items) if prior.is_oracle else data.items:
            own_video = features.keys.get(item.video)
            if controls.wrong_share(prior) and bank.features_keys <= {own_video}:
                yield item, None, None, [BLOCKED]
                continue
            true = moment_of(item, features) if prior.is_oracle else None
            control = controls.control_of(item, true, own_video, bank, prior)
            yield item, control, control.content, [true.features_key] if true else []

    def compute(self, rows: list[Row[Wanted]]) -> Iterator[Result[Pooled]]:
        wanted = [row.input for row in rows]
        return self._retrieve(wanted) if self.settings.prior.source == "retrieved" else self._control(wanted)

    def _retrieve(self, wanted: list[Wanted]) -> Iterator[Result[Pooled]]:
        encoder, bank = sentence_encoder(self.settings, self.workspace), wanted[0].samples.bank
        name = (retrieved.LoadedBank, self.variant, bank.key)
        loaded = residents.resident(residents.LIGHT, name, lambda: retrieved.LoadedBank(bank, self.workspace, encoder))
        texts = list({event.text: None for row in wanted for event in row.events})
        sentences = dict(zip(texts, encoder.embed(texts), strict=True))
        for row, storyboard in zip(wanted, self._storyboards(wanted), strict=True):
            events = np.stack([sentences[event.text] for event in row.events])
            numbers, weights = loaded.nearest(events, row.samples, self.settings.prior.sample_count)
            if not numbers.size:
                yield RowError("empty bank", "the bank has no other video")
                continue
            vectors = pool(storyboard, loaded.differences[numbers].astype(np.float32), weights)
            yield Pooled("retrieved", vectors, numbers.shape[1], list(loaded.describe(numbers, weights)))

    def _control(self, wanted: list[Wanted]) -> Iterator[Pooled]:
        prior = self.settings.prior
        moments = (moment for row in wanted for blend in row.samples.samples for moment, _ in blend)
        frames, scenes = {}, {}
        for moment, video in with_videos(self.workspace, moments):
            frames[moment], scenes[moment] = frames_of(moment, video, prior.vectors), scene_of(video)
        if prior.sample_count == 1:
            for row in wanted:
                clip = sum(share * frames[moment] for moment, share in row.samples.samples[0])
                yield Pooled(prior.source, unit(np.asarray(clip)), 1)
            return
        for row, storyboard in zip(wanted, self._storyboards(wanted), strict=True):
            clips = [sum(share * (frames[m] - scenes[m]) for m, share in blend) for blend in row.samples.samples]
            differences = np.stack([by_event(np.asarray(clip), len(row.events)) for clip in clips], 1)
            yield Pooled(prior.source, pool(storyboard, differences), len(clips))

    def _storyboards(self, wanted: list[Wanted]) -> Sequence[np.ndarray | None]:
        if not wanted[0].in_encoder_space:
            return [None] * len(wanted)
        return storyboards([row.events for row in wanted], picture_encoder(self.settings, self.workspace))


def prior_keys(upstream: Upstream) -> dict[Any, str]:
    """The key of the prior that the model reads, by scope."""
    return upstream["pool-priors"].keys or upstream["embed-priors"].keys


def load_priors(workspace: Workspace, keys: Sequence[str | None]) -> list[np.ndarray | None]:
    """The vectors of each of `prior_keys`. A build's priors are all pooled, or none is."""
    table = open_table(workspace, PoolPriors.name)
    if next(filter(None, keys), None) not in table.keys():  # noqa: SIM118
        table = open_table(workspace, "embed-priors")
    vectors = packed(table, {"vectors": "f2"}, keys)["vectors"]
    return [vectors[number] if key else None for number, key in enumerate(keys)]
