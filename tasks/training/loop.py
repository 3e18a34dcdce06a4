"""The training loop: early stopping, averaged weights, and a state to resume from after every epoch."""

import contextlib
import copy
import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ...base.errors import RowError
from ...model.network.config import Inputs, NetworkConfig
from ...model.network.moments import MomentModel
from ...model.retrieval.batches import by_length, locate
from ...model.retrieval.metrics import Ranking, moment_values
from ...storage.workspace import Workspace
from ..engine.settings import Recipe
from .batches import Batches, load_examples
from .checkpoints import to_checkpoint, to_model
from .curves import save_curves
from .keys import Example
from .saved import Checkpoint

log = logging.getLogger(__name__)

WARM_UP_STEPS = 30
MOST_EPOCHS_FOR_STEPS = 30
STOPPING_METRIC = "SumR@0.7"


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    folder: str
    network: NetworkConfig
    recipe: Recipe
    clip_space: bool
    train: list[Example]
    val: list[Example]
    about: dict[str, Any]
    title: str
    prior_like_clips: bool = False
    start: Checkpoint | None = None
    """The model to fine-tune."""


Progress = Callable[[float, str], None]
"""Hears what share of the epochs is done, and a line that says so."""


class Trainer:
    def __init__(self, job: Job, device: torch.device, rank: int = 0, processes: int = 1) -> None:
        self.job, self.device, self.rank, self.processes = job, device, rank, processes
        recipe = job.recipe
        self.val = load_examples(job.workspace, job.val)
        self.batches = batches = Batches(job.workspace, job.train, recipe, job.network.events_as_steps)
        torch.manual_seed(recipe.seed)
        self.model = self._first_model()
        self.averaged = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), weight_decay=recipe.weight_decay, fused=True)
        # A small data set gets more epochs, so that it still gets enough steps.
        self.epochs = max(recipe.epochs, min(math.ceil(recipe.min_steps / batches.per_epoch), MOST_EPOCHS_FOR_STEPS))
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}

    def _first_model(self) -> MomentModel:
        """The model before any step: a new one or `job.start`, with its linear parts fitted to the data."""
        job, batches = self.job, self.batches
        model = MomentModel(job.network, self._inputs()).to(self.device)
        if job.start:
            # Only a layer for subtitles can be missing, if the earlier data had none.
            model.load_state_dict(to_model(job.start).state_dict(), strict=False)
        else:
            groups = by_length(batches.lengths, 64)
            some_groups = groups[:: max(1, len(groups) // 64)]
            model.fit_statistics(batches.collate(group, self.device)[:2] for group in some_groups)
        if job.network.regression:
            model.fit_regressions(batches.sample(self.device), len(job.train))
        return model

    def _inputs(self) -> Inputs:
        job, video, query = self.job, self.batches.videos[0], self.batches.queries[0]
        sentence_width = job.start.inputs.sentence_width if job.start else 0
        if any(len(video.lines) for video in self.batches.videos):
            sentence_width = query.sentences.shape[1]
        return Inputs(
            clip_width=video.clips.shape[1],
            text_width=query.texts.shape[1],
            sentence_width=sentence_width,
            clip_space=job.clip_space,
            clip_seconds=video.clock.clip_seconds,
            prior_like_clips=job.prior_like_clips,
        )

    def run(self, progress: Progress) -> dict[str, Any]:
        self._resume()
        resumed = f", resumed after epoch {len(self.history)}" if self.history else ""
        stepper = self.model
        if self.processes > 1:
            stepper = DistributedDataParallel(self.model, find_unused_parameters=True)
        patience = math.ceil(self.job.recipe.patience * self.epochs / self.job.recipe.epochs)
        while len(self.history) < self.epochs and len(self.history) - self.best_epoch < patience:
            progress(len(self.history) / self.epochs, f"epoch {len(self.history) + 1} of {self.epochs}{resumed}")
            started = time.perf_counter()
            record = [{"epoch": len(self.history) + 1, "loss": self._train_epoch(stepper)} | self._validate()]
            if self.processes > 1:
                torch.distributed.broadcast_object_list(record)
            self.history.append(record[0] | {"seconds": time.perf_counter() - started})
            if self.best_epoch == len(self.history):
                self.best = {name: value.to("cpu", copy=True) for name, value in self.averaged.state_dict().items()}
            if self.rank == 0:
                self._save()
                log.info("train: %s", ", ".join(f"{name} {value:.4g}" for name, value in self.history[-1].items()))
        return {
            "best_epoch": self.best_epoch,
            "history": json.dumps(self.history),
            "clamped": int(self.batches.clamped),
        }

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Of equal epochs, and without a validation split, the last."""
        ranked = [(record.get(STOPPING_METRIC, 0), record["epoch"]) for record in self.history]
        return int(max(ranked)[1]) if ranked else 0

    def _train_epoch(self, stepper: torch.nn.Module) -> float:
        recipe, epoch, on_gpu = self.job.recipe, len(self.history), self.device.type == "cuda"
        torch.manual_seed(int(np.random.default_rng([recipe.seed, epoch, self.rank, 1]).integers(2**62)))
        half = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        losses, parameters = [], list(self.model.parameters())
        batches = self.batches.epoch(epoch, self.device, self.processes)
        for step, batch in enumerate(batches, epoch * self.batches.per_epoch + 1):
            progress = min(1, step / (self.epochs * self.batches.per_epoch))
            rate = min(1, step / WARM_UP_STEPS) * (0.55 + 0.45 * math.cos(math.pi * progress))
            self.optimizer.param_groups[0]["lr"] = recipe.learning_rate * (rate if recipe.average else 1)
            with torch.autocast("cuda", torch.bfloat16) if half else contextlib.nullcontext():
                loss = stepper(*batch, slice(self.rank, None, self.processes))
            self.optimizer.zero_grad()
            loss.backward()
            # Every process has the same gradients by now, so all of them stop together.
            if not torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
                kept = (
                    f"epoch {self.best_epoch} is kept in {self.job.workspace.path(self.job.folder)}"
                    if epoch
                    else "no epoch had finished"
                )
                raise RowError(
                    "non-finite loss", f"training stopped in epoch {epoch + 1}, and {kept}; lower train.learning_rate"
                )
            self.optimizer.step()
            share = max(3 / (step + 2), 0.004) if recipe.average else 1.0
            torch._foreach_lerp_(list(self.averaged.parameters()), [p.detach() for p in parameters], share)
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    def _validate(self) -> dict[str, float]:
        if not self.job.val or self.rank:
            return {}
        ranking = Ranking.of([found.moments for found in locate(self.averaged, self.val)])
        values = moment_values(ranking, [e.spans_s for e in self.job.val])
        return {name: 100 * float(values[name].mean()) for name in ("R1@0.5", "R1@0.7", STOPPING_METRIC)}

    def _save(self) -> None:
        job = self.job
        about = job.about | {"epoch": self.best_epoch}
        to_checkpoint(self.model, self.best, job.recipe, about).store(job.workspace, job.folder)
        save_curves(job.workspace, f"{job.folder}/{job.title}", self.history)
        parts = {"model": self.model.state_dict(), "averaged": self.averaged.state_dict(), "best": self.best}
        parts |= {f"optimizer{index}": state for index, state in self.optimizer.state_dict()["state"].items()}
        state = {f"{part}/{name}": value.cpu() for part, values in parts.items() for name, value in values.items()}
        state["history/json"] = torch.frombuffer(bytearray(json.dumps(self.history).encode()), dtype=torch.uint8)
        job.workspace.write(f"{job.folder}/resume.safetensors", safetensors.torch.save(state))

    def _resume(self) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            state = safetensors.torch.load(self.job.workspace.read(f"{self.job.folder}/resume.safetensors"))
        except (FileNotFoundError, safetensors.SafetensorError):
            return
        for key, value in state.items():
            parts.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = value
        self.history, self.best = json.loads(parts.pop("history")["json"].numpy().tobytes()), parts.pop("best")
        self.model.load_state_dict(parts.pop("model"))
        self.averaged.load_state_dict(parts.pop("averaged"))
        moments = {int(part.removeprefix("optimizer")): values for part, values in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if self.rank == 0:
            self._save()
            log.info("train: resuming after epoch %d", len(self.history))
