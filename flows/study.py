"""The ablation flow: each variant and seed is a build that shares every row it can."""

from prefect import flow
from prefect.artifacts import create_table_artifact

from ..storage.workspace import Workspace
from ..tasks.engine.config import load_settings
from ..tasks.engine.runner import Observer
from ..tasks.study.ablation import Ablation
from ..tasks.study.tables import ablation_rows, load_study
from .runs import Overrides, RunObserver, execute, in_flow_run


@flow(name="ablate")
def ablate(
    config: str,
    workspace: str | None = None,
    overrides: Overrides = None,
    variants: list[str] | None = None,
    seeds: int = 1,
) -> list[dict]:
    """`variants` are names of variants or of their groups. Without any, all that this machine can run."""
    ablation = Ablation(load_settings(config, overrides or ()), Workspace.chosen(workspace), variants or (), seeds)
    observer = RunObserver()
    for cost in ablation.costs:
        observer.note(f"{cost.variant}: {cost.skipped or f'about {cost.seconds:.0f} s'}")
    ablation.check_budget()
    return _run(ablation, observer)


def ablate_prepared(ablation: Ablation, terminal: Observer) -> list[dict]:
    """A flow run for an ablation that a command has already planned."""
    return in_flow_run("ablate", lambda: _run(ablation, RunObserver(terminal)))


@flow(name="report")
def publish_results(headline: list[dict]) -> None:
    create_table_artifact(headline, "results", "Results, in percent")


def _run(ablation: Ablation, observer: Observer) -> list[dict]:
    ablation.run(lambda pipeline: execute(pipeline, observer), observer)
    rows = ablation_rows(load_study(ablation.settings, ablation.workspace))
    create_table_artifact(rows, "ablations", "Ablations, in percent, with 95% intervals")
    return rows
