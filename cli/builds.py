"""The commands that take a config through the stages."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..base.errors import UserError
from .options import Config, Json, Limit, Only, Place, Seeds, Set, Until, names, open_config, open_workspace
from .output import plain, print_json, print_table, say, show

if TYPE_CHECKING:
    from ..tasks.pipeline.run import Pipeline, Summary

METRICS = {
    ("svmr", "vcmr"): [*(f"R{rank}@{iou}" for iou in (0.5, 0.7) for rank in (1, 5, 10, 100)), "mIoU"],
    ("vr",): ["R1", "R5", "R10", "R100"],
    ("hd",): ["HL-min-VeryGood-mAP", "HL-min-VeryGood-Hit1"],
}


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
    seeds: Seeds = 1,
    name: Annotated[str | None, typer.Option(help="For `report --compare NAME` and the `results` view.")] = None,
    json: Json = False,
) -> None:
    """Build priors and features, train and evaluate. Only what is missing is computed."""
    from ..tasks.pipeline.graph import choose
    from ..tasks.pipeline.run import Pipeline
    from ..tasks.pipeline.seeds import mean_headline, seeded

    (settings, place), stages, summaries = open_config(config, set, workspace), choose(until, only), []
    if seeds == 1:
        return _conclude(
            _run(Pipeline(settings, place, stages, limit=limit, retry_failed=retry_failed, name=name)), json
        )
    for own in seeded(settings, seeds):
        say(f"seed {own.train.seed}")
        summaries.append(_run(Pipeline(own, place, stages, limit=limit, retry_failed=retry_failed, name=name)))
        if summaries[-1].problem:
            _conclude(summaries[-1], json)
    _explain(summaries[-1])
    builds = [{"seed": seed} | _about(summary) for seed, summary in enumerate(summaries, settings.train.seed)]
    if json:
        return print_json({"builds": builds, "metrics": mean_headline(summaries)})
    print_table(builds, ["seed", "build_id", "checkpoint"])
    _print_metrics(mean_headline(summaries))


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


def _about(summary: "Summary") -> dict[str, Any]:
    about = {"build_id": summary.build_id, "status": summary.status, "checkpoint": summary.checkpoint}
    about |= {"stages": [tally.counts() for tally in summary.tallies], "metrics": summary.headline()}
    return about | {"failures": summary.failures, "notes": summary.notes}


def _conclude(summary: "Summary", as_json: bool) -> None:
    _explain(summary)
    if as_json:
        print_json(_about(summary))
    else:
        print_table([tally.counts() for tally in summary.tallies])
        _print_metrics(summary.headline())
        if summary.checkpoint:
            print(f"\ncheckpoint: {plain(summary.checkpoint)}")
    if summary.problem:
        raise UserError(f"the build failed: {summary.problem}")


def _print_metrics(headline: list[dict[str, Any]]) -> None:
    def line(row: dict[str, Any], names: list[str], over: str) -> dict[str, Any]:
        place = {"split": row["split"] + "†" * (not row["held_out"]), "task": row["task"].upper()}
        figures = {name: row[over + name] for name in names}
        spread = {
            name: f"{row[over + name]:.2f} ± {sd:.2f}"
            for name in names
            if (sd := row.get(f"{over}{name} sd")) is not None
        }
        return place | {"queries": f"{row[f'{over}queries']} {over}".strip()} | figures | spread

    for tasks, shown in METRICS.items():
        rows = [row for row in headline if row["task"] in tasks]
        if lines := [line(row, shown, over) for row in rows for over in ("", "answered ") if f"{over}queries" in row]:
            print()
            print_table(lines)
    if not all(row["held_out"] for row in headline):
        print("\n† This split trained the model or chose its epoch, which flatters its figures.")
