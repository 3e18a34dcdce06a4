"""A folder with a config and a workspace, driven from Python or through the real command."""

import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from mamba_vmr.storage import views
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.config import load_settings
from mamba_vmr.tasks.pipeline import graph
from mamba_vmr.tasks.pipeline.run import Pipeline

BIN = Path(sys.executable).parent
CONTENT = {
    "sub_events": "*",
    "subtitle_scores": "* REPLACE (round(score, 3) AS score)",
    "prompts": "*",
    "priors": "dataset, split, query_id, scope, len(vectors)",
    "video_features": "dataset, video_id, duration_s, clip_seconds, clips",
    "metrics": "* EXCLUDE (held_out, oracle)",
    "failures": "stage, reason",
}


def command(*arguments, cwd=None, env=None, ok=True, program=BIN / "mamba-vmr"):
    done = subprocess.run(
        [program, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def gone(processes):
    return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


def computed(summary):
    return {tally.stage: tally.computed for tally in summary.tallies if tally.computed}


class Project:
    def __init__(self, folder, config="demo.toml", workspace=None):
        self.folder, self.config = Path(folder), Path(folder) / config
        self.location = workspace or self.folder / "workspace"

    @staticmethod
    def create(folder, **dataset):
        lines = [
            f"{key} = {json.dumps(str(v) if isinstance(v, Path) else v)}"
            for key, v in ({"name": "set"} | dataset).items()
        ]
        (folder / "demo.toml").write_text("\n".join(["[dataset]", *lines]))
        return Project(folder)

    @property
    def workspace(self):
        return Workspace(self.location)

    def settings(self, *overrides):
        return load_settings(self.config, overrides)

    def pipeline(self, *overrides, until=None, only=None, **options):
        return Pipeline(self.settings(*overrides), self.workspace, graph.choose(until, only), **options)

    def run(self, *overrides, budget_s=float("inf"), **options):
        pipeline = self.pipeline(*overrides, **options)
        pipeline.check()
        return pipeline.run(budget_s=budget_s)

    def connect(self, build=None):
        return views.connect(self.workspace, graph.schemas(), build)

    def sql(self, statement, build=None):
        return self.connect(build).sql(statement).fetchall()

    def content(self):
        """The tables, without what differs from run to run."""
        sql = self.connect().sql
        return {view: sql(f"SELECT {columns} FROM {view} ORDER BY ALL").fetchall() for view, columns in CONTENT.items()}

    def arguments(self, name, overrides):
        return [
            name,
            self.config,
            "--workspace",
            self.location,
            *(part for item in overrides for part in ("--set", item)),
        ]

    def command(self, name, *arguments, set=(), **options):
        return command(*self.arguments(name, set), *arguments, cwd=self.folder, **options)

    def start(self, *arguments, set=(), env=None):
        """`run` in the background."""
        line = [BIN / "mamba-vmr", *map(str, self.arguments("run", set)), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell's background job ignores Ctrl-C, and would pass that on.
        heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(line, cwd=self.folder, env=os.environ | (env or {}), preexec_fn=heed, **pipes)

    def files(self, stage):
        return sorted((self.folder / "workspace/tables" / stage).glob("[0-9]*.parquet"))

    def edit_query(self, split, index, **changes):
        file = self.folder / f"{split}.jsonl"
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        rows[index] |= changes
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
