"""The commands that help to choose a prior, and to make its clips elsewhere."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import Config, Json, Limit, Overrides, WorkspaceOption, names, open_config
from .output import counted, print_json, print_table, say, show

if TYPE_CHECKING:
    from ..tasks.pipeline.controls import Comparison

GAINS = ("R1@0.5", "mIoU")


def controls(
    config: Config,
    trained: Annotated[bool, typer.Option("--trained", help="Train the config's model with each prior.")] = False,
    generated: Annotated[bool, typer.Option("--generated", help="Also render the config's own prior.")] = False,
    limit: Limit = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Show what a prior can add on your data: floor, storyboard, retrieved and ceiling. Needs no GPU."""
    from ..tasks.pipeline.controls import compare_priors
    from .progress import Terminal

    settings, opened = open_config(config, set, workspace)
    with Terminal() as terminal:
        comparisons = compare_priors(settings, opened, terminal, trained=trained, generated=generated, limit=limit)
    if json:
        print_json(comparisons)
        return
    print_table([_line(comparison) for comparison in comparisons])
    print("\nEach query is searched in its own video. A gain is over the storyboard, with its 95% interval.")
    print("The oracle's prior is made from the true moment, so it is a ceiling and not a result.")
    if not any(comparison.intervals for comparison in comparisons):
        print("There are too few videos for intervals.")
    if not all(comparison.held_out for comparison in comparisons):
        print("† This split chose the model's epoch, which flatters its figures.")


def _line(comparison: "Comparison") -> dict[str, Any]:
    line = {
        "prior": f"{comparison.prior} ({comparison.role})" if comparison.role else comparison.prior,
        "split": comparison.split if comparison.held_out else f"{comparison.split}†",
        "queries": comparison.queries,
    }
    line |= {metric: f"{value:.1f}" for metric, value in comparison.values.items()}
    for metric in GAINS:
        gain = f"{comparison.gains[metric]:+.1f}" if comparison.gains else ""
        if comparison.intervals:
            low, high = comparison.intervals[metric]
            gain += f" ({low:.1f} to {high:.1f})"
        line[f"gain in {metric}"] = gain
    return line


def calibrate(
    config: Config,
    queries: Annotated[int, typer.Option(min=1, help="How many queries' prompts to render.")] = 8,
    profiles: Annotated[list[str] | None, typer.Option(help="Which profiles, with commas. By default all.")] = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Measure each render profile's speed, and how well it agrees with `exact`, clip for clip and at equal cost."""
    from ..tasks.pipeline import calibrate
    from .progress import Terminal

    with Terminal() as terminal:
        results = calibrate.calibrate(*open_config(config, set, workspace), queries, names(profiles), terminal)
    columns = ["profile", "seconds_per_clip", "build_hours", "agreement", "samples", "pooled_agreement", "skipped"]
    show(results, json, columns)


def export_prompts(
    config: Config,
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    limit: Limit = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
) -> None:
    """Write each query's prompt and file name, to make its clips elsewhere for prior.source=folder."""
    from ..tasks.pipeline import export_prompts
    from .progress import Terminal

    with Terminal() as terminal:
        count = export_prompts.export_prompts(*open_config(config, set, workspace), out, limit, terminal)
    say(f"wrote the prompts of {counted(count, 'clip')} to {out}")
