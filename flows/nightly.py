"""Replays each data set's last complete build with the prompts as they are now."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from ..base.errors import UserError
from ..storage import history, leases, manifests
from ..storage.workspace import Workspace
from ..tasks.engine.config import MODELS, PATHS, load_settings, override, stated
from ..tasks.engine.settings import Settings
from ..tasks.pipeline.run import Pipeline
from .runs import Overrides, Place, RunObserver, deployed, execute, succeeded

PURPOSE = "nightly"


@deployed("nightly")
def nightly(
    config: Annotated[str | None, Field(description="Only this config's data set. By default all.")] = None,
    workspace: Place = None,
    overrides: Overrides = None,
) -> list[str]:
    """Each data set's last complete build, with the prompts as they are now. They share one render budget."""
    store, observer = Workspace.chosen(workspace), RunObserver()
    only = load_settings(config).dataset.name if config else None
    records = [record for dataset, record in history.latest_by_dataset(store).items() if only in (None, dataset)]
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
                settings = override(_settings_here(record, store), overrides or ())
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


def _settings_here(record: manifests.BuildRecord, workspace: Workspace) -> Settings:
    """A workspace that was copied or moved reads the inputs that came with it, and never those that stayed behind."""
    settings = Settings.model_validate_json(record.config)
    if record.workspace in (None, workspace.location):
        return settings
    moved = {}
    for key, old in stated(settings).items():
        if key in PATHS | MODELS and old and os.path.isabs(old):
            new = os.path.normpath(Path(workspace.location, os.path.relpath(old, record.workspace)))
            if new != old and os.path.isabs(new) and os.path.exists(new):
                moved[key] = new
            elif key not in MODELS | {"language.vllm"}:
                cure = "run its config here once, by hand"
                raise UserError(f"the build was made in {record.workspace}, and {key} did not come with it; {cure}")
    return override(settings, moved)
