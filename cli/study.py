"""The commands that score predictions and rebuild the paper's study."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .options import Config, Json, Overrides, Seeds, WorkspaceOption, names, open_config
from .output import plain, print_json, print_table, say, show

if TYPE_CHECKING:
    from ..tasks.study.ablation import Ablation
    from ..tasks.study.study import Study

Split = Annotated[Literal["val", "test"] | None, typer.Option(help="By default `test`, if it has true moments.")]


def score(
    annotations: Path,
    predictions: Annotated[Path, typer.Argument(help="In TVR's or QVHighlights' format.")],
    breakdown: Annotated[bool, typer.Option("--breakdown", help="Also by query type, verb count and length.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add 95% bootstrap intervals.")] = False,
    against: Annotated[Path | None, typer.Option(help="Other predictions, for the paired difference.")] = None,
    json: Json = False,
) -> None:
    """Score any system's predictions as the official tools do."""
    from ..tasks.evaluation.score_files import score_files
    from ..tasks.evaluation.scores import NO_INTERVALS

    results = score_files(annotations, predictions, breakdown, intervals, against)
    if intervals and not any("intervals" in result for result in results.values()):
        say(NO_INTERVALS)
    if json:
        return print_json(results)
    for task, result in results.items():
        print_table(_score_table(task.upper(), result))
        print()


def _score_table(heading: str, result: dict[str, Any]) -> list[dict[str, Any]]:
    """A row for each metric. Beside its value stand its intervals, its difference and each subset's value."""
    metrics = dict(result)
    subsets = metrics.pop("subsets", {})
    columns = {}
    for name in ("intervals", "difference", "difference_intervals"):
        if name in metrics:
            columns[name] = metrics.pop(name)
    columns |= subsets

    rows = []
    for metric, value in metrics.items():
        cells = {name: column.get(metric) for name, column in columns.items()}
        rows.append({heading: metric, "all": value, **cells})
    if subsets:
        query_counts = {name: subset["queries"] for name, subset in subsets.items()}
        rows.append({heading: "queries", **query_counts})
    return rows


def ablate(
    config: Config,
    variants: Annotated[list[str] | None, typer.Option(help="Variants or groups, with commas. By default all.")] = None,
    seeds: Seeds = 1,
    split: Split = None,
    out: Annotated[Path | None, typer.Option(help="Also write the report, as .tex, .md or .html.")] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Only list the variants and their cost.")] = False,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Run the paper's ablations. Variants share every row that they can."""
    from ..tasks.pipeline.summary import duration
    from ..tasks.study.ablation import Ablation
    from ..tasks.study.documents import ablation_sheet
    from ..tasks.study.report import Report
    from ..tasks.study.tables import ablation_rows

    settings, opened = open_config(config, set, workspace)
    document = Report(opened, out, config, set or ()) if out else None
    ablation = Ablation(settings, opened, names(variants), seeds, split)
    if plan:
        return show(ablation.costs, json, ["variant", "rows", "seconds", "render_hours", "skipped"])
    for cost in ablation.costs:
        if cost.skipped:
            say(f"{cost.variant}: {cost.skipped}")
        else:
            say(f"{cost.variant}: {cost.rows} rows, about {duration(cost.seconds)}")
    ablation.check_budget()

    study = _run_ablation(ablation)
    _list_stale(study)
    if document:
        document.write(study)
    rows = ablation_rows(study)
    sheet = ablation_sheet(study, rows)
    for note in (sheet.title, *sheet.notes):
        say(note)
    if not json:
        rows = [dict(zip(sheet.columns, cells, strict=True)) for cells in sheet.rows]
    show(rows, json)


def _run_ablation(ablation: "Ablation") -> "Study":
    from .progress import Terminal

    has_work = any(cost.rows for cost in ablation.costs)
    with Terminal() as terminal:
        if not has_work and not os.environ.get("PREFECT_API_URL"):
            # No task would run, so Prefect need not start.
            return ablation.run(lambda pipeline: pipeline.run(observer=terminal), terminal)

        from ..flows.server import prefect_api

        with prefect_api():
            from ..flows.study import ablate_prepared

            return ablate_prepared(ablation, terminal)


def report(
    config: Config,
    out: Annotated[
        Path, typer.Option(help="An HTML file, with its tables beside it as CSV; or the main tables as .tex or .md.")
    ] = Path("report.html"),
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE|BUILD", help="Other predictions, a run's name or a build's id. Repeatable."),
    ] = None,
    split: Split = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Write a config's results, ablations, curves and timelines."""
    from ..tasks.study.report import Report
    from ..tasks.study.study import Study

    settings, opened = open_config(config, set, workspace)
    document = Report(opened, out, config, set or ())
    study = Study(settings, opened, split, compare or ())
    headline = document.write(study)
    _list_stale(study)
    if os.environ.get("PREFECT_API_URL"):
        from ..flows.server import prefect_api

        with prefect_api():
            from ..flows.study import publish_results

            publish_results(settings.dataset.name, headline)
    if json:
        print_json({"report": out, "results": headline, "out_of_date": study.stale})
    else:
        print(plain(out))


def _list_stale(study: "Study") -> None:
    for row in study.stale:
        say(f"{row['run']}, seed {row['seed']}, is out of date and left out: {row['out of date']}")
