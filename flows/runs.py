"""What every flow does with a pipeline: announce it, run its shards as tasks, and publish how it went."""

import contextlib
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Annotated, Any, ParamSpec, TypeVar

from prefect import Flow, flow, get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.context import FlowRunContext
from pydantic import Field

from ..base.errors import UserError
from ..storage.workspace import Workspace, WorkspaceError
from ..tasks.engine.config import load_settings
from ..tasks.engine.demand import Failure
from ..tasks.engine.runner import Observer
from ..tasks.pipeline.run import Pipeline, Summary
from .executors import executor_for

Config = Annotated[str, Field(description="A TOML file on the worker, or `tvr`, `tvr-paper` or `activitynet`.")]
Place = Annotated[str | None, Field(description="A folder or `s3://` URL for all results. By default the worker's.")]
Overrides = Annotated[
    dict[str, Any] | list[str] | None, Field(description='Settings to change, such as `{"prior.profile": "fast"}`.')
]
UPDATE_EVERY_S = 15
SUBJECTS_SHOWN = 20
P = ParamSpec("P")
T = TypeVar("T")

_work: ContextVar[Callable[[], Any]] = ContextVar("work")


class BuildFailedError(UserError):
    """Too many rows failed. The rest of the build is stored."""


def _is_not_a_users_mistake(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], UserError | WorkspaceError))


# Such an error needs no traceback, and the run's last line states it.
for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_is_not_a_users_mistake)


class RunObserver(Observer):
    """Shows rows done, rate and time left in the Prefect run, and passes everything on to `terminal`."""

    def __init__(self, terminal: Observer | None = None) -> None:
        self._terminal, self._log = terminal or Observer(), get_run_logger()
        self.build = ""
        """Which of the run's builds is under way."""

    def note(self, message: str) -> None:
        self._log.info("%s", message)
        self._terminal.note(message)

    def start(self, stage: str, rows: int) -> None:
        self._rows, self._started, self._updated, self._doing = rows, time.monotonic(), time.monotonic(), ""
        self._artifact: Any = create_progress_artifact(0, description=_plain(f"{stage}: 0 of {rows} rows{self.build}"))
        self._terminal.start(stage, rows)

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        self._terminal.advance(stage, done, doing)
        is_news, self._doing = doing not in ("", self._doing), doing or self._doing
        if is_news or (done and (time.monotonic() - self._updated > UPDATE_EVERY_S or done == self._rows)):
            rate = done / max(time.monotonic() - self._started, 1e-3)
            left = f", {timedelta(seconds=round((self._rows - done) / rate))} left" if rate else ""
            text = f"{stage}: {self._doing or f'{int(done)} of {self._rows} rows, {rate:.3g} rows/s'}{left}{self.build}"
            self._log.info("%s", text)
            update_progress_artifact(self._artifact, 100 * done / self._rows, description=_plain(text))
            self._updated = time.monotonic()


def table(key: str, title: str, rows: list[dict[str, Any]]) -> None:
    create_table_artifact(rows, key, _plain(title))


def _plain(text: str) -> str:
    """Prefect reads a description as Markdown."""
    return re.sub(r"[\\`*_\[\]<>]", r"\\\g<0>", text)


def deployed(name: str) -> Callable[[Callable[P, T]], Flow[P, T]]:
    """A flow that is started from Prefect's form, where there are no command-line flags."""
    return lambda function: flow(name=name)(_in_the_forms_words()(function))


@contextlib.contextmanager
def _in_the_forms_words() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        error.args = (
            str(error).replace("--set", "overrides").replace("--until embed-priors", "the flow build-priors"),
        )
        raise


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


def execute(pipeline: Pipeline, observer: RunObserver, budget_s: float = math.inf) -> Summary:
    settings, labels = pipeline.settings, pipeline.labels
    variant = labels["variant"] or labels["name"] or settings.model.preset
    observer.build = build = f" ({settings.dataset.name}, {variant}, seed {settings.train.seed})"
    if estimate := pipeline.describe_work():
        observer.note(estimate)
    with executor_for(settings, observer) as executor:
        summary = pipeline.run(executor, observer, budget_s)
    for note in summary.notes:
        get_run_logger().warning("%s", note)
    table("stages", f"Rows by stage{build}", [tally.counts() for tally in summary.tallies])
    table("failures", f"Failures by reason{build}", [_failed_rows(group) for group in summary.failures_by_reason()])
    if headline := summary.headline():
        table("metrics", f"Metrics, in percent{build}", headline)
    return summary


def _failed_rows(group: list[Failure]) -> dict[str, Any]:
    first, more = group[0], len(group) - SUBJECTS_SHOWN
    which = ", ".join(failure.subject for failure in group[:SUBJECTS_SHOWN])
    which += f", and {more} more in the view `failures`" if more > 0 else ""
    return {"stage": first.stage, "reason": first.reason, "rows": len(group), "which": which, "message": first.message}
