"""The commands that take a config through the stages."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..base.errors import UserError
from .options import Config, Json, Limit, Only, Place, Set, Until, names, open_config, open_workspace
from .output import plain, print_json, print_table, say, show

if TYPE_CHECKING:
    from ..tasks.pipeline.run import Pipeline, Summary

METRICS = ["split", "task", "queries", *(f"R{rank}@{iou}" for iou in (0.5, 0.7) for rank in (1, 5, 10, 100)), "mIoU"]


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write the sample data.")] = Path("mamba-vmr-demo"),
    workspace: Place = None,
    set: Set = None,
) -> None:
    """Make a small sample data set and take it through every stage, on a CPU."""
    from ..tasks.datasets.sample import write_sample
    from ..tasks.evaluation.results import answers
    from ..tasks.pipeline.manifest import query_row
    from ..tasks.pipeline.run import Pipeline

    say(f"writing sample videos to {folder}")
    pipeline = Pipeline(*open_config(str(write_sample(folder)), set, workspace or str(folder / "workspace")))
    _conclude(_run(pipeline), as_json=False)
    item = next(item for item in pipeline.data.items if item.split == "val")
    video, start_s, end_s, _ = answers(pipeline.workspace, [query_row(item, pipeline.bound)])["svmr"][0][0]
    true_start_s, true_end_s = item.query.spans[0]
    print(f'\n"{item.query.text}"\nis in {video} from {start_s:.1f} s to {end_s:.1f} s', end=" ")
    print(f"(truly {true_start_s:.1f} s to {true_end_s:.1f} s).\n\nTry:")
    place, videos = (
        plain(shlex.quote(path)) for path in (workspace or str(folder / "workspace"), str(folder / "videos"))
    )
    print(f'  mamba-vmr sql "SELECT query_id, prompt FROM prompts LIMIT 5" --workspace {place}')
    print(f'  mamba-vmr search "a rocket takes off, then a fish swims" {videos}')


def plan(
    config: Config,
    workspace: Place = None,
    set: Set = None,
    until: Until = None,
    only: Only = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Show each stage's cached rows, rows to compute and estimated time. Computes nothing."""
    from ..tasks.pipeline.graph import choose
    from ..tasks.pipeline.run import Pipeline, duration

    pipeline = Pipeline(*open_config(config, set, workspace), choose(until, only), limit=limit)
    for note in pipeline.notes:
        say(note)
    estimates = pipeline.plan()
    show(
        estimates if json else [vars(e) | {"time": duration(e.seconds)} for e in estimates],
        json,
        ["stage", "cached", "to_compute", "time"],
    )


def run(
    config: Config,
    workspace: Place = None,
    set: Set = None,
    until: Until = None,
    only: Only = None,
    limit: Limit = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also try rows that failed for good.")] = False,
    json: Json = False,
) -> None:
    """Build priors and features, train and evaluate. Only what is missing is computed."""
    from ..tasks.pipeline.graph import choose
    from ..tasks.pipeline.run import Pipeline

    stages = choose(until, only)
    _conclude(
        _run(Pipeline(*open_config(config, set, workspace), stages, limit=limit, retry_failed=retry_failed)), json
    )


def predict(
    config: Config,
    out: Annotated[Path, typer.Option(help="The file to write.")],
    split: Literal["train", "val", "test"] = "val",
    format: Literal["qvhighlights", "tvr"] = "qvhighlights",
    workspace: Place = None,
    set: Set = None,
) -> None:
    """Write predictions for every query of a split, in an official format."""
    from ..tasks.pipeline.predict import prediction_pipeline, write_predictions

    pipeline = prediction_pipeline(*open_config(config, set, workspace), split, out)
    summary = _run(pipeline)
    _explain(summary)
    if summary.problem:
        raise UserError(summary.problem)
    say(write_predictions(pipeline, split, format, out))


def calibrate(
    config: Config,
    queries: Annotated[int, typer.Option(min=1, help="How many queries' prompts to render.")] = 8,
    profiles: Annotated[list[str] | None, typer.Option(help="Which profiles, with commas. By default all.")] = None,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Measure each render profile's speed, and how well its CLIP vectors agree with `exact`."""
    from ..tasks.pipeline import calibrate
    from .progress import Terminal

    with Terminal() as terminal:
        results = calibrate.calibrate(*open_config(config, set, workspace), queries, names(profiles), terminal)
    show(results, json, ["profile", "seconds_per_clip", "build_hours", "agreement", "skipped"])


def up(port: Annotated[int, typer.Option(min=1, max=65535)] = 4200, workspace: Place = None) -> None:
    """Start a Prefect server, a pool, the deployments and a worker, until Ctrl-C."""
    from ..flows.up import serve_deployments

    def on_ready(url: str, login: str) -> None:
        print(f"Ready at {url.removesuffix('/api')}. In another terminal:\n  export PREFECT_API_URL={url}\n  {login}")
        print("  prefect deployment run build-priors/tvr --watch", flush=True)

    say("starting Prefect")
    serve_deployments(port, open_workspace(workspace), on_ready)


def prompts(folder: Annotated[Path, typer.Argument(help="The folder to set as language.prompts.")]) -> None:
    """Copy the shipped prompts into a folder, to edit them. Existing files are kept."""
    from ..tasks.language.prompts import SHIPPED

    folder.mkdir(parents=True, exist_ok=True)
    for file in sorted(SHIPPED.glob("*.txt")):
        if not (copy := folder / file.name).exists():
            copy.write_bytes(file.read_bytes())
            print(plain(copy))


def _run(pipeline: "Pipeline") -> "Summary":
    from .progress import Terminal

    pipeline.check()
    with Terminal() as terminal:
        if not pipeline.needs_prefect:
            return pipeline.run(observer=terminal)
        from ..flows.server import prefect_api

        with prefect_api():
            from ..flows.runs import run_prepared

            return run_prepared(pipeline, terminal)


def _explain(summary: "Summary") -> None:
    for note in summary.notes:
        say(note)
    for group in summary.failures_by_reason():
        example, rows, link = group[0], len(group), ", such as" if len(group) > 1 else ":"
        say(f"{example.stage}: {rows} failed ({example.reason}){link} {example.subject}: {example.message}")


def _conclude(summary: "Summary", as_json: bool) -> None:
    _explain(summary)
    stages, metrics = [tally.counts() for tally in summary.tallies], summary.headline()
    if as_json:
        about = {"build_id": summary.build_id, "status": summary.status, "checkpoint": summary.checkpoint}
        print_json(about | {"stages": stages, "metrics": metrics, "failures": summary.failures, "notes": summary.notes})
    else:
        print_table(stages)
        for rows in ([row for row in metrics if (row["task"] == "vr") == videos] for videos in (False, True)):
            if rows:
                print()
                print_table(
                    [row | {"task": row["task"].upper()} for row in rows], [*METRICS, "R1", "R5", "R10", "R100"]
                )
        if summary.checkpoint:
            print(f"\ncheckpoint: {plain(summary.checkpoint)}")
    if summary.problem:
        raise UserError(f"the build failed: {summary.problem}")
