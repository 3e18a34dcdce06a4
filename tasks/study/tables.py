"""The study's tables, from the builds stored for a config."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...storage.workspace import Workspace
from ..engine.settings import Settings
from ..evaluation import results
from ..evaluation.scores import Scores
from .ablation import FULL, variants
from .runs import Run, Table, find_runs

MEMORY_FILE = "media/memory.json"
RECALLS = ("R1@0.5", "R1@0.7")


@dataclass(frozen=True)
class Study:
    settings: Settings
    main: Run
    runs: dict[str, list[Run]]
    """For each variant, a run for each seed."""

    def svmr(self, variant: str) -> Scores:
        return Scores.average([run.svmr[0] for run in self.runs[variant]])

    @property
    def published(self) -> dict[str, Any]:
        return tomllib.loads(Path(__file__).with_name("published.toml").read_text())

    @property
    def dataset(self) -> str:
        return self.settings.dataset.name.lower()


def load_study(settings: Settings, workspace: Workspace) -> Study:
    return Study(settings, *find_runs(settings, workspace))


def headline_rows(study: Study, others: dict[str, dict[str, dict[str, float]]]) -> Table:
    """Ours, other systems' scored predictions and, for the same data set, the paper's figures."""
    rows: Table = []
    for task in results.PLACES:
        if found := study.main.scores(task):
            rows.append(
                {"system": "this run", "task": task.upper(), "queries": len(found[0].queries)} | found[0].means()
            )
        rows += [
            {"system": name, "task": task.upper()} | tasks[task] for name, tasks in others.items() if task in tasks
        ]
        if task == "svmr" and (paper := study.published["results"].get(study.dataset)):
            for name, values in paper["systems"].items():
                rows.append(
                    {"system": f"{name} (published)", "task": "SVMR"} | dict(zip(paper["metrics"], values, strict=True))
                )
    return rows


def ablation_rows(study: Study) -> Table:
    """Single-video recall, the mean over seeds, and each variant's paired difference from `full`."""
    rows, paper = [], study.published["ablations"].get(study.dataset, {})
    for name, runs in study.runs.items():
        scores = study.svmr(name)
        difference = scores.minus(study.svmr(FULL))
        row: dict[str, Any] = {"variant": name, "seeds": len(runs)}
        for label, values in (("", scores), ("change in ", difference))[: 1 + (name != FULL)]:
            means, intervals = values.means(), values.intervals()
            for metric in RECALLS:
                row[label + metric] = means[metric]
                if intervals:
                    row[f"{label}{metric} low"], row[f"{label}{metric} high"] = intervals[metric]
        rows.append(
            row | {f"published {metric}": value for metric, value in zip(RECALLS, paper.get(name, ()), strict=False)}
        )
    return rows


def subset_rows(study: Study) -> Table:
    scores, rows = study.main.svmr
    subsets = scores.subsets(results.verb_counts(study.main.workspace, rows))
    study.main.require("decompose", (row["decompose_key"] for row in rows))
    table = [_recalls({"subset": name}, part) for name, part in subsets.items()]
    if paper := study.published["multi_verb"].get(study.dataset):
        table.append({"subset": "multi-verb (published)"} | dict(zip(RECALLS, paper, strict=True)))
    return table


def length_rows(study: Study) -> Table:
    """Recall by the number of clips in the video, for each backbone."""
    keys = {video["video_id"]: video["features_key"] for video in study.main.part("videos")}
    clips = study.main.read("embed-videos", [keys[row["video_id"]] for row in study.main.svmr[1]], "clips")
    rows = []
    for name in (name for name in study.runs if name == FULL or variants()[name].group == "backbone"):
        scores = study.svmr(name)
        bounds = 2 ** np.ceil(np.log2([clips.get(keys[query.video], 1) for query in scores.queries])).astype(int)
        for bound in np.unique(bounds).tolist():
            rows.append(_recalls({"variant": name, "clips up to": bound}, scores.take(np.flatnonzero(bounds == bound))))
    return rows


def memory_rows(study: Study) -> Table:
    workspace = study.main.workspace
    if not workspace.exists(MEMORY_FILE):
        return []
    measured = json.loads(workspace.read(MEMORY_FILE))
    curves = {f"{name} ({measured['device']})": points for name, points in measured["curves"].items()}
    if study.dataset == "tvr":
        curves |= {f"{name} (published)": points for name, points in study.published["memory"].items()}
    return [{"model": name, "clips": clips, "GB": gb} for name, points in curves.items() for clips, gb in points]


def _recalls(label: dict[str, Any], scores: Scores) -> dict[str, Any]:
    return label | {"queries": len(scores.queries)} | {metric: scores.means()[metric] for metric in RECALLS}
