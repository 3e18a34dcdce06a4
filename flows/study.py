"""The ablation flow: each variant and seed is a build that shares every row it can."""

from typing import Annotated, Literal

from prefect import flow
from pydantic import Field

from ..storage.workspace import Workspace
from ..tasks.engine.config import load_settings
from ..tasks.engine.runner import Observer
from ..tasks.study.ablation import Ablation
from ..tasks.study.documents import has_intervals
from ..tasks.study.study import Study
from ..tasks.study.tables import ablation_rows
from .artifacts import RunObserver, publish_table
from .runs import Config, Overrides, Place, RetryFailed, deployed, execute, in_flow_run


@deployed("ablate")
def ablate(
    config: Config,
    workspace: Place = None,
    overrides: Overrides = None,
    variants: Annotated[list[str] | None, Field(description="Variants or groups. By default all that can run.")] = None,
    seeds: Annotated[int, Field(ge=1, description="How many times each variant is trained.")] = 1,
    split: Annotated[Literal["val", "test"] | None, Field(description="By default `test`, if annotated.")] = None,
    retry_failed: RetryFailed = False,
) -> list[dict]:
    """The paper's ablations. Variants share every row that they can."""
    settings = load_settings(config, overrides or ())
    ablation = Ablation(settings, Workspace.chosen(workspace), variants or (), seeds, split, retry_failed)
    observer = RunObserver()
    for cost in ablation.costs:
        observer.note(f"{cost.variant}: {cost.skipped or f'about {cost.seconds:.0f} s'}")
    ablation.check_budget()
    return ablation_rows(_run(ablation, observer))


def ablate_prepared(ablation: Ablation, terminal: Observer) -> Study:
    """A flow run for an ablation that a command has already planned."""
    return in_flow_run("ablate", lambda: _run(ablation, RunObserver(terminal)))


@flow(name="report")
def publish_results(dataset: str, headline: list[dict]) -> None:
    publish_table("results", f"{dataset}: results, in percent", headline)


def _run(ablation: Ablation, observer: RunObserver) -> Study:
    study = ablation.run(lambda pipeline: execute(pipeline, observer), observer)
    rows = ablation_rows(study)
    title = f"{ablation.settings.dataset.name}: ablations, in percent"
    publish_table("ablations", f"{title}, with 95% intervals" if has_intervals(rows) else title, rows)
    return study
