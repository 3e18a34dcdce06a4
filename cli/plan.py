"""The `plan` command: what a run would compute, before it is paid for."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import Config, Json, Limit, Only, Overrides, Until, WorkspaceOption, open_config
from .output import counted, plain, print_json, print_table, say

if TYPE_CHECKING:
    from ..tasks.pipeline.run import Pipeline
    from ..tasks.pipeline.trial import Trial

SUGGESTED_QUERIES = 20


def plan(
    config: Config,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    until: Until = None,
    only: Only = None,
    limit: Limit = None,
    try_: Annotated[
        int | None,
        typer.Option("--try", min=1, metavar="N", help="Run the language stages on N queries, and estimate from them."),
    ] = None,
    json: Json = False,
) -> None:
    """Show each stage's cached rows, rows to compute and estimated time. Only --try computes anything."""
    from ..tasks.pipeline.calibrate import equal_cost
    from ..tasks.pipeline.graph import choose
    from ..tasks.pipeline.run import Pipeline

    pipeline = Pipeline(*open_config(config, set, workspace), choose(until, only), limit=limit)
    for note in (*pipeline.notes, *equal_cost(pipeline)):
        say(note)
    if try_:
        return _plan_with_trial(pipeline, try_, json)
    print_json(pipeline.plan()) if json else _print_stages(pipeline)
    if "render" in pipeline.chosen and (waiting := pipeline.tallies["render"].waiting):
        say(
            f"{counted(waiting, 'render')} may turn out to be stored once their prompts are known; "
            f"`--try {SUGGESTED_QUERIES}` shows that many queries' prompts, and estimates the rest from them"
        )


def _plan_with_trial(pipeline: "Pipeline", queries: int, as_json: bool) -> None:
    from ..tasks.pipeline.trial import try_queries
    from .progress import Terminal

    with Terminal() as terminal:
        trial = try_queries(pipeline, queries, terminal)
    if as_json:
        return print_json({"stages": pipeline.plan(), **vars(trial)})
    for query in trial.queries:
        _print_query(query)
    _print_stages(pipeline)
    _print_estimate(trial)


def _print_stages(pipeline: "Pipeline") -> None:
    from ..tasks.pipeline.summary import duration

    rows = []
    for estimate in pipeline.plan():
        row = {"stage": estimate.stage, "cached": estimate.cached, "to_compute": estimate.to_compute}
        rows.append(row | {"time": duration(estimate.seconds), "": "at most" if estimate.is_bound else ""})
    print_table(rows)


def _print_query(query: dict[str, Any]) -> None:
    """Lines that the edit took away begin with `-`, and those that it brought with `+`."""
    print(plain(f"{query['split']} query {query['query_id']}: {query['query']}"))
    before, after = _lines(query["before"]), _lines(query["after"])
    for name, text in after.items():
        if query["before"] and before[name] != text:
            print(plain(f"- {name:7}{before[name]}"))
            print(plain(f"+ {name:7}{text}"))
        else:
            print(plain(f"  {name:7}{text}"))
    print()


def _lines(made: dict[str, Any] | None) -> dict[str, str]:
    made = made or {}
    return {
        "events": " | ".join(made.get("events", ())) or "(none)",
        "kept": " | ".join(made.get("kept", ())) or "(none)",
        "prompt": made.get("prompt") or "(none)",
    }


def _print_estimate(trial: "Trial") -> None:
    print()
    if trial.before:
        changed = sum(query["before"] != query["after"] for query in trial.queries)
        print(f"{changed} of {len(trial.queries)} tried queries differ from build {trial.before}.")
    estimate = trial.estimate
    if not estimate:
        print("This prior renders nothing.")
    elif estimate.low == estimate.high:
        print(f"The build needs {counted(estimate.renders, 'render')}: {estimate.gpu_hours:,.2f} GPU hours.")
    else:
        most_hours = estimate.high * estimate.seconds_per_render / 3600
        print(f"The build needs about {counted(estimate.renders, 'render')}: {estimate.gpu_hours:,.2f} GPU hours.")
        print(f"95% interval: {estimate.low:,} to {estimate.high:,} renders, at most {most_hours:,.2f} hours.")
