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
ESTIMATED_METRICS = (*RECALLS, "R1")
"""Those that get an interval and a paired change. `model/retrieval/metrics.py` names every metric."""


def headline_rows(study: Study) -> Table:
    """Ours, the other systems and, for the same data set, the paper's figures."""
    full = study.runs[FULL]
    systems = [(_name_of_main_run(study), full), *study.named.items()]
    if "zero-shot" in study.runs:
        systems.append(("zero-shot", study.runs["zero-shot"]))

    rows = []
    for task in results.TASKS:
        for name, seeds in systems:
            scores = study.scores(seeds, task)
            if not scores:
                continue
            about = {"seeds": len(scores)} | _caveats(study, seeds)
            change = _change(scores, study.scores(full, task)) if name in study.named else {}
            rows += _system_rows(name, task, list(scores.values()), about, change)
        for name, scores_by_task in study.files.items():
            if task in scores_by_task:
                rows += _system_rows(name, task, [scores_by_task[task]], about={"split": study.split}, change={})
        if task == "svmr":
            rows += _published_rows(study)
    return rows


def _name_of_main_run(study: Study) -> str:
    """The name that it was given, unless a compared run has that name too."""
    for run in study.runs[FULL].values():
        name = run.record.name
        if name is not None and name not in study.named:
            return name
    return "this run"


def _published_rows(study: Study) -> Table:
    paper = study.published("results")
    if not paper:
        return []
    rows = []
    for name, values in paper["systems"].items():
        figures = dict(zip(paper["metrics"], values, strict=True))
        rows.append({"system": f"{name} (published)", "task": "SVMR"} | figures)
    return rows


def ablation_rows(study: Study) -> Table:
    """Single-video recall, and each variant's paired difference from `full`."""
    full_scores = study.scores(study.runs[FULL])
    rows = []
    for name, seeds in study.runs.items():
        scores = study.scores(seeds)
        row: dict[str, Any] = {"variant": name, "seeds": len(seeds)}
        row |= _estimates("", list(scores.values()))
        if name != FULL:
            row |= _change(scores, full_scores)
        published = study.published("ablations").get(name, ())
        for metric, value in zip(RECALLS, published, strict=False):
            row[f"published {metric}"] = value
        rows.append(row | _caveats(study, seeds))
    return rows


def subset_rows(study: Study) -> Table:
    """Recall by query type and by the number of verbs."""
    seeds = list(study.scores(study.runs[FULL]).values())
    verb_counts = results.verb_counts(study.workspace, study.rows, seeds[0].queries)
    study.main.require("decompose", (row["decompose_key"] for row in study.rows))
    subsets_by_seed = [scores.subsets(verb_counts) for scores in seeds]
    rows = []
    for name in subsets_by_seed[0]:
        if name != "answered":
            rows.append({"subset": name} | _recalls([subsets[name] for subsets in subsets_by_seed]))
    published = study.published("multi_verb")
    if published:
        rows.append({"subset": "multi-verb (published)"} | dict(zip(RECALLS, published, strict=True)))
    return rows


def length_rows(study: Study) -> Table:
    """Recall by the number of clips in the video, for each backbone."""
    features_keys = {video["video_id"]: video["features_key"] for video in study.main.part("videos")}
    annotated_keys = [features_keys.get(row["video_id"]) for row in study.rows]
    clips_by_key = study.main.read("embed-videos", annotated_keys, "clips")
    rows = []
    for name, runs in study.runs.items():
        if study.variants[name].group not in (FULL, "backbone"):
            continue
        seeds = list(study.scores(runs).values())
        clip_counts = [clips_by_key.get(features_keys.get(query.video) or "", 0) for query in seeds[0].queries]
        buckets = np.array([_length_bucket(count) for count in clip_counts])
        for bucket in np.unique(buckets).tolist():
            in_bucket = np.flatnonzero(buckets == bucket)
            recalls = _recalls([scores.take(in_bucket) for scores in seeds])
            rows.append({"variant": name, "clips up to": bucket or "no video"} | recalls)
    return rows


def _length_bucket(clip_count: int) -> int:
    """Rounded up to a power of two. A missing video has 0."""
    return 2 ** (clip_count - 1).bit_length() if clip_count else 0


def training_rows(seeds: Seeds) -> Table:
    return [epoch | {"seed": seed} for seed, run in seeds.items() for epoch in run.history]


def memory_rows(study: Study) -> Table:
    if not study.workspace.exists(MEMORY_FILE):
        return []
    measured = json.loads(study.workspace.read(MEMORY_FILE))
    curves = {f"{name} ({measured['device']})": points for name, points in measured["curves"].items()}
    curves |= {f"{name} (published)": points for name, points in study.published("memory").items()}
    return [{"model": name, "clips": clips, "GB": gb} for name, points in curves.items() for clips, gb in points]


def _caveats(study: Study, seeds: Seeds) -> dict[str, Any]:
    """The columns that say how far a row's figures can be trusted."""
    caveats: dict[str, Any] = {"split": study.split, "held out": study.is_held_out(seeds)}
    if any(run.record.oracle for run in seeds.values()):
        caveats["oracle"] = True
    return caveats


def _system_rows(name: str, task: str, seeds: list[Scores], about: dict[str, Any], change: dict[str, float]) -> Table:
    """A system's row over all queries and, if it answered only some, another row over those."""

    def row(label: str, scores_by_seed: list[Scores]) -> dict[str, Any]:
        figures = over_seeds([scores.unrounded_means() for scores in scores_by_seed])
        return {"system": label, "task": task.upper(), "queries": len(scores_by_seed[0].queries)} | figures | about

    rows = [row(name, seeds) | change]
    answered = np.flatnonzero(np.all([scores.answered for scores in seeds], axis=0))
    if 0 < len(answered) < len(seeds[0].queries):
        rows.append(row(f"{name} (answered only)", [scores.take(answered) for scores in seeds]))
    return rows


def _change(scores: dict[int, Scores], base: dict[int, Scores]) -> dict[str, float]:
    """Each seed against the same seed of `base`."""
    differences = [scores[seed].minus(base[seed]) for seed in scores if seed in base]
    if not differences:
        return {}
    return _estimates("change in ", differences) | {"pairs": len(differences)}


def _estimates(prefix: str, seeds: Sequence[Scores]) -> dict[str, float]:
    """The recalls with their standard deviations and intervals. Each column's name begins with `prefix`."""
    metrics = [metric for metric in ESTIMATED_METRICS if metric in seeds[0].values]
    estimates = _summary(seeds, metrics, prefix)
    for metric, (low, high) in bootstrap(seeds).items():
        if metric in metrics:
            estimates[f"{prefix}{metric} low"] = low
            estimates[f"{prefix}{metric} high"] = high
    return estimates


def _recalls(seeds: Sequence[Scores]) -> dict[str, Any]:
    return {"queries": len(seeds[0].queries)} | _summary(seeds, RECALLS)


def _summary(seeds: Sequence[Scores], metrics: Sequence[str], prefix: str = "") -> dict[str, float]:
    """Each metric's mean and standard deviation over the seeds."""
    figures_by_seed = []
    for scores in seeds:
        means = scores.unrounded_means()
        figures_by_seed.append({prefix + metric: means[metric] for metric in metrics})
    return over_seeds(figures_by_seed)
