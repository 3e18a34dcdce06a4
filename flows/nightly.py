"""Replays each data set's latest build with the prompts as they are now."""

from typing import Annotated

from pydantic import Field

from ..base.errors import UserError
from ..storage import history, leases, manifests
from ..storage.workspace import Workspace
from ..tasks.engine.config import load_settings, override
from ..tasks.pipeline.build import Build
from ..tasks.pipeline.moved import settings_here
from ..tasks.pipeline.run import Pipeline
from ..tasks.pipeline.summary import Summary
from .artifacts import RunObserver
from .runs import Overrides, Place, RetryFailed, deployed, execute, succeeded

PURPOSE = "nightly"


@deployed("nightly")
def nightly(
    config: Annotated[str | None, Field(description="Only this config's data set. By default all.")] = None,
    workspace: Place = None,
    overrides: Overrides = None,
    retry_failed: RetryFailed = False,
) -> list[str]:
    """Each data set's latest build, with the prompts as they are now. They share one render budget."""
    store, observer = Workspace.chosen(workspace), RunObserver()
    only = load_settings(config).dataset.name if config else None
    records = [record for dataset, record in history.latest_by_dataset(store).items() if only in (None, dataset)]
    if not records:
        observer.note("there is no complete build to replay; start a first one by hand, without a name, or `pin` one")
        return []
    # Leases, unlike Prefect's concurrency limits, are not held by a run that died.
    with leases.announce(store, PURPOSE) as lease:
        # Of two nightly runs, the one that announced itself first goes on.
        busy = [other for other in leases.others(store, lease) if other.purpose != PURPOSE or other.name < lease.name]
        if busy:
            observer.note(f"skipped, because process {busy[0].pid} on {busy[0].host} is using the workspace")
            return []
        build_ids, problems, spent_s = [], [], 0.0
        for record in records:
            try:
                summary = _replay(Build(store, record), overrides, retry_failed, spent_s, observer)
                spent_s += sum(tally.seconds for tally in summary.tallies if tally.stage == "render")
                build_ids.append(succeeded(summary).build_id)
            except UserError as error:
                problems.append(f"{record.dataset}: {error}")
    if problems:
        raise UserError("; ".join(problems))
    return build_ids


def _replay(build: Build, overrides: Overrides, retry_failed: bool, spent_s: float, observer: RunObserver) -> Summary:
    workspace, record = build.workspace, build.record
    settings = override(settings_here(build), overrides or ())
    pipeline = Pipeline(settings, workspace, record.stages, retry_failed=retry_failed)
    pipeline.check()
    summary = execute(pipeline, observer, 3600 * settings.run.budget_gpu_hours - spent_s, before=record)
    has_moved = record.workspace not in (None, workspace.location)
    if has_moved and summary.status == "complete" and history.pinned(manifests.records(workspace), record.dataset):
        history.pin(workspace, history.find(workspace, summary.build_id))  # With new paths, it is another config.
    return summary
