"""The `train` stage: one row, the model. It is trained, fine-tuned from a checkpoint, or a copy of that checkpoint.

This file decides the model's key and its examples. `loop.py` trains, and `starting.py` reads `model.checkpoint`.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...base.errors import UserError
from ...base.parts import is_part, part_identity
from ...model.network.config import NetworkConfig
from ...storage.workspace import Workspace
from ..engine import devices
from ..engine.dataset import Dataset
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.settings import Recipe, Settings
from ..engine.stage import Result, Stage, attempt
from ..retrieval.keys import QueryKeys, VideoKeys
from ..video.imported import foreign_encoder
from .keys import Example
from .provenance import encoders, note_on_priors, prior_provenance
from .saved import ABOUT_FILE, BEFORE_THE_SETTING, WEIGHTS_FILE, Checkpoint, model_folder
from .starting import check_data, fine_tuning_recipe, starting_checkpoint

MODEL = "the model"
"""What the stage's one key is bound to."""
REGRESSION_VERSION = 2
"""Raise it when the linear models are fitted in another way. Networks without them keep their keys."""


class Examples(NamedTuple):
    train: list[Example]
    val: list[Example]
    foreign: str | None
    """What made the features, if they are outside the encoder's space."""


class Trained(NamedTuple):
    folder: str
    best_epoch: int
    history: str
    clamped: int


class Train(Stage[Examples, Trained]):
    name = "train"
    needs = ("pool-priors", "embed-text", "embed-videos")
    output = Trained
    _example_count = 0

    @functools.cached_property
    def start(self) -> Checkpoint | None:
        """`model.checkpoint`. It is read once, so that a change during a run cannot be stored under the old key."""
        return starting_checkpoint(self.settings, self.workspace)

    @property
    def only_copies(self) -> bool:
        """Whether a checkpoint is evaluated as it is."""
        return self.settings.model.checkpoint is not None and not self.settings.learns

    @property
    def network(self) -> NetworkConfig:
        return self.start.network if self.start else self.settings.model.network

    @property
    def recipe(self) -> Recipe:
        return fine_tuning_recipe(self.start, self.settings) if self.start else self.settings.recipe

    def identity(self) -> Any:
        identity: list[Any] = [self.start.content if self.start else self._network_identity()]
        if not self.only_copies:
            identity.append(dataclasses.asdict(self.recipe))
        if is_part(self.network.backbone):
            identity.append(part_identity("model.backbone", self.network.backbone))
        return identity

    def _network_identity(self) -> dict[str, Any]:
        """A later setting is left out where it changes nothing, so that stored models keep their keys."""
        described = dataclasses.asdict(self.network)
        for name, earlier_value in BEFORE_THE_SETTING.items():
            if described[name] == earlier_value:
                del described[name]
        if self.network.regression:
            described["regression"] = REGRESSION_VERSION
        if self.settings.prior.source != "none":
            del described["events_as_steps"]
        return described

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        network = self.network
        size = network.members * network.layers * network.expand * (network.width / 128) ** 2
        return 5 + self._example_count * self.recipe.epochs * (0.0005 + 0.0003 * size)

    def measured_seconds(self) -> None:
        """An earlier model, such as a pilot's, may have had any number of examples."""

    def files(self, key: str) -> list[str]:
        return [f"{model_folder(key)}/{name}" for name in (ABOUT_FILE, WEIGHTS_FILE)]

    def unsound(self, keys: set[str]) -> Iterator[str]:
        """Older rows do not record the size of their files, so the checkpoint is parsed."""
        for key in keys:
            # Read first, so that an outage of the storage is not taken for damage.
            files = {name: self.workspace.read(f"{model_folder(key)}/{name}") for name in (ABOUT_FILE, WEIGHTS_FILE)}
            try:
                Checkpoint.read(files.__getitem__, key)
            except UserError:
                yield key

    def check(self, data: Dataset) -> None:
        if is_part(self.network.backbone):
            from ...model.network.backbones import try_layer

            try_layer(self.network)
        processes = self.settings.train.processes or 1
        if devices.training_device(self.settings) == "cuda" and processes > devices.gpu_count():
            raise UserError(f"train.processes is {processes}, but there are {devices.gpu_count()} GPUs")

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        if not self.settings.is_trained:
            return
        if self.only_copies:
            yield MODEL, demand.add(MODEL, "a copy", Examples([], [], None))
            return
        self._example_count = sum(item.split == "train" for item in data.items)
        ready, is_waiting = _stored_examples(data, upstream, demand)
        if is_waiting or not ready["train"]:
            state = PENDING if is_waiting else BLOCKED
            demand.unready(MODEL, state)
            yield MODEL, state
            return
        foreign = foreign_encoder(data, self.settings, self.workspace)
        keys = [[example.content() for example in examples] for examples in ready.values()]
        content = [keys, [foreign, self.settings.train.processes or 1]]
        yield MODEL, demand.add(MODEL, content, Examples(ready["train"], ready["val"], foreign))

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        if self.start and self.only_copies:
            if note := note_on_priors(self.start, self.settings):
                yield note
        elif self.start:
            yield f"{self.start.origin} is fine-tuned on dataset.train; set `dataset.train=` to evaluate it as it is"
        if clamped := sum(demand.column("clamped").values()):
            yield f"{clamped} training moments end after their video, and were clamped to it"

    def compute(self, rows: list[Row[Examples]]) -> Iterator[Result[Trained]]:
        return (attempt(self._make_model, row) for row in rows)

    def _make_model(self, row: Row[Examples]) -> Trained:
        folder = model_folder(row.key)
        if self.start and self.only_copies:
            self.start.store(self.workspace, folder)
            return Trained(folder, self.start.about["epoch"], history="[]", clamped=0)
        return self._train(row.input, folder)

    def _train(self, examples: Examples, folder: str) -> Trained:
        from .distributed import train
        from .loop import Job

        settings = self.settings
        job = Job(
            workspace=self.workspace,
            folder=folder,
            network=self.network,
            recipe=self.recipe,
            clip_space=examples.foreign is None,
            prior_like_clips=examples.foreign is not None and settings.prior.uses_moments,
            train=examples.train,
            val=examples.val,
            about=self._about(examples.foreign),
            title=_title(settings),
            start=self.start,
        )
        device = devices.training_device(settings)
        processes = settings.train.processes or (devices.gpu_count() if device == "cuda" else 1)
        return Trained(folder, **train(job, device, processes, self.on_share or (lambda *_: None)))

    def _about(self, foreign: str | None) -> dict[str, Any]:
        """What the checkpoint records about its inputs."""
        in_use = encoders(self.settings, self.workspace, foreign)
        return {
            "encoders": {role: encoder._asdict() for role, encoder in in_use.items()},
            "sampling": self.settings.video.sampling,
            "prior": self.settings.prior.source,
            "priors": prior_provenance(self.settings),
            "fine_tuned_from": self.start.content if self.start else None,
        }


