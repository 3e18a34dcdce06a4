"""The `train` stage: one row, whose key hashes every example and the recipe."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import safetensors

from ...base.errors import UserError
from ...base.parts import is_part, part_identity
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.config import override
from ..engine.dataset import Dataset
from ..engine.demand import BLOCKED, PENDING, Bindings, Demand, Row, Upstream
from ..engine.settings import Settings
from ..engine.stage import Result, Stage, attempt
from ..retrieval.keys import QueryKeys, VideoKeys
from ..video.imported import foreign_encoder
from .keys import Example

MODEL = "the model"
"""What the stage's one key is bound to."""
Examples = tuple[dict[str, list[Example]], str | None]
"""Those of `train` and of `val`, and what made the features if they are outside the encoder's space."""


class Trained(NamedTuple):
    folder: str
    best_epoch: int
    history: str
    clamped: int


def model_folder(key: str) -> str:
    return f"media/models/{key}"


class Train(Stage[Examples, Trained]):
    name = "train"
    needs = ("embed-priors", "embed-text", "embed-videos")
    output = Trained
    _examples = 0

    def identity(self) -> Any:
        network = self.settings.model.network
        code = [part_identity("model.backbone", network.backbone)] if is_part(network.backbone) else []
        described = dataclasses.asdict(network)
        if not network.regression:  # That is the network of format 1, whose models keep their keys.
            del described["regression"]
        return [described, dataclasses.asdict(self.settings.recipe), *code]

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        network = self.settings.model.network
        size = network.members * network.layers * network.expand * (network.width / 128) ** 2
        return 5 + self._examples * self.settings.recipe.epochs * (0.0005 + 0.0003 * size)

    def measured_seconds(self) -> None:
        """An earlier model, such as a pilot's, may have had any number of examples."""

    def files(self, key: str) -> list[str]:
        return [f"{model_folder(key)}/model.json", f"{model_folder(key)}/model.safetensors"]

    def unsound(self, keys: set[str]) -> Iterator[str]:
        """Older rows do not record the size of their files, so the checkpoint is parsed."""
        for key in keys:
            about, weights = map(self.workspace.read, self.files(key))
            try:
                json.loads(about)
                safetensors.deserialize(weights)
            except (ValueError, safetensors.SafetensorError):
                yield key

    def check(self, data: Dataset) -> None:
        processes, network = self.settings.train.processes or 1, self.settings.model.network
        if is_part(network.backbone):
            from ...model.network.backbones import try_layer

            try_layer(network)
        if residents.device(self.settings) == "cuda" and processes > residents.gpu_count():
            raise UserError(f"train.processes is {processes}, but there are {residents.gpu_count()} GPUs")

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        if not self.settings.is_trained:
            return
        examples: dict[str, list[Example]] = {"train": [], "val": []}
        videos, states = {video: VideoKeys.of(video, upstream) for video in data.videos}, set()
        for item in data.items:
            if item.split in examples and item.video and item.status == "ok" and item.query.spans:
                example = Example(QueryKeys.of(item, item.video, upstream), videos[item.video], item.query.valid_spans)
                states.add(state := demand.ledger.state(*example.query, *example.video))
                examples[item.split] += [example] * (state is None)
        self._examples = sum(item.split == "train" for item in data.items)
        if state := demand.unready(MODEL, PENDING if PENDING in states else None if examples["train"] else BLOCKED):
            yield MODEL, state
            return
        content = [[(*e.query, *e.video[:3], e.spans_s) for e in group] for group in examples.values()]
        foreign, processes = foreign_encoder(data, self.settings, self.workspace), self.settings.train.processes or 1
        content = [content, [foreign, processes]]
        if key := self._of_format_1(content):
            demand.rows[key], demand.details[MODEL] = Row(key, MODEL, (examples, foreign)), "format 1"
        yield MODEL, key or demand.add(MODEL, content, (examples, foreign))

    def _of_format_1(self, content: Any) -> str | None:
        """The model that format 1 trained for this config. It serves until the user asks for today's."""
        model, stored = self.settings.model, self.table.keys()
        if model.regression is not None or not model.network.regression or digest(self.variant, content) in stored:
            return None
        key = digest(Train(override(self.settings, {"model.regression": False}), self.workspace).variant, content)
        if self.missing([key], stored):
            return None
        return key if json.loads(self.workspace.read(self.files(key)[0]))["format"] == 1 else None

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        if MODEL in demand.details:
            yield "this is the model that release 0.1 trained; model.regression=true trains a better one"
        if clamped := sum(demand.column("clamped").values()):
            yield f"{clamped} training moments end after their video, and were clamped to it"

    def compute(self, rows: list[Row[Examples]]) -> Iterator[Result[Trained]]:
        return (attempt(self._train, row) for row in rows)

    def _train(self, row: Row[Examples]) -> Trained:
        from .checkpoints import encoders
        from .distributed import train
        from .loop import Job

        settings, device = self.settings, residents.device(self.settings)
        processes = settings.train.processes or (residents.gpu_count() if device == "cuda" else 1)
        (examples, foreign), folder = row.input, model_folder(row.key)
        about = {"encoders": encoders(self, foreign), "prior": settings.prior.source}
        about["sampling"] = settings.video.sampling
        job = Job(
            self.workspace,
            folder,
            settings.model.network,
            settings.recipe,
            not foreign,
            **examples,
            about=about,
            title=_title(settings),
        )
        return Trained(folder, **train(job, device, processes, self.on_share or (lambda *_: None)))


def _title(settings: Settings) -> str:
    """What tells one model's training curves from another's."""
    stated = {"seed": settings.train.seed, "prior": settings.prior.source} | settings.model.model_dump(
        exclude_none=True
    )
    title = ",".join([settings.dataset.name, *(f"{key}={value}" for key, value in stated.items())])
    return re.sub(r"[^\w=,.-]", "_", title, flags=re.ASCII)[:200]


def check_inputs(data: Dataset, settings: Settings, workspace: Workspace) -> list[str]:
    """Raises `UserError` unless `data` suits the model. Returns notes."""
    trains = any(item.split == "train" and item.status == "ok" and item.query.spans for item in data.items)
    if settings.is_trained and not trains:
        raise UserError("dataset.train: there are no moments to train on; give some, or set model.preset=zero-shot")
    if not (foreign := foreign_encoder(data, settings, workspace)):
        return []
    if not settings.is_trained:
        raise UserError(f"`zero-shot` needs CLIP features, and dataset.features come from {foreign}; train `default`")
    return [f"the features come from {foreign}, so the parts that compare clips with CLIP vectors are off"]
