"""The `train` stage: one row, whose key hashes every example and the recipe."""

import dataclasses
from collections.abc import Container, Iterable, Iterator
from typing import Any, ClassVar

import pyarrow as pa

from ...base.errors import UserError
from ..engine import residents
from ..engine.build import Build
from ..engine.stage import BLOCKED, PENDING, Demand, Result, Row, Stage, attempt
from ..video.imported import foreign_encoder
from .keys import Example, QueryKeys, VideoKeys


def model_folder(key: str) -> str:
    return f"media/models/{key}"


def encoders(stage: Stage, foreign: str | None = None) -> dict[str, dict[str, Any]]:
    """What makes each kind of vector. A checkpoint records it."""
    settings = stage.settings.encoder
    clip = {"name": settings.model, "identity": stage.clip_identity()}
    speech = {"name": settings.sentence_model, "identity": stage.model_identity(settings.sentence_model)}
    return {"clips": {"name": foreign, "identity": foreign} if foreign else clip, "text": clip, "subtitles": speech}


class Train(Stage):
    name = "train"
    needs = ("embed-priors", "embed-text", "embed-videos")
    columns: ClassVar = {"folder": pa.string(), "best_epoch": pa.int32(), "history": pa.string(), "clamped": pa.int32()}
    _examples = 0

    def identity(self) -> Any:
        return [dataclasses.asdict(self.settings.model.network), dataclasses.asdict(self.settings.recipe)]

    def family(self) -> str:
        return "moments"

    def typical_seconds(self) -> float:
        network = self.settings.model.network
        size = network.members * network.layers * network.expand * (network.width / 128) ** 2
        return 5 + self._examples * self.settings.recipe.epochs * (0.0005 + 0.0003 * size)

    def missing(self, keys: Iterable[str], stored: Container[str]) -> set[str]:
        keys, files = set(keys), {"model.json", "model.safetensors"}
        return super().missing(keys, stored) | {
            key for key in keys if files - self.workspace.list(model_folder(key)).keys()
        }

    def check(self, build: Build) -> None:
        processes = self.settings.train.processes or 1
        if residents.device(self.settings) == "cuda" and processes > residents.gpu_count():
            raise UserError(f"train.processes is {processes}, but there are {residents.gpu_count()} GPUs")

    def bind(self, build: Build, demand: Demand) -> None:
        build.foreign_encoder = foreign_encoder(build)
        if build.trains:
            self._check_inputs(build)
        if not self.settings.is_trained:
            return
        examples: dict[str, list[Example]] = {"train": [], "val": []}
        states = set()
        for item in build.items:
            if item.split in examples and item.video and item.status == "ok" and item.query.spans:
                example = Example(QueryKeys.of(item, item.scopes[0]), VideoKeys.of(item.video), item.query.valid_spans)
                states.add(state := build.ledger.state(*example.query, *example.video))
                examples[item.split] += [example] * (state is None)
        self._examples = sum(item.split == "train" for item in build.items)
        if PENDING in states or not examples["train"]:
            build.model_key = demand.unready("model", PENDING if PENDING in states else BLOCKED)
            return
        content = [[(*e.query, *e.video, e.spans_s) for e in group] for group in examples.values()]
        inputs = [build.foreign_encoder, self.settings.train.processes or 1]
        build.model_key = demand.add("the model", [content, inputs], (examples, build.foreign_encoder))

    def absorb(self, build: Build) -> None:
        for clamped in self.table.read([build.model_key or ""], "clamped").values():
            if clamped:
                build.note(f"{clamped} training moments end after their video, and were clamped to it")

    def compute(self, rows: list[Row]) -> Iterator[Result]:
        return (attempt(self._train, row) for row in rows)

    def _train(self, row: Row) -> Result:
        from .distributed import train
        from .loop import Job

        settings, device = self.settings, residents.device(self.settings)
        processes = settings.train.processes or (residents.gpu_count() if device == "cuda" else 1)
        (examples, foreign), folder = row.input, model_folder(row.key)
        about = {"encoders": encoders(self, foreign), "prior": settings.prior.source}
        job = Job(self.workspace, folder, settings.model.network, settings.recipe, not foreign, **examples, about=about)
        return train(job, device, processes) | {"folder": folder}

    def _check_inputs(self, build: Build) -> None:
        trains = any(item.split == "train" and item.status == "ok" and item.query.spans for item in build.items)
        if self.settings.is_trained and not trains:
            raise UserError("dataset.train: there are no moments to train on; give some, or set model.preset=zero-shot")
        foreign = build.foreign_encoder
        if foreign and not self.settings.is_trained:
            raise UserError(
                f"`zero-shot` needs CLIP features, and dataset.features come from {foreign}; train `default`"
            )
        if foreign:
            build.note(f"the features come from {foreign}, so the parts that compare clips with CLIP vectors are off")
