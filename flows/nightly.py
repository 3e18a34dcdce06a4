"""Replays each data set's last complete build with the prompts as they are now."""

from prefect import flow

from ..base.errors import UserError
from ..storage import leases, manifests
from ..storage.workspace import Workspace
from ..tasks.engine.config import load_settings, override
from ..tasks.engine.settings import Settings
from ..tasks.pipeline.run import Pipeline
from .runs import Overrides, RunObserver, execute, succeeded

PURPOSE = "nightly"


@flow(name="nightly")
def nightly(config: str | None = None, workspace: str | None = None, overrides: Overrides = None) -> list[str]:
    """With `config`, only that config's data set. The data sets share one render budget. Returns the builds' ids."""
    store, observer = Workspace.chosen(workspace), RunObserver()
    only = load_settings(config).dataset.name if config else None
    records = [record for dataset, record in manifests.latest_complete(store).items() if only in (None, dataset)]
    if not records:
        observer.note("there is no complete build to replay; a first build is started by hand")
        return []
    # Leases, unlike Prefect's concurrency limits, are not held by a run that died.
    with leases.announce(store, PURPOSE) as own:
        if busy := [other for other in leases.others(store, own) if other.purpose != PURPOSE or other.name < own.name]:
            observer.note(f"skipped, because process {busy[0].pid} on {busy[0].host} is using the workspace")
            return []
        built, problems, spent_s = [], [], 0.0
        for record in records:
            try:
                settings = override(Settings.model_validate_json(record.config), overrides or ())
                pipeline = Pipeline(settings, store, record.stages)
                pipeline.check()
                summary = execute(pipeline, observer, 3600 * settings.run.budget_gpu_hours - spent_s)
                spent_s += sum(tally.seconds for tally in summary.tallies if tally.stage == "render")
                built.append(succeeded(summary).build_id)
            except UserError as error:
                problems.append(f"{record.dataset}: {error}")
    if problems:
        raise UserError("; ".join(problems))
    return built
