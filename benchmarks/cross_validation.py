"""Chooses between designs without the held-out split: three folds of Charades' training queries, by actor."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.pipeline.run import Pipeline

from .inputs import dataset
from .measure import real_data, report

FOLDS = 3


def main(work: Path) -> None:
    """`DESIGNS` holds overrides, such as `model.members=1;model.layers=1,evaluation.corpus=false`."""
    folds = folds_by_actor()
    for design in os.environ.get("DESIGNS", ";model.regression=false").split(";"):
        overrides = [setting for setting in design.split(",") if setting]
        by_fold = [measure(work, folds, held_out, overrides) for held_out in folds]
        sizes = [len(fold) for fold in folds]
        means = {name: float(np.average([figures[name] for figures in by_fold], weights=sizes)) for name in by_fold[0]}
        report(design or "default", **means)


def folds_by_actor() -> list[list[str]]:
    """The annotations' lines, in folds of about equal size that share no actor."""
    actor_of_video = json.loads((real_data() / "charades/actor_of_video.json").read_text())
    lines = (real_data() / "charades/train.txt").read_text().splitlines()
    actors = [actor_of_video[line.split()[0]] for line in lines]
    folds: list[list[str]] = [[] for _ in range(FOLDS)]
    for actor, _ in Counter(actors).most_common():
        smallest = min(folds, key=len)
        smallest.extend(line for line, line_actor in zip(lines, actors, strict=True) if line_actor == actor)
    return folds


def measure(work: Path, folds: list[list[str]], held_out: list[str], overrides: list[str]) -> dict[str, float]:
    train, test = work / "fold-train.txt", work / "fold-test.txt"
    train.write_text("\n".join(line for fold in folds if fold is not held_out for line in fold))
    test.write_text("\n".join(held_out))
    # As `test`, the held-out fold has no say in which epoch is kept.
    settings = dataset("charades", dataset__train=train, dataset__test=test, dataset__val=None)
    pipeline = Pipeline(override(settings, overrides), Workspace(work / "workspace"), kind="pilot")
    figures = {
        f"{row['task'].upper()} {metric}": row[metric]
        for row in pipeline.run().headline()
        for metric in ("R1@0.5", "R1@0.7", "R1")
        if metric in row
    }
    seconds = pipeline.stages["train"].table.read([pipeline.model_key or ""], "seconds")
    return figures | {"training_s": sum(seconds.values())}
