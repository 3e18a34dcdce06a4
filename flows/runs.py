"""What every flow does with a pipeline: announce it, run its shards as tasks, and publish how it went."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

from prefect import flow, get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.context import FlowRunContext

from ..base.errors import UserError
from ..storage.workspace import Workspace
from ..tasks.engine.config import load_settings
from ..tasks.engine.runner import Observer
from ..tasks.pipeline.run import Pipeline, Summary
from .executors import executor_for

Overrides = dict[str, Any] | list[str] | None
UPDATE_EVERY_S = 15
T = TypeVar("T")

_work: ContextVar[Callable[[], Any]] = ContextVar("work")


class BuildFailedError(UserError):
    """Too many rows failed. The rest of the build is stored."""


class RunObserver(Observer):
    """Shows rows done, rate and time left in the Prefect run, and passes everything on to `terminal`."""

    def __init__(self, terminal: Observer | None = None) -> None:
        self._terminal, self._log = terminal or Observer(), get_run_logger()

    def note(self, message: str) -> None:
        self._log.info("%s", message)
        self._terminal.note(message)

    def start(self, stage: str, rows: int) -> None:
        self._rows, self._started, self._updated = rows, time.monotonic(), time.monotonic()
        self._artifact: Any = create_progress_artifact(0, description=f"{stage}: 0 of {rows} rows")
        self._terminal.start(stage, rows)

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        self._terminal.advance(stage, done, doing)
        if done and (time.monotonic() - self._updated > UPDATE_EVERY_S or done == self._rows):
            rate = done / max(time.monotonic() - self._started, 1e-3)
            left = timedelta(seconds=round((self._rows - done) / rate))
            text = f"{stage}: {int(done)} of {self._rows} rows, {rate:.3g} rows/s, {left} left"
            self._log.info("%s", text)
            update_progress_artifact(self._artifact, 100 * done / self._rows, description=text)
            self._updated = time.monotonic()


def run_config(stages: Sequence[str], config: str, workspace: str | None, overrides: Overrides) -> str:
    """The body of a deployed flow. Returns the build's id."""
    pipeline = Pipeline(load_settings(config, overrides or ()), Workspace.chosen(workspace), stages)
    pipeline.check()
    context = FlowRunContext.get()
    scheduled = context and context.flow_run and context.flow_run.auto_scheduled
    summary = execute(pipeline, RunObserver(), 3600 * pipeline.settings.run.budget_gpu_hours if scheduled else math.inf)
    return succeeded(summary).build_id


def run_prepared(pipeline: Pipeline, terminal: Observer) -> Summary:
    """A flow run for a pipeline that a command has already loaded and checked. A failed build is returned."""
    summaries = []

    def work() -> None:
        summaries.append(execute(pipeline, RunObserver(terminal)))
        succeeded(summaries[0])

    with contextlib.suppress(BuildFailedError):
        in_flow_run("pipeline", work)
    return summaries[0]


def in_flow_run(name: str, work: Callable[[], T]) -> T:
    """Dask pickles a flow and its parameters with every task, so `work` reaches the flow by another way."""
    _work.set(work)
    return flow(name=name, persist_result=False)(_do_work)()


def _do_work() -> Any:
    return _work.get()()


def succeeded(summary: Summary) -> Summary:
    if summary.problem:
        raise BuildFailedError(summary.problem)
    return summary


def execute(pipeline: Pipeline, observer: Observer, budget_s: float = math.inf) -> Summary:
    if estimate := pipeline.describe_work():
        observer.note(estimate)
    with executor_for(pipeline.settings, observer) as executor:
        summary = pipeline.run(executor, observer, budget_s)
    for note in summary.notes:
        get_run_logger().warning("%s", note)
    create_table_artifact([tally.counts() for tally in summary.tallies], "stages", "Rows by stage")
    failures = [{"stage": g[0].stage, "reason": g[0].reason, "rows": len(g)} for g in summary.failures_by_reason()]
    create_table_artifact(failures, "failures", "Failures by reason")
    if headline := summary.headline():
        create_table_artifact(headline, "metrics", "Metrics, in percent")
    return summary
