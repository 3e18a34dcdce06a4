"""Runs a pipeline from this process: for the terminal, a script or a notebook. Prefect starts only if it is needed."""

import sys
from pathlib import Path

from ..base.errors import UserError
from ..storage.workspace import Workspace
from ..tasks.engine.config import Overrides, load_settings
from ..tasks.engine.runner import Observer
from ..tasks.pipeline import graph
from ..tasks.pipeline.build import Build
from ..tasks.pipeline.run import Pipeline
from ..tasks.pipeline.summary import Summary


def run(
    config: str | Path,
    workspace: str | Path | None = None,
    overrides: Overrides = (),
    *,
    name: str | None = None,
    until: str | None = None,
    only: str | None = None,
    limit: int | None = None,
    retry_failed: bool = False,
) -> Build:
    """`mamba-vmr run`, with the same options. A mistake or a failed build raises `UserError`."""
    if limit is not None and limit < 1:
        raise UserError("limit must be at least 1")
    settings, store = load_settings(config, overrides), Workspace.chosen(workspace)
    pipeline = Pipeline(settings, store, graph.choose(until, only), limit=limit, retry_failed=retry_failed, name=name)
    summary = run_pipeline(pipeline, _Printer())
    if summary.problem:
        raise UserError(f"the build {summary.build_id} failed: {summary.problem}")
    return Build.find(store, summary.build_id)


def run_pipeline(pipeline: Pipeline, observer: Observer) -> Summary:
    """A failed build is returned. `observer` hears the notes on the data first, and the failures last."""
    pipeline.check()
    for note in pipeline.opening_notes:
        observer.note(note)
    if pipeline.needs_prefect:
        from .server import prefect_api

        with prefect_api():
            from .runs import run_prepared

            summary = run_prepared(pipeline, observer)
    else:
        summary = pipeline.run(observer=observer)
    for note in summary.notes:
        if note not in pipeline.opening_notes:
            observer.note(note)
    for group in summary.failures_by_reason():
        example = group[0]
        link = ", such as" if len(group) > 1 else ":"
        count = f"{len(group)} failed ({example.reason})"
        observer.note(f"{example.stage}: {count}{link} {example.subject}: {example.message}")
    return summary


class _Printer(Observer):
    def note(self, message: str) -> None:
        print(message, file=sys.stderr)

    def start(self, stage: str, rows: int) -> None:
        self.note(f"{stage}: {rows} to compute")
