"""The commands that take a config through the stages."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..base.errors import UserError
from .options import Config, Json, Limit, Only, Overrides, Seeds, Until, WorkspaceOption, open_config, open_workspace
from .output import plain, print_json, print_table, say

if TYPE_CHECKING:
    from ..tasks.engine.settings import Settings
    from ..tasks.pipeline.run import Pipeline
    from ..tasks.pipeline.summary import Summary

METRICS = {
    ("svmr", "vcmr"): [*(f"R{rank}@{iou}" for iou in (0.5, 0.7) for rank in (1, 5, 10, 100)), "mIoU"],
    ("vr",): ["R1", "R5", "R10", "R100"],
    ("hd",): ["HL-min-VeryGood-mAP", "HL-min-VeryGood-Hit1"],
}


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write the sample data.")] = Path("mamba-vmr-demo"),
    workspace: WorkspaceOption = None,
    set: Overrides = None,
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
    location, videos = (
        plain(shlex.quote(path)) for path in (workspace or str(folder / "workspace"), str(folder / "videos"))
    )
    print(f'  mamba-vmr sql "SELECT query_id, prompt FROM prompts LIMIT 5" --workspace {location}')
    print(f'  mamba-vmr search "a rocket takes off, then a fish swims" {videos}')


def run(
    config: Config,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    until: Until = None,
    only: Only = None,
    limit: Limit = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also try rows that failed for good.")] = False,
    seeds: Seeds = 1,
    name: Annotated[str | None, typer.Option(help="Marks an experiment, which never becomes the latest build.")] = None,
    json: Json = False,
) -> None:
    """Build priors and features, train and evaluate. Only what is missing is computed."""
    from ..tasks.pipeline.graph import choose
    from ..tasks.pipeline.run import Pipeline
    from ..tasks.pipeline.seeds import mean_headline, seeded

    settings, opened = open_config(config, set, workspace)

    def build(seed_settings: "Settings") -> "Summary":
        stages = choose(until, only)
        return _run(Pipeline(seed_settings, opened, stages, limit=limit, retry_failed=retry_failed, name=name or None))

    if seeds == 1:
        return _conclude(build(settings), json)
    summaries = []
    for seed_settings in seeded(settings, seeds):
        say(f"seed {seed_settings.train.seed}")
        summaries.append(build(seed_settings))
        if summaries[-1].problem:
            _conclude(summaries[-1], json)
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
    workspace: WorkspaceOption = None,
    set: Overrides = None,
) -> None:
    """Write predictions for every query of a split, in an official format."""
    from ..tasks.pipeline.predict import prediction_pipeline, write_predictions

    pipeline = prediction_pipeline(*open_config(config, set, workspace), split, out)
    summary = _run(pipeline)
    if summary.problem:
        raise UserError(summary.problem)
    say(write_predictions(pipeline, split, format, out))


def up(port: Annotated[int, typer.Option(min=1, max=65535)] = 4200, workspace: WorkspaceOption = None) -> None:
    """Start a Prefect server, a pool, the deployments and a worker, until Ctrl-C."""
    from ..base.platform import export_line
    from ..flows.up import serve_deployments

    def on_ready(url: str, login: str) -> None:
        print(f"Ready at {url.removesuffix('/api')}. In another terminal:")
        print(f"  {export_line('PREFECT_API_URL', url)}\n  {login}")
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
    from ..flows.local import run_pipeline
    from .progress import Terminal

    with Terminal() as terminal:
        return run_pipeline(pipeline, terminal)


def _about(summary: "Summary") -> dict[str, Any]:
    about = {"build_id": summary.build_id, "status": summary.status, "checkpoint": summary.checkpoint}
    about |= {"stages": [tally.counts() for tally in summary.tallies], "metrics": summary.headline()}
    return about | {"failures": summary.failures, "notes": summary.notes}


def _conclude(summary: "Summary", as_json: bool) -> None:
    if as_json:
        print_json(_about(summary))
    else:
        print_table([tally.counts() for tally in summary.tallies])
        _print_metrics(summary.headline())
        print(f"\nbuild: {summary.build_id}")
        if summary.checkpoint:
            print(f"checkpoint: {plain(summary.checkpoint)}")
    if summary.problem:
        raise UserError(f"the build failed: {summary.problem}")


def _print_metrics(headline: list[dict[str, Any]]) -> None:
    for tasks, metrics in METRICS.items():
        lines = []
        for row in headline:
            if row["task"] in tasks:
                lines.append(_metrics_line(row, metrics, prefix=""))
            if row["task"] in tasks and "answered queries" in row:
                lines.append(_metrics_line(row, metrics, prefix="answered "))
        if lines:
            print()
            print_table(lines)
    if not all(row["held_out"] for row in headline):
        print("\n† This split trained the model or chose its epoch, which flatters its figures.")
    if any(row.get("oracle") for row in headline):
        print("\nAn oracle's prior is made from the true moment, so its figures are a ceiling and not a result.")


def _metrics_line(row: dict[str, Any], metrics: list[str], prefix: str) -> dict[str, Any]:
    line = {
        "split": row["split"] if row["held_out"] else f"{row['split']}†",
        "task": f"{row['task'].upper()} (oracle)" if row.get("oracle") else row["task"].upper(),
        "queries": f"{row[f'{prefix}queries']} {prefix}".strip(),
    }
    for metric in metrics:
        mean, deviation = row[prefix + metric], row.get(f"{prefix}{metric} sd")
        line[metric] = mean if deviation is None else f"{mean:.2f} ± {deviation:.2f}"
    return line