def _stored_examples(data: Dataset, upstream: Upstream, demand: Demand) -> tuple[dict[str, list[Example]], bool]:
    """The examples of `train` and `val` whose rows are stored, and whether others still wait for theirs."""
    ready: dict[str, list[Example]] = {"train": [], "val": []}
    is_waiting = False
    videos = {video: VideoKeys.of(video, upstream) for video in data.videos}
    durations_s = upstream["embed-videos"].column("duration_s")
    for item in data.items:
        if item.split in ready and item.video and item.status == "ok" and item.query.spans:
            duration_s = durations_s.get(videos[item.video].features, math.inf)
            spans_s = [(start_s, end_s) for start_s, end_s in item.query.valid_spans if start_s < duration_s]
            if not spans_s:  # Clamped to the video, they would teach that its last instant is the answer.
                continue
            example = Example(QueryKeys.of(item, item.video, upstream), videos[item.video], spans_s)
            state = demand.ledger.state(*example.query, *example.video)
            if state is None:
                ready[item.split].append(example)
            elif state == PENDING:
                is_waiting = True
    return ready, is_waiting


def _title(settings: Settings) -> str:
    """What tells one model's training curves from another's."""
    parts = {"seed": settings.train.seed, "prior": settings.prior.source}
    parts |= settings.model.model_dump(exclude_none=True, exclude={"checkpoint"})
    title = ",".join([settings.dataset.name, *(f"{key}={value}" for key, value in parts.items())])
    return re.sub(r"[^\w=,.-]", "_", title, flags=re.ASCII)[:200]


def check_inputs(data: Dataset, settings: Settings, workspace: Workspace) -> list[str]:
    """Raises `UserError` unless `data` suits the model. Returns notes."""
    stage = Train(settings, workspace)
    if settings.is_trained and not stage.only_copies:
        _check_training_split(data, settings)
    foreign = foreign_encoder(data, settings, workspace)
    if stage.start:
        check_data(stage.start, settings, workspace, foreign)
    if not foreign:
        return []
    if not settings.is_trained:
        raise UserError(f"`zero-shot` needs CLIP features, and dataset.features come from {foreign}; train `default`")
    return [f"the features come from {foreign}, so the parts that compare clips with CLIP vectors are off"]


def _check_training_split(data: Dataset, settings: Settings) -> None:
    timed = [item for item in data.annotated if item.split == "train" and item.query.valid_spans]
    if not timed:
        raise UserError(
            "dataset.train: there are no moments to train on; "
            "give some, name a trained model in model.checkpoint, or set model.preset=zero-shot"
        )
    if not any(item.video and item.status == "ok" for item in timed):
        folder = settings.dataset.videos or settings.dataset.features
        raise UserError(f"dataset.train: none of the videos that its moments lie in is in {folder}")
