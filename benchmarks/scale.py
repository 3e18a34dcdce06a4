"""Our own overhead at TVR's size: real queries multiplied, synthetic subtitles and features, stand-ins for models."""

import contextlib
import itertools
import json
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from mamba_vmr.storage import history, views
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import runner
from mamba_vmr.tasks.engine.demand import Demand, Ledger, Row
from mamba_vmr.tasks.engine.stage import Stage
from mamba_vmr.tasks.evaluation.evaluate import Answer
from mamba_vmr.tasks.language.fuse import Fuse
from mamba_vmr.tasks.pipeline import graph
from mamba_vmr.tasks.priors.render import Render, clip_file
from mamba_vmr.tasks.text.embed_text import Lines
from mamba_vmr.tasks.training.train import Train

from .measure import COMMAND, process, real_data, report, seconds

LINES = 73
ANSWERS = 100
TRAINED_ON = 32
CONFIG = """[dataset]
name = "tvr"
train = "train.jsonl"
val = "val.jsonl"
subtitles = "subtitles.jsonl"
features = "features"
clip_seconds = 1.5
[prior]
source = "cogvideox"
[language]
prompts = "prompts"
[train]
epochs = 1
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
    edit_prompt(folder)
    comparisons(folder, queries)
    shutil.rmtree(folder)


def edit_prompt(folder: Path) -> None:
    """Every row of `fuse` is made again, a tenth of the prompts change, and so does every answer."""
    (folder / "prompts/render.txt").write_text("$query Edited: $narrative")
    process(sys.executable, "-m", __name__, folder)


def comparisons(folder: Path, queries: int) -> None:
    workspace = Workspace(folder / "workspace")
    after = history.latest(workspace)
    before = history.previous(workspace, after) or after
    plan_s, _ = process(COMMAND, "plan", folder / "config.toml", "--workspace", workspace.location)
    page = ["--out", folder / "show.html"]
    commands = {
        "diff": ["diff"],
        "show, one query": ["show", "--query", queries - 1, *page],
        "show, ten queries of two builds": ["show", before.build_id, after.build_id, "--worst", 10, *page],
        "show, by SQL": ["show", "--where", "iou < 0.5 AND query LIKE '%coffee%'", "--worst", 10, *page],
    }
    for name, arguments in commands.items():
        took, peak = process(COMMAND, *arguments, "--workspace", workspace.location)
        report(f"{queries} queries, {name}", seconds=took, times_plan=took / plan_s, peak_GB=peak)


def write_dataset(folder: Path, copies: int) -> int:
    (folder / "features").mkdir(parents=True)
    (folder / "prompts").mkdir()
    (folder / "config.toml").write_text(CONFIG)
    source = [json.loads(line) for line in (real_data() / "tvr/tvr_val_release.jsonl").read_text().splitlines()]
    random, rows = np.random.default_rng(0), []
    for copy in range(copies):
        for row in source:
            rows.append(
                row | {"desc_id": len(rows), "desc": f"{row['desc']} ({copy})", "vid_name": f"{row['vid_name']}_{copy}"}
            )
    validation = len(rows) // 10  # As in TVR.
    for split, part in (("train", rows[:-validation]), ("val", rows[-validation:])):
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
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
        if isinstance(row.input, Lines):
            return {"vectors": some(LINES), "sentence_vectors": some(LINES, 384), "cut": 0}
        count = len(row.input[0])
        return {"vectors": some(count + 1), "sentence_vectors": some(count, 384), "cut": 0}

    def fuse(stage: Fuse, row: Row) -> dict[str, Any]:
        template = stage.prompts["render"] if zlib.crc32(row.input[0].encode()) % 10 == 0 else ""
        return {"prompt": f"{template} {row.input}", "narrative": "", "reasons": [""] * 3, "tokens": 0, "cut": False}

    def evaluate(_: Stage, row: Row) -> dict[str, Any]:
        spans = np.sort(random.uniform(0, 60, (ANSWERS, 2))).tolist()
        if not isinstance(row.input.within, dict):
            return {"moments": [Answer(None, *span, 0.5) for span in spans], "relevance": [[0, 0], [60, 1]]}
        videos = itertools.cycle(row.input.within)
        moments = [Answer(video, *span, 0.5) for video, span in zip(videos, spans, strict=False)]
        return {"moments": moments, "videos": moments}

    def train_on_a_few(stage: Train, rows: list[Row]) -> Any:
        (row,) = rows
        few = row.input._replace(train=row.input.train[:TRAINED_ON], val=[])
        return real_training(stage, [row._replace(input=few)])

    real_training = Train.compute

    answers = {
        "decompose": lambda _, row: {
            "events": [{"text": part, "stated": True} for part in row.input.split(" and ")],
            "verbs": 2,
        },
        "score-subtitles": lambda *_: {
            "scores": random.random(LINES, np.float32),
            "best_events": np.zeros(LINES, np.int8),
        },
        "fuse": fuse,
        "render": render,
        "embed-priors": lambda _, row: {"source": "cogvideox", "file": clip_file(row.input), "vectors": some(4)},
        "embed-text": embed_text,
        "evaluate": evaluate,
    }
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():
            compute = lambda stage, rows, answer=answer: (stage.output(**answer(stage, row)) for row in rows)  # noqa: E731
            stack.enter_context(mock.patch.multiple(graph.STAGES[name], compute=compute, check=lambda *_: None))
        stack.enter_context(mock.patch.object(Train, "compute", train_on_a_few))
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
