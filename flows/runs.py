"""What every flow does with a pipeline: announce it, run its shards as tasks, and publish how it went."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, ParamSpec, TypeVar

from prefect import Flow, flow, get_run_logger
from prefect.context import FlowRunContext
from pydantic import Field

from ..base.errors import UserError
from ..storage import history
from ..storage.manifests import BuildRecord
from ..storage.workspace import Workspace, WorkspaceError
from ..tasks.engine.config import load_settings
from ..tasks.engine.runner import Observer
from ..tasks.pipeline.build import Build
from ..tasks.pipeline.run import Pipeline
from ..tasks.pipeline.summary import Summary
from .artifacts import RunObserver, build_title, publish_diff, publish_summary
from .executors import executor_for

Config = Annotated[str, Field(description="A TOML file on the worker, or tvr, tvr-paper or activitynet.")]
Place = Annotated[str | None, Field(description="A folder or s3:// URL for all results. By default the worker's.")]
# Prefect's form has no field to type a dictionary into, so the hint is for a list.
Overrides = Annotated[
    list[str] | dict[str, Any] | None,
    Field(description="Settings to change. Choose list, and add an item for each, such as prior.profile=fast"),
]
Name = Annotated[str | None, Field(description="Marks an experiment, which never becomes the latest build.")]
RetryFailed = Annotated[bool, Field(description="Also try the rows that failed for good.")]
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


def run_config(
    stages: Sequence[str],
    config: str,
    workspace: str | None,
    overrides: Overrides,
    name: str | None,
    retry_failed: bool,
) -> str:
    """The body of a deployed flow. Returns the build's id."""
    settings, store = load_settings(config, overrides or ()), Workspace.chosen(workspace)
    pipeline = Pipeline(settings, store, stages, name=name or None, retry_failed=retry_failed)
    pipeline.check()
    context = FlowRunContext.get()
    is_scheduled = context and context.flow_run and context.flow_run.auto_scheduled
    budget_s = 3600 * settings.run.budget_gpu_hours if is_scheduled else math.inf
    before = history.baseline(store, settings.dataset.name, pipeline.config_id)
    return succeeded(execute(pipeline, RunObserver(), budget_s, before)).build_id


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


def execute(
    pipeline: Pipeline, observer: RunObserver, budget_s: float = math.inf, before: BuildRecord | None = None
) -> Summary:
    """The run ends with its diff from the build `before`."""
    log = get_run_logger()
    observer.build = title = build_title(pipeline)
    for note in pipeline.opening_notes:
        log.warning("%s", note)
    if estimate := pipeline.describe_work():
        observer.note(estimate)
    with executor_for(pipeline.settings, observer) as executor:
        summary = pipeline.run(executor, observer, budget_s)
    for note in summary.notes:
        if note not in pipeline.opening_notes:
            log.warning("%s", note)
    publish_summary(summary, title)
    if before:
        try:
            publish_diff(Build(pipeline.workspace, before), Build.find(pipeline.workspace, summary.build_id), title)
        except (UserError, WorkspaceError) as error:  # The earlier build's loss is no fault of this one.
            log.warning("there is no diff from %s: %s", before.label, error)
    return summary
