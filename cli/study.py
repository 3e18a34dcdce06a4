"""The commands that score predictions and rebuild the paper's study."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .options import Config, Json, Place, Seeds, Set, names, open_config
from .output import plain, print_json, print_table, say, show

if TYPE_CHECKING:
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
        subsets = result.pop("subsets", {})
        extras = {
            name: result.pop(name) for name in ("intervals", "difference", "difference_intervals") if name in result
        }
        rows = [
            {task.upper(): metric, "all": value}
            | {name: values.get(metric) for name, values in (extras | subsets).items()}
            for metric, value in result.items()
        ]
        print_table(
            rows + [{task.upper(): "queries"} | {name: s["queries"] for name, s in subsets.items()}] * bool(subsets)
        )
        print()


def ablate(
    config: Config,
    variants: Annotated[list[str] | None, typer.Option(help="Variants or groups, with commas. By default all.")] = None,
    seeds: Seeds = 1,
    split: Split = None,
    out: Annotated[Path | None, typer.Option(help="Also write the report, as .tex, .md or .html.")] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Only list the variants and their cost.")] = False,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Run the paper's ablations. Variants share every row that they can."""
    from ..tasks.pipeline.summary import duration
    from ..tasks.study.ablation import Ablation
    from ..tasks.study.documents import ablation_sheet
    from ..tasks.study.report import Report
    from ..tasks.study.tables import ablation_rows
    from .progress import Terminal

    settings, place = open_config(config, set, workspace)
    document = out and Report(place, out, config, set or ())
    ablation = Ablation(settings, place, names(variants), seeds, split)
    if plan:
        return show(ablation.costs, json, ["variant", "rows", "seconds", "render_hours", "skipped"])
    for cost in ablation.costs:
        say(f"{cost.variant}: {cost.skipped or f'{cost.rows} rows, about {duration(cost.seconds)}'}")
    ablation.check_budget()
    with Terminal() as terminal:
        if any(cost.rows for cost in ablation.costs) or os.environ.get("PREFECT_API_URL"):
            from ..flows.server import prefect_api

            with prefect_api():
                from ..flows.study import ablate_prepared

                study = ablate_prepared(ablation, terminal)
        else:  # No task would run, so Prefect need not start.
            study = ablation.run(lambda pipeline: pipeline.run(observer=terminal), terminal)
    _list_stale(study)
    if document:
        document.write(study)
    sheet = ablation_sheet(study, rows := ablation_rows(study))
    for note in (sheet.title, *sheet.notes):
        say(note)
    show(rows if json else [dict(zip(sheet.columns, row, strict=True)) for row in sheet.rows], json)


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
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Write a config's results, ablations, curves and timelines."""
    from ..tasks.study.report import Report
    from ..tasks.study.study import Study

    settings, place = open_config(config, set, workspace)
    document = Report(place, out, config, set or ())
    headline = document.write(study := Study(settings, place, split, compare or ()))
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
