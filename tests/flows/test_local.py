"""`mamba_vmr.flows.run`, as a notebook calls it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mamba_vmr.flows import UserError, run

NOTEBOOK = """
import asyncio, json
from mamba_vmr.tasks.pipeline import run as pipeline
pipeline.BRIEF_S = 0  # So that each run starts Prefect.

async def cell():  # A notebook's cells run inside an event loop.
    names = {}
    exec(%r, names)
    print(json.dumps([names["build"].id, names["build"].metrics, names["experiment"].id]))

asyncio.run(cell())
"""


def test_the_docs_example_runs_inside_an_event_loop(built):
    page = (Path(__file__).parents[2] / "docs/pipeline.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].replace("my.toml", "demo.toml")
    built.edit_query("val", 0, query="a bus stops")
    done = subprocess.run([sys.executable, "-c", NOTEBOOK % example], cwd=built.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    build, metrics, experiment = json.loads(done.stdout.splitlines()[-1])
    printed = json.loads(built.command("run", "--json").stdout)
    assert (build, metrics) == (printed["build_id"], printed["metrics"]) and "a bus stops" in done.stdout
    assert built.sql(f"SELECT name, latest FROM builds WHERE build_id = '{experiment}'") == [("zero-shot", False)]


def test_a_result_outlives_its_build_and_a_mistake_is_a_user_error(built):
    assert run(built.config, built.location).sql("SELECT count(*) FROM queries").fetchall() == [(28,)]
    with pytest.raises(UserError, match=r"unknown setting prior\.sorce"):
        run(built.config, built.location, {"prior.sorce": "none"})
