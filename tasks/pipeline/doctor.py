"""Tries each real part that a config needs, on a few rows, in a workspace that is thrown away."""

import collections
import importlib
import importlib.util
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ...base.imports import import_alone
from ...model.encoders.hub import Model
from ...storage import pins
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..datasets.sample import write_sample
from ..engine import cards, devices, residents
from ..engine.config import Overrides, load_settings, override
from ..engine.dataset import Dataset, Item, Scope, Video
from ..engine.encoders import picture_encoder, sentence_encoder
from ..engine.models import pinned
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..priors.folder import ClipFolder
from ..priors.render import Render
from . import graph
from .run import Pipeline

QUERIES = 4
LIBRARIES = ("av", "diffusers", "duckdb", "onnxruntime", "open_clip", "prefect", "sentence_transformers")
HERE = {"run.scheduler": None, "run.workers": None, "language.backend": "builtin"}
"""The trials run in this process, and only `language` depends on the server."""
BRIEFLY = {"prior.source": "storyboard", "train.epochs": 1}


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    seconds: float
    detail: str
    """What was found, or the cause and the cure."""


def examine(config: str | None, overrides: Overrides, workspace: Workspace, observer: Observer) -> Iterator[Finding]:
    """Without a `config`, the install is tried on the demo's sample. `workspace` is only read."""
    with tempfile.TemporaryDirectory(prefix="mamba-vmr-doctor-") as folder:
        if not config:
            yield (install := _try("install", _install, "run `pip install --force-reinstall` on mamba-vmr's folder"))
            if not install.passed:
                return
        settings = load_settings(config or write_sample(Path(folder, "sample"), videos=4), overrides)
        doctor = Doctor(settings, workspace, Workspace(Path(folder, "workspace")), observer)
        for name, check, cure in doctor.checks():
            yield _try(name, check, cure)


def _try(name: str, check: Callable[[], str], cure: str) -> Finding:
    """`cure` is for an error whose message has none."""
    started, passed = time.perf_counter(), False
    try:
        detail, passed = check(), True
    except UserError as error:
        detail = str(error) if ";" in str(error) else f"{error}; {cure}"
    except Exception as error:  # Finding these is its job, and the other parts are still tried.
        detail = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}; {cure}"
    finally:
        residents.release()
    return Finding(name, passed, round(time.perf_counter() - started, 1), detail)


def _install() -> str:
    import torch

    for name in LIBRARIES:
        importlib.import_module(name)
    gpus = [torch.cuda.get_device_name(number) for number in range(devices.gpu_count())]
    if devices.apple_gpu().usable:
        gpus.append("Apple's GPU")
    detail = f"Python {platform.python_version()}, torch {torch.__version__}, {', '.join(gpus) or 'no GPU'}"
    problem = devices.nvidia_cards().problem or devices.apple_gpu().problem
    return f"{detail}; a GPU cannot be used, because {problem}" if problem else detail


