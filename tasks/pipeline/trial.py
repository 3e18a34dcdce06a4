"""`plan --try`: runs the language stages on a few queries, and estimates from them what the whole build will render."""

import dataclasses
import math
import random
from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError
from ...storage import history
from ..engine.dataset import Dataset, Item
from ..engine.demand import PENDING
from ..engine.runner import Observer
from . import graph
from .build import Build, Rows
from .queries import QueryId, StoredQuery, read_queries
from .run import Pipeline

Z_95 = 1.96


@dataclass(frozen=True)
class RenderEstimate:
    renders: int
    low: int
    high: int
    """A 95% interval. Once every query's prompt is known, all three are equal."""
    seconds_per_render: float
    gpu_hours: float


@dataclass(frozen=True)
class Trial:
    before: str | None
    """The id of the build that the queries are compared with."""
    queries: Rows
    """`split`, `query_id` and `query`, and `before` and `after`, each with `events`, `kept` and `prompt`."""
    estimate: RenderEstimate | None
    """None if the prior renders nothing."""


def try_queries(full_pipeline: Pipeline, count: int, observer: Observer) -> Trial:
    """The rows are stored as any others are, so the build itself does not compute them again."""
    settings, workspace = full_pipeline.settings, full_pipeline.workspace
    items = _sample(full_pipeline, count)
    trial = Pipeline(
        settings, workspace, graph.choose("fuse"), kind="pilot", data=_restricted(full_pipeline.data, items)
    )
    trial.check()
    due_before = len(trial.tallies["render"].todo)
    waiting_in_trial = trial.tallies["render"].waiting
    summary = trial.run(observer=observer)
    for failure in summary.failures[:1]:
        observer.note(f"{len(summary.failures)} rows failed, such as {failure.subject}: {failure.message}")
    if trial.tallies["fuse"].blocked + trial.tallies["fuse"].failed >= len(trial.data.scopes):
        raise UserError("no query of the trial got a prompt")

    ids = [QueryId(item.split, str(item.query.id)) for item in items]
    record = history.baseline(workspace, settings.dataset.name, trial.config_id)
    old = read_queries(Build(workspace, record), ids) if record else {}
    new = read_queries(Build.find(workspace, summary.build_id), ids)
    queries = [
        id._asdict() | {"query": new[id].row["query"], "before": _shown(old.get(id)), "after": _shown(new[id])}
        for id in ids
    ]
    new_renders = len(trial.tallies["render"].todo) - due_before
    estimate = (
        _estimate(full_pipeline, len(items), waiting_in_trial, new_renders) if settings.prior.is_rendered else None
    )
    return Trial(record.build_id if record else None, queries, estimate)


def _sample(pipeline: Pipeline, count: int) -> list[Item]:
    """A random sample of the queries whose prompt is not known yet or, if all are, of those that get a new render."""
    prompts, renders = pipeline.bound["fuse"].keys, pipeline.bound["render"].keys
    scopes = pipeline.data.scopes
    undecided = [scope.item for scope in scopes if pipeline.ledger.state(prompts[scope]) == PENDING]
    unrendered = [scope.item for scope in scopes if pipeline.ledger.state(renders.get(scope)) == PENDING]
    candidates = list(dict.fromkeys(undecided or unrendered or pipeline.data.items))
    chosen = set(random.Random(0).sample(candidates, min(count, len(candidates))))
    return [item for item in candidates if item in chosen]


def _restricted(data: Dataset, items: list[Item]) -> Dataset:
    chosen = set(items)
    scopes = [scope for scope in data.scopes if scope.item in chosen]
    videos = list(dict.fromkeys(item.video for item in items if item.video))
    return dataclasses.replace(
        data, annotated=items, items=items, scopes=scopes, videos=videos, corpus={}, reads_videos=False, bank=()
    )


def _shown(query: StoredQuery | None) -> dict[str, Any] | None:
    if not query or not query.events:
        return None
    return {"events": [event["text"] for event in query.events], "kept": query.kept_lines, "prompt": query.prompt}


def _estimate(full_pipeline: Pipeline, queries: int, waiting_in_trial: int, new_renders: int) -> RenderEstimate:
    """`waiting_in_trial` renders waited for a prompt that the trial has now made, and `new_renders` of them are due."""
    tally = full_pipeline.tallies["render"]
    certain = len(tally.todo) + new_renders
    undecided = max(0, tally.waiting - waiting_in_trial)
    share = min(1.0, new_renders / waiting_in_trial) if waiting_in_trial else 0.0
    low, high = _wilson_interval(share, queries)
    renders = certain + round(share * undecided)
    pace = full_pipeline.pace("render")
    return RenderEstimate(
        renders=renders,
        low=certain + math.floor(low * undecided),
        high=certain + min(undecided, math.ceil(high * undecided)),
        seconds_per_render=round(pace, 3),
        gpu_hours=round(renders * pace / 3600, 4),
    )


def _wilson_interval(share: float, observations: int) -> tuple[float, float]:
    """For a share. Unlike the usual interval, it does not shrink to nothing when no query of the trial changed."""
    spread = Z_95**2 / observations
    middle = (share + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, middle - half_width), min(1.0, middle + half_width)
