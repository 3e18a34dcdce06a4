"""Real processes are killed here. Each run must end with the tables of an undisturbed one, and repeat no shard."""

import contextlib
import json
import random
import signal
import sys

import duckdb
import psutil
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine import devices
from mamba_vmr.tasks.engine.children import Child, free_port
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline import graph
from support.projects import Project, gone, wait_for
from support.servers import LANGUAGE_MODEL, http_status


@pytest.fixture
def server(prefect_up):
    """These runs share a Prefect server, so that each need not start one."""
    return prefect_up[0]


def assert_no_row_twice(project):
    for stage in graph.STAGES:
        files = f"{project.location}/tables/{stage}/*.parquet"
        assert duckdb.sql("SELECT count(*) = count(DISTINCT key) FROM read_parquet(?)", params=[files]).fetchall() == [
            (True,)
        ]


def test_kill_9_at_random_points_and_in_training(fresh, server, tmp_path):
    settings, chance = ["run.shard_rows=6", "train.epochs=30", "train.patience=30"], random.Random(0)
    calm = Project(fresh.folder, workspace=tmp_path / "calm")
    calm.run(*settings)

    def shards():
        return sum(len(fresh.files(stage)) for stage in graph.STAGES)

    points = [lambda n=n: shards() >= n for n in sorted(chance.sample(range(2, 20), 2))]
    for reached in [*points, lambda: list(fresh.location.glob("media/models/*/resume.safetensors"))]:
        with fresh.start(set=settings, env=server) as run:
            wait_for(reached)
            with duckdb.connect() as plain:  # Anyone can read the views while a run writes.
                plain.execute((fresh.location / "views.sql").read_text())
                assert plain.sql("SELECT count(*) FROM queries").fetchall() == [(28,)]
            run.kill()
    assert "resuming after epoch" in fresh.command("run", set=settings, env=server).stderr
    assert fresh.content() == calm.content()
    assert_no_row_twice(fresh)


def test_two_runs_at_once_share_the_work(fresh, built_once, server):
    runs = [fresh.start("--until", "fuse", "--json", env=server) for _ in range(2)]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["status"] for result in results] == ["complete"] * 2
    assert fresh.content()["prompts"] == built_once.content()["prompts"]
    assert_no_row_twice(fresh)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_server_outlives_its_run(fresh, ending):
    (vllm := fresh.folder / "vllm").write_text(f"#!/bin/sh\nsleep 600 &\ntouch {fresh.folder}/started\nwait\n")
    vllm.chmod(0o755)
    with fresh.start(
        set=["language.backend=server", f"language.model={LANGUAGE_MODEL}", f"language.vllm={vllm}"]
    ) as run:
        wait_for((fresh.folder / "started").exists)
        started = psutil.Process(run.pid).children(recursive=True)
        assert "sleep" in {process.name() for process in started} and any("prefect" in p.cmdline() for p in started)
        (port,) = {p.cmdline()[p.cmdline().index("--port") + 1] for p in started if "prefect" in p.cmdline()}
        assert http_status(f"http://127.0.0.1:{port}/api/flows/filter", {"limit": 1}) == 401
        run.send_signal(ending)
        assert "Traceback" not in run.communicate()[1] and run.returncode
    assert wait_for(lambda: gone(started), 30)


def test_a_real_scheduler_finishes_the_build_when_one_of_two_workers_is_killed(fresh, chat, server, tmp_path):
    calm = Project(fresh.folder, workspace=tmp_path / "calm")
    calm.run(*chat.overrides, until="fuse")
    address, dask = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-P", "-m", "dask"]
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    lines = [[*dask, "scheduler", "--host", address, *local]]
    lines += [
        [
            *dask,
            "worker",
            address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
            "--no-nanny",
            "--pid-file",
            str(tmp_path / f"{n}.pid"),
            *local,
        ]
        for n in (1, 2)
    ]
    with contextlib.ExitStack() as stack:
        for index, line in enumerate(lines):
            stack.enter_context(contextlib.closing(Child(line, tmp_path / f"dask-{index}.log")))
        wait_for(lambda: (tmp_path / "dask-0.log").read_text().count("Register worker") == 2)
        chat.delay_s = 0.05
        with fresh.start(
            "--until", "fuse", set=[*chat.overrides, f"run.scheduler={address}", "run.shard_rows=3"], env=server
        ) as run:
            wait_for(lambda: len(fresh.files("score-subtitles")) >= 2 or run.poll() is not None)
            psutil.Process(int((tmp_path / "1.pid").read_text())).kill()
            errors = run.communicate()[1]
    assert run.returncode == 0, errors
    assert fresh.content() == calm.content()
    assert_no_row_twice(fresh)


def test_more_workers_than_gpus_are_refused(fresh, monkeypatch):
    from mamba_vmr.flows.executors import executor_for

    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    with (
        pytest.raises(UserError, match=r"run\.workers is 3, .* has 2"),
        executor_for(fresh.settings("run.workers=3"), Observer()),
    ):
        pass


def test_our_own_cluster_refuses_a_client_without_its_certificate():
    import distributed
    from mamba_vmr.flows.cluster import dask_tasks

    with dask_tasks(None, 1, 0) as executor:
        client = executor._runner.client
        (address,) = client.nthreads()
        assert address.startswith("tls://127.0.0.1:") and client.submit(abs, -1).result() == 1
        with pytest.raises((OSError, distributed.comm.core.FatalCommClosedError)):
            distributed.Client(client.scheduler.address, security=distributed.Security.temporary(), timeout=2)


def test_local_workers_take_every_stage_and_end_with_the_run(fresh, built_once, server):
    with fresh.start(set=["run.workers=2"], env=server) as run:
        wait_for(lambda: fresh.files("embed-text") or run.poll() is not None)
        workers = psutil.Process(run.pid).children(recursive=True)
        errors = run.communicate()[1]
    assert run.returncode == 0 and len(workers) >= 2 and wait_for(lambda: gone(workers), 30), errors
    assert fresh.content()["prompts"] == built_once.content()["prompts"] and fresh.sql("FROM metrics")
