"""Our own overhead at TVR's size: real queries multiplied, synthetic subtitles and features, stand-ins for models."""

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from mamba_vmr.storage import views
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import runner
from mamba_vmr.tasks.engine.demand import Demand, Ledger, Row
from mamba_vmr.tasks.engine.stage import Stage
from mamba_vmr.tasks.pipeline import graph
from mamba_vmr.tasks.priors.render import Render, clip_file

from .measure import COMMAND, process, real_data, report, seconds

LINES = 73
CONFIG = """[dataset]
name = "tvr"
train = "train.jsonl"
subtitles = "subtitles.jsonl"
features = "features"
clip_seconds = 1.5
[prior]
source = "cogvideox"
[model]
preset = "zero-shot"
"""
JOIN = """SELECT count(*), sum(length(query) + length(prompt) + length(path)) FROM queries
JOIN prompts USING (dataset, split, query_id) JOIN priors USING (dataset, split, query_id, scope)"""


def main(work: Path) -> None:
    for copies in (1, 10):
        builds(work / f"scale-{copies}", copies)
    workers(work)


def builds(folder: Path, copies: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    queries = write_dataset(folder, copies)
    first, peak = process(sys.executable, "-m", __name__, folder)
    report(f"{queries} queries, first build", seconds=first, ms_a_query=1e3 * first / queries, peak_GB=peak)
    again, peak = process(COMMAND, "run", folder / "config.toml", "--workspace", folder / "workspace")
    report(f"{queries} queries, nothing changed", seconds=again, peak_GB=peak)
    annotations = (folder / "train.jsonl").read_text()
    (folder / "train.jsonl").write_text(annotations.replace('"desc": "', '"desc": "Now ', 100))
    changed, peak = process(sys.executable, "-m", __name__, folder)
    stages = json.loads((folder / "result.json").read_text())["stages"]
    computed = json.dumps({row["stage"]: row["computed"] for row in stages if row["computed"]})
    report(f"{queries} queries, 100 changed", seconds=changed, ratio=changed / again, peak_GB=peak, computed=computed)
    connection = views.connect(Workspace(folder / "workspace"), graph.schemas())
    joined = seconds(lambda: connection.sql(JOIN).fetchall())
    report(f"{queries} queries, joined with prompts and priors", seconds=joined)
    shutil.rmtree(folder)


def write_dataset(folder: Path, copies: int) -> int:
    (folder / "features").mkdir(parents=True)
    (folder / "config.toml").write_text(CONFIG)
    source = [json.loads(line) for line in (real_data() / "tvr/tvr_val_release.jsonl").read_text().splitlines()]
    random, rows = np.random.default_rng(0), []
    for copy in range(copies):
        for row in source:
            rows.append(
                row | {"desc_id": len(rows), "desc": f"{row['desc']} ({copy})", "vid_name": f"{row['vid_name']}_{copy}"}
            )
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with (folder / "subtitles.jsonl").open("w") as file:
        for video, duration in {row["vid_name"]: row["duration"] for row in rows}.items():
            np.save(
                folder / "features" / f"{video}.npy",
                random.standard_normal((round(duration / 1.5), 512), np.float32).astype(np.float16),
            )
            texts = (source[index]["desc"][:48] for index in random.integers(len(source), size=LINES))
            file.write(
                json.dumps(
                    {"vid_name": video, "sub": [{"text": t, "start": n, "end": n + 0.9} for n, t in enumerate(texts)]}
                )
                + "\n"
            )
    return len(rows)


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    """Models that answer at once. Shards keep the size that the real models would give them."""
    random = np.random.default_rng(0)
    vectors = random.standard_normal((4096, 512)).astype(np.float16)

    def some(count: int, width: int = 512) -> np.ndarray:
        return vectors[(start := random.integers(4000)) : start + count, :width]

    def render(stage: Render, row: Row) -> dict[str, Any]:
        stage.workspace.write(clip_file(row.key), b"clip")
        return {"prompt": row.input.prompt, "file": clip_file(row.key), "seed": 0}

    def embed_text(_: Stage, row: Row) -> dict[str, Any]:
        count = LINES if isinstance(row.input, str) else 4
        return {"vectors": some(count), "sentence_vectors": some(count, 384), "cut": 0}

    answers = {
        "decompose": lambda _, row: {
            "events": [{"text": part, "stated": True} for part in row.input.split(" and ")],
            "verbs": 2,
        },
        "score-subtitles": lambda *_: {
            "scores": random.random(LINES, np.float32),
            "best_events": np.zeros(LINES, np.int8),
        },
        "fuse": lambda _, row: {
            "prompt": str(row.input),
            "narrative": "",
            "reasons": ["", "", ""],
            "tokens": 0,
            "cut": False,
        },
        "render": render,
        "embed-priors": lambda _, row: {"source": "cogvideox", "file": clip_file(row.input), "vectors": some(4)},
        "embed-text": embed_text,
    }
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():
            compute = lambda stage, rows, answer=answer: (stage.output(**answer(stage, row)) for row in rows)  # noqa: E731
            stack.enter_context(mock.patch.multiple(graph.STAGES[name], compute=compute, check=lambda *_: None))
        stack.enter_context(mock.patch.object(Render, "most_rows", runner.shard_rows(45, Render)))
        yield


class Nothing(NamedTuple):
    pass


class Waiting(Stage):
    """Each row waits, as one that asks a remote server does."""

    name = "waiting"
    output = Nothing

    def identity(self) -> Any:
        return self.settings.run.workers

    def typical_seconds(self) -> float:
        return 1

    def compute(self, rows: list[Row]) -> list[Nothing]:
        return [time.sleep(1) or Nothing() for _ in rows]


def workers(work: Path) -> None:
    from mamba_vmr.flows.server import prefect_api

    from .inputs import dataset

    took, workspace = {}, Workspace(work / "waiting")
    workspace.create()
    with prefect_api():
        from mamba_vmr.flows.executors import executor_for
        from mamba_vmr.flows.runs import in_flow_run

        def wait(count: int) -> None:
            stage = Waiting(dataset("reels", run__workers=count, run__shard_rows=4), workspace)
            with executor_for(stage.settings, runner.Observer()) as executor:
                for rows in (range(-4 * count, 0), range(64)):  # The first round lets the workers import.
                    demand = Demand(stage, Ledger())
                    for number in rows:
                        demand.add("a row", number)
                    tally, started = runner.survey(stage, demand, Ledger()), time.perf_counter()
                    runner.compute(stage, tally, Ledger(), executor, runner.Observer())
                    took[count] = time.perf_counter() - started

        for count in (1, 4):
            in_flow_run("wait", lambda count=count: wait(count))
    shutil.rmtree(work / "waiting")
    report("64 rows that wait 1 s, in seconds", one_worker=took[1], four_workers=took[4], ratio=took[1] / took[4])


if __name__ == "__main__":
    from mamba_vmr.cli import main as command

    root = Path(sys.argv[1])
    sys.argv[1:] = ["run", str(root / "config.toml"), "--workspace", str(root / "workspace"), "--json"]
    with stand_ins(), (root / "result.json").open("w") as result, contextlib.redirect_stdout(result):
        command.main()
