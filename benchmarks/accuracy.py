"""Recall on splits that choose nothing, beside a baseline that never reads the query."""

import itertools
from pathlib import Path

import numpy as np
from mamba_vmr.model.retrieval.metrics import Ranking, moment_values
from mamba_vmr.search.settings import ENCODER
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.pipeline.run import Pipeline

from .inputs import dataset
from .measure import report

RECALLS = ("R1@0.5", "R1@0.7", "mIoU")


def main(work: Path) -> None:
    workspace = Workspace(work / "workspace")
    for preset in ("zero-shot", "default"):
        measure(workspace, "charades", preset)
        measure(workspace, "reels", preset)
        measure(workspace, "reels", preset, encoder__model=ENCODER, video__sampling="shots")
    measure(workspace, "activitynet", "zero-shot")


def measure(workspace: Workspace, name: str, preset: str, **overrides: str) -> None:
    title, runs, training_s = ", ".join([name, preset, *overrides.values()]), [], []
    held_out = {"dataset__test": dataset(name).dataset.val, "dataset__val": None}
    for seed in range(3 if preset == "default" else 1):
        pipeline = Pipeline(dataset(name, model__preset=preset, train__seed=seed, **held_out, **overrides), workspace)
        runs.append({(m["task"], m["subset"], m["metric"]): m["value"] for m in pipeline.run().metrics})
        training_s += pipeline.stages["train"].table.read([pipeline.model_key or ""], "seconds").values()
    for task, subset in dict.fromkeys(key[:2] for key in runs[0]):
        if subset in ("all", "answered") or (task == "svmr" and subset.startswith("type")):
            metrics = ("R1", "R10") if task == "vr" else RECALLS
            means = {metric: float(np.mean([run[task, subset, metric] for run in runs])) for metric in metrics}
            report(f"{title}, {task}, {subset}", **means)
    if training_s:
        report(title, training_s=float(np.mean(training_s)))
    elif not overrides:
        query_blind(name, pipeline)


def query_blind(name: str, pipeline: Pipeline) -> None:
    """The one stretch, as shares of the video, that does best on the training split. Without one, on `test` itself."""
    items = [item for item in pipeline.data.items if item.status == "ok"]
    videos = pipeline.bound["embed-videos"]
    durations = videos.column("duration_s")

    def recalls(shares: tuple[float, float], group: list) -> dict[str, float]:
        answers = [np.array([[*np.multiply(shares, durations[videos.keys[item.video]]), 0]]) for item in group]
        values = moment_values(Ranking.of(answers), [item.query.spans for item in group])
        return {metric: 100 * float(values[metric].mean()) for metric in RECALLS}

    for kind in dict.fromkeys(item.query.type for item in items):
        train, val = ([i for i in items if (i.split, i.query.type) == (split, kind)] for split in ("train", "test"))
        choices = itertools.combinations(np.linspace(0, 1, 21), 2)
        best = max(choices, key=lambda shares: recalls(shares, train or val)["R1@0.5"])
        report(f"{name}, query-blind, {kind or 'all'}", **recalls(best, val))
