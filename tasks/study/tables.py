"""The study's tables. A figure `NAME` comes with `NAME sd` over seeds, and an interval, `NAME low` to `NAME high`."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..evaluation import results
from ..evaluation.scores import Scores, bootstrap, over_seeds
from .runs import Seeds, Table
from .study import Study
from .variants import FULL

MEMORY_FILE = "media/memory.json"
RECALLS = ("R1@0.5", "R1@0.7")


def headline_rows(study: Study) -> Table:
    """Ours, the other systems and, for the same data set, the paper's figures."""
    full, rows = study.runs[FULL], []
    own = next((run.record.name for run in full.values() if run.record.name not in (None, *study.named)), "this run")
    systems = [(own, full), *study.named.items(), *((n, s) for n, s in study.runs.items() if n == "zero-shot")]
    for task in results.TASKS:
        for name, seeds in systems:
            if scores := study.scores(seeds, task):
                about = {"seeds": len(scores), "split": study.split, "held out": study.is_held_out(seeds)}
                about |= _oracle_mark(seeds)
                change = _change(scores, study.scores(full, task)) if name in study.named else {}
                rows += _system(name, task, list(scores.values()), about, change)
        for name, tasks in study.files.items():
            rows += _system(name, task, [tasks[task]], {"split": study.split}, {}) if task in tasks else []
        if task == "svmr" and (paper := study.published("results")):
            for name, values in paper["systems"].items():
                figures = dict(zip(paper["metrics"], values, strict=True))
                rows.append({"system": f"{name} (published)", "task": "SVMR"} | figures)
    return rows


def ablation_rows(study: Study) -> Table:
    """Single-video recall, and each variant's paired difference from `full`."""
    rows, full = [], study.scores(study.runs[FULL])
    for name, seeds in study.runs.items():
        scores = study.scores(seeds)
        row = {"variant": name, "seeds": len(seeds)} | _estimates("", list(scores.values()))
        row |= _change(scores, full) if name != FULL else {}
        row |= {f"published {m}": v for m, v in zip(RECALLS, study.published("ablations").get(name, ()), strict=False)}
        rows.append(row | {"split": study.split, "held out": study.is_held_out(seeds)} | _oracle_mark(seeds))
    return rows


def subset_rows(study: Study) -> Table:
    seeds = list(study.scores(study.runs[FULL]).values())
    verbs = results.verb_counts(study.workspace, study.rows, seeds[0].queries)
    study.main.require("decompose", (row["decompose_key"] for row in study.rows))
    parts = [scores.subsets(verbs) for scores in seeds]
    table = [{"subset": name} | _recalls([own[name] for own in parts]) for name in parts[0] if name != "answered"]
    if paper := study.published("multi_verb"):
        table.append({"subset": "multi-verb (published)"} | dict(zip(RECALLS, paper, strict=True)))
    return table


def length_rows(study: Study) -> Table:
    """Recall by the number of clips in the video, for each backbone."""
    keys = {video["video_id"]: video["features_key"] for video in study.main.part("videos")}
    clips = study.main.read("embed-videos", [keys.get(row["video_id"]) for row in study.rows], "clips")
    rows = []
    for name in (name for name in study.runs if study.variants[name].group in (FULL, "backbone")):
        seeds = list(study.scores(study.runs[name]).values())
        counts = [clips.get(keys.get(query.video) or "", 0) for query in seeds[0].queries]
        bounds = np.array([count and 1 << (count - 1).bit_length() for count in counts])
        for bound in np.unique(bounds).tolist():
            parts = [scores.take(np.flatnonzero(bounds == bound)) for scores in seeds]
            rows.append({"variant": name, "clips up to": bound or "no video"} | _recalls(parts))
    return rows


def training_rows(seeds: Seeds) -> Table:
    return [epoch | {"seed": seed} for seed, run in seeds.items() for epoch in run.history]


def memory_rows(study: Study) -> Table:
    if not study.workspace.exists(MEMORY_FILE):
        return []
    measured = json.loads(study.workspace.read(MEMORY_FILE))
    curves = {f"{name} ({measured['device']})": points for name, points in measured["curves"].items()}
    curves |= {f"{name} (published)": points for name, points in study.published("memory").items()}
    return [{"model": name, "clips": clips, "GB": gb} for name, points in curves.items() for clips, gb in points]


def _oracle_mark(seeds: Seeds) -> dict[str, bool]:
    return {"oracle": True} if any(run.record.oracle for run in seeds.values()) else {}


def _system(name: str, task: str, seeds: list[Scores], about: dict[str, Any], change: dict[str, float]) -> Table:
    """Its row over all queries and, unless it answered them all, another over those that it did."""

    def row(label: str, parts: list[Scores]) -> dict[str, Any]:
        figures = over_seeds([scores.unrounded_means() for scores in parts])
        return {"system": label, "task": task.upper(), "queries": len(parts[0].queries)} | figures | about

    answered = np.flatnonzero(np.all([scores.answered for scores in seeds], 0))
    if len(answered) in (0, len(seeds[0].queries)):
        return [row(name, seeds) | change]
    return [row(name, seeds) | change, row(f"{name} (answered only)", [scores.take(answered) for scores in seeds])]


def _change(scores: dict[int, Scores], base: dict[int, Scores]) -> dict[str, float]:
    """Each seed against the same seed of `base`."""
    pairs = [own.minus(base[seed]) for seed, own in scores.items() if seed in base]
    return _estimates("change in ", pairs) | {"pairs": len(pairs)} if pairs else {}


def _estimates(label: str, seeds: Sequence[Scores]) -> dict[str, float]:
    metrics = [metric for metric in (*RECALLS, "R1") if metric in seeds[0].values]
    found = over_seeds([{label + metric: scores.unrounded_means()[metric] for metric in metrics} for scores in seeds])
    for metric, (low, high) in bootstrap(seeds).items():
        found |= {f"{label}{metric} low": low, f"{label}{metric} high": high} if metric in metrics else {}
    return found


def _recalls(seeds: Sequence[Scores]) -> dict[str, Any]:
    means = [scores.unrounded_means() for scores in seeds]
    return {"queries": len(seeds[0].queries)} | over_seeds([{name: own[name] for name in RECALLS} for own in means])
