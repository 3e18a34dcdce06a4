"""Chooses between designs without the validation split: three folds of Charades' training queries, by actor."""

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
    actors = json.loads((real_data() / "charades/actor_of_video.json").read_text())
    lines = (real_data() / "charades/train.txt").read_text().splitlines()
    folds: list[list[str]] = [[] for _ in range(FOLDS)]
    for actor, _ in Counter(actors[line.split()[0]] for line in lines).most_common():
        min(folds, key=len).extend(line for line in lines if actors[line.split()[0]] == actor)
    for design in os.environ.get("DESIGNS", ";model.regression=false").split(";"):
        recalls = []
        for held_out in folds:
            (work / "fold-train.txt").write_text(
                "\n".join(line for fold in folds if fold is not held_out for line in fold)
            )
            (work / "fold-test.txt").write_text("\n".join(held_out))
            # As `test`, the held-out fold has no say in which epoch is kept.
            files = {
                "dataset__train": work / "fold-train.txt",
                "dataset__test": work / "fold-test.txt",
                "dataset__val": None,
            }
            settings = override(dataset("charades", **files), list(filter(None, design.split(","))))
            pipeline = Pipeline(settings, Workspace(work / "workspace"), kind="pilot")
            figures = {
                f"{row['task'].upper()} {metric}": row[metric]
                for row in pipeline.run().headline()
                for metric in ("R1@0.5", "R1@0.7", "R1")
                if metric in row
            }
            seconds = pipeline.stages["train"].table.read([pipeline.model_key or ""], "seconds").values()
            recalls.append(figures | {"training_s": sum(seconds)})
        means = np.average([list(figures.values()) for figures in recalls], 0, [len(fold) for fold in folds])
        report(design or "default", **dict(zip(recalls[0], means.tolist(), strict=True)))