class Doctor:
    def __init__(self, settings: Settings, workspace: Workspace, scratch: Workspace, observer: Observer) -> None:
        self.settings, self.workspace, self.scratch, self.observer = settings, workspace, scratch, observer
        self.has_videos = bool(settings.dataset.videos or settings.dataset.features)
        self._settings = override(settings, HERE)
        self._data: Dataset | None = None
        self._row_bytes: dict[tuple[str, type], float] = {}
        scratch.create()
        for pin in pins.every(workspace):
            pins.record(scratch, pin)

    def checks(self) -> Iterator[tuple[str, Callable[[], str], str]]:
        settings = self.settings
        yield "data", self.data, "correct the [dataset] section, or set MAMBA_VMR_DATA"
        yield "weights", self.weights, "check the models' names and the network"
        if settings.language.backend == "server":
            yield "language", self.language, "check the [language] section, or set language.backend=builtin"
        if settings.prior.is_rendered:
            yield "render", self.render, "check the [prior] section, or set prior.source=storyboard"
        elif settings.prior.source == "folder" or (settings.prior.uses_moments and self.has_videos):
            yield "prior", self.prior, "check the [prior] section, or set prior.source=storyboard"
        yield "encoder", self.encoder, "check the [encoder] section and the files named"
        if settings.is_trained and settings.model.network.backbone == "mamba":
            yield "kernel", self.kernel, "run `make mamba-ssm`, or uninstall mamba-ssm to use the PyTorch scan"
        if settings.is_trained and self.has_videos:
            yield "training", self.training, "check the [model] and [train] sections"
        yield "disk", self.disk, "choose another place with --workspace"

    def data(self) -> str:
        """If it cannot be read, the demo's sample stands in for it, so that the other parts are still tried."""
        try:
            self._data = data = load_dataset(self._settings, self.has_videos)
        except Exception:
            sample = load_settings(write_sample(Path(self.scratch.location).with_name("stand-in"), videos=4))
            self._settings, self.has_videos = self._settings.model_copy(update={"dataset": sample.dataset}), True
            raise
        found = f"{len(data.items)} queries, {sum(bool(video.source) for video in data.videos)} videos"
        return "; ".join(
            [f"{found}, {sum(bool(video.subtitles) for video in data.videos)} with subtitles", *data.notes]
        )

    def weights(self) -> str:
        """A gated model refuses even its small files, so the large ones wait for their own check."""
        settings, language = self.settings, self.settings.language

        def encoders() -> list[Model]:
            return [picture_encoder(settings, self.scratch).model, sentence_encoder(settings, self.scratch).model]

        def served() -> list[Model]:
            model = pinned(self.scratch, language.model, language.revision)
            model.folder("config.json")
            return [model]

        wanted: list[Callable[[], list[Model]]] = [encoders]
        if language.backend == "server" and not language.url:
            wanted.append(served)
        if settings.prior.is_rendered:
            wanted.append(Render(settings, self.scratch).check_models)
        models, problems = [], []
        for get in wanted:
            try:
                models += get()
            except UserError as error:
                problems.append(str(error))
        if problems:
            raise UserError(". Also ".join(problems))
        return ", ".join(f"{model.name}@{model.commit[:7]}" if model.commit else model.name for model in models)

    def language(self) -> str:
        from ..language.trial import try_server

        with cards.turn(self._settings, self.observer.note):
            return try_server(override(self._settings, {"language.backend": "server"}), self.scratch)

    def render(self) -> str:
        pilot = self._pilot({"language.match_subtitles": False, "prior.samples": 1}, ["embed-priors"], 1)
        return f"one clip in {pilot.tallies['render'].seconds:.0f} s, with loading and compiling"

    def prior(self) -> str:
        """A few queries cannot show that the whole data set has its clips or its true moments."""
        prior = self.settings.prior
        if prior.source != "folder":
            Pipeline(self._settings, self.scratch, graph.choose("pool-priors"))
            return f"the data set has the true moments that `{prior.source}` needs"
        data = load_dataset(self._settings, needs_videos=False)
        folder = ClipFolder(prior.folder, data)
        folder.check()
        files = [folder.find(scope, sample) for scope in data.scopes for sample in range(prior.sample_count)]
        return f"{prior.folder} has {len(files) - files.count(None)} of the {len(files)} clips"

    def encoder(self) -> str:
        stages = ["embed-text", "embed-priors"]
        if self.has_videos:
            stages.append("embed-videos")
        pilot = self._pilot(BRIEFLY, stages, QUERIES)
        videos = pilot.tallies["embed-videos"].computed
        return f"{len(pilot.data.items)} queries and {videos} videos, on {devices.device(self.settings)}"

    def kernel(self) -> str:
        from ...model.network import scan

        device = devices.training_device(self.settings)
        triton = device == "cuda" and bool(importlib.util.find_spec("mamba_ssm"))
        if triton:
            import_alone(scan.KERNELS)
        with cards.turn(self._settings, self.observer.note):
            if not (error := scan.largest_error(device)) < 0.02:
                raise UserError(f"the scan is {error:.0%} off its reference")
        found = "mamba-ssm's kernel" if triton else f"the PyTorch scan on {device}"
        hint = "; `make mamba-ssm` adds a faster one" if device == "cuda" and not triton else ""
        return f"{found} is within {error:.0e} of its reference, with gradients{hint}"

    def training(self) -> str:
        pilot = self._pilot(BRIEFLY, ["train"], QUERIES)
        return f"an epoch of {sum(item.split == 'train' for item in pilot.data.items)} queries"

    def disk(self) -> str:
        """Each stage's rows are taken to be as large as those tried. Vectors are also cached, so tables count twice."""
        data, workspace = self._data, self.workspace
        if not data:
            raise UserError("the build's size depends on the data; mend that first")
        clips = len(data.scopes) * (self.settings.prior.sample_count if self.settings.prior.uses_clips else 1)
        counts = {Item: len(data.items), Scope: clips, Video: len(data.videos)}
        whole = sum(size * counts.get(kind, 1) for (_, kind), size in self._row_bytes.items())
        if self.settings.prior.is_rendered and ("render", Scope) not in self._row_bytes:
            whole += Render.typical_bytes * counts[Scope]
        needs = f"the whole build takes about {_size(whole)}"
        if not workspace.is_local:
            return f"{needs} of {workspace.location}"
        held = sum(size for folder in ("tables", "media", "cache") for _, size in workspace.walk(folder))
        place = next(path for path in (Path(workspace.location), *Path(workspace.location).parents) if path.exists())
        tempfile.TemporaryFile(dir=place).close()
        if whole - held > (free := shutil.disk_usage(place).free):
            raise UserError(f"{needs}, and {place} has {_size(free)} free; make room, or give another --workspace")
        return f"{needs}, and {place} has {_size(free)} free"

    def _pilot(self, changes: dict[str, Any], stages: list[str], queries: int) -> Pipeline:
        pilot = Pipeline(override(self._settings, changes), self.scratch, graph.with_ancestors(stages), limit=queries)
        pilot.check()
        summary = pilot.run(observer=self.observer)
        for failure in summary.failures:
            raise UserError(f"{failure.stage} failed on {failure.subject}: {failure.message}")
        if summary.problem:
            raise UserError(summary.problem)
        for name in pilot.chosen:
            self._weigh(pilot, name)
        return pilot

    def _weigh(self, pilot: Pipeline, name: str) -> None:
        stage, keys = pilot.stages[name], collections.defaultdict(set)
        for subject, key in pilot.bound[name].keys.items():
            keys[type(subject)].add(key)
        for kind, row_keys in keys.items():
            size = 2 * sum(part.nbytes for part in stage.table.scan(row_keys))
            size += sum(len(self.scratch.read(file)) for key in row_keys for file in stage.files(key))
            self._row_bytes[name, kind] = size / len(row_keys)


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"
