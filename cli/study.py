"""The commands that score predictions and rebuild the paper's study."""

import os
from pathlib import Path
from typing import Annotated

import typer

from .options import Config, Json, Place, Set, names, open_config
from .output import plain, print_json, print_table, say, show


def score(
    annotations: Path,
    predictions: Annotated[Path, typer.Argument(help="In TVR's or QVHighlights' format.")],
    breakdown: Annotated[bool, typer.Option("--breakdown", help="Also by query type, verb count and length.")] = False,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add 95% bootstrap intervals.")] = False,
    against: Annotated[Path | None, typer.Option(help="Other predictions, for the paired difference.")] = None,
    workspace: Annotated[str | None, typer.Option(hidden=True)] = None,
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
    seeds: Annotated[int, typer.Option(min=1)] = 1,
    plan: Annotated[bool, typer.Option("--plan", help="Only list the variants and their cost.")] = False,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Run the paper's ablations. Variants share every row that they can."""
    from ..flows.server import prefect_api
    from ..tasks.evaluation.scores import NO_INTERVALS
    from ..tasks.pipeline.run import duration
    from ..tasks.study.ablation import Ablation
    from .progress import Terminal

    ablation = Ablation(*open_config(config, set, workspace), names(variants), seeds)
    if plan:
        return show(ablation.costs, json, ["variant", "rows", "seconds", "render_hours", "skipped"])
    for cost in ablation.costs:
        say(f"{cost.variant}: {cost.skipped or f'{cost.rows} rows, about {duration(cost.seconds)}'}")
    ablation.check_budget()
    with Terminal() as terminal, prefect_api():
        from ..flows.study import ablate_prepared

        rows = ablate_prepared(ablation, terminal)
    if not any(name.endswith(" low") for name in rows[0]):
        say(NO_INTERVALS)
    for row in () if json else rows:
        for name in [name for name in row if f"{name} low" in row]:
            row[name] = f"{row[name]:z.1f} ({row.pop(f'{name} low'):z.1f} to {row.pop(f'{name} high'):z.1f})"
    show(rows, json)


def report(
    config: Config,
    out: Annotated[Path, typer.Option(help="The HTML file. Its tables go beside it as CSV.")] = Path("report.html"),
    compare: Annotated[
        list[Path] | None, typer.Option(help="Another system's predictions on `val`. Repeatable.")
    ] = None,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Write one HTML file with a config's results, ablations, curves and timelines."""
    from ..tasks.study.report import write_report

    headline = write_report(*open_config(config, set, workspace), out, compare or ())
    if os.environ.get("PREFECT_API_URL"):
        from ..flows.server import prefect_api

        with prefect_api():
            from ..flows.study import publish_results

            publish_results(headline)
    if json:
        print_json({"report": out, "results": headline})
    else:
        print(plain(out))
