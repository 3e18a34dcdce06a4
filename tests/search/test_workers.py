"""Real worker processes index the library, and no file can stop them."""

import contextlib
import os
import subprocess
import sys
import threading

import psutil
import pytest
from mamba_vmr.base import platform
from mamba_vmr.search.indexing import executors, indexer, watching
from mamba_vmr.search.indexing.jobs import IndexJob
from mamba_vmr.tasks.engine import cards, workers
from mamba_vmr.tasks.engine.children import Child, free_port
from support.faults import content_of
from support.footage import Notes, ball, default_library, gc, ranking
from support.projects import gone, wait_for

DEADLINE = "video.deadline_s=3"


def worker_processes(faults):
    return [psutil.Process(pid) for pid in {int(pid) for *_, pid in faults.log("decode")} if psutil.pid_exists(pid)]


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "Segmentation fault"), ("block", "no progress"), ("spin", "no progress")]
)
def test_the_newest_file_ends_its_worker_and_is_named_and_skipped(footage, place, faults, monkeypatch, fault, cause):

    if fault == "spin":
        monkeypatch.setattr(workers, "STARTUP_CPU_S", -5 * 3 + 4)  # So 4 s of computing in silence is a hang.
    faults.set("red.mp4", fault)
    with contextlib.closing(default_library(place, DEADLINE, workers=1)) as library:
        (skipped,) = library.add(footage)
    assert skipped.path.name == "red.mp4" and cause in skipped.reason
    assert [video.name for video in library.videos] == ["blue.mp4", "green.mp4"]

    # Later searches leave it alone, and `index` tries again.
    opened = len(faults.log("open"))
    assert default_library(place).add(footage) == [skipped] and len(faults.log("open")) == opened
    faults.clear()
    assert default_library(place).index(footage) == [] and len(library.videos) == 3


@pytest.mark.parametrize("worker_count", [0, 1])
def test_a_fault_of_ours_is_raised_and_blames_no_file(footage, place, faults, worker_count):
    faults.set("red.mp4", "raise")
    library = default_library(place, workers=worker_count)
    with contextlib.closing(library), pytest.raises(TypeError, match="unexpected keyword") as raised:
        library.add(footage)
    assert "red.mp4" in raised.value.__notes__[-1]
    status = library.status()
    assert (status.videos, status.skipped, status.pending["picture"]) == (2, [], 1)


def test_a_killed_worker_loses_only_its_piece(footage, place, tmp_path, faults):
    (footage / "long.mp4").write_bytes(ball("yellow", 200))
    faults.set("long.mp4", "kill")
    with contextlib.closing(default_library(place, workers=2)) as library:
        assert library.add(footage) == []
    assert [float(from_s) for name, _, from_s, _ in faults.log("decode") if name == "long.mp4"] == [0, 64]
    assert not list((place / "cache/pieces").glob("*/*"))
    calm = default_library(tmp_path / "calm")
    calm.add(footage)
    assert ranking(library) == ranking(calm)


def test_copies_are_not_decoded_side_by_side_and_idle_workers_exit(footage, place, faults, monkeypatch):
    monkeypatch.setattr(workers, "IDLE_EXIT_S", 3)
    (footage / "a copy.mp4").write_bytes(ball("red"))
    default_library(place, workers=2).add(footage)
    assert faults.decodings_from_the_start() == {content_of(file): 1 for file in footage.iterdir()}
    assert len({pid for *_, pid in faults.log("open")}) == 2
    wait_for(lambda: not worker_processes(faults), 30)


def test_many_copies_take_one_job_for_each_further_track(footage, place, monkeypatch):
    jobs, run = [], IndexJob.run
    monkeypatch.setattr(IndexJob, "run", lambda job, report: jobs.append(job.track) or run(job, report))
    for number in range(5):
        (footage / f"copy {number}.mp4").write_bytes(ball("red"))
    default_library(place).index(footage)
    assert jobs == ["picture"] * 8 + ["text"] * 3


def test_a_script_without_a_main_guard_indexes_with_the_real_model_and_never_imports_prefect(footage, place, tmp_path):
    script = """
import sys, psutil
from mamba_vmr.search import Library
library = Library(sys.argv[1], workers=1)
library.add(sys.argv[2])
(worker,) = psutil.Process().children()
print(library.search("a blue ball")[0].video.name, "prefect" in sys.modules, worker.pid, flush=True)
psutil.Process().kill()
"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py", place, footage], capture_output=True, text=True)
    name, has_prefect, worker = done.stdout.split()
    assert (name, has_prefect) == ("blue.mp4", "False"), done.stderr
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda process=psutil.Process(int(worker)): gone([process]), 30)  # noqa: B008


def test_two_dask_workers_give_the_hits_of_a_local_index(footage, place, tmp_path, faults, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    (footage / "crash.mp4").write_bytes(ball("yellow"))
    faults.set("crash.mp4", "crash")
    address, dask = f"tcp://127.0.0.1:{free_port()}", [sys.executable, "-P", "-m", "dask"]
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", *local]
    with contextlib.ExitStack() as stack:
        for number, line in enumerate([[*dask, "scheduler", "--host", address, *local], worker, worker]):
            stack.enter_context(contextlib.closing(Child(line, tmp_path / f"dask-{number}.log")))
        wait_for(lambda: (tmp_path / "dask-0.log").read_text().count("Register worker") == 2)
        library = default_library(place, f"run.scheduler={address}")
        (skipped,) = library.index(footage)
        assert "Remove worker" not in (tmp_path / "dask-0.log").read_text()
    assert skipped.path.name == "crash.mp4" and str(os.getpid()) not in {pid for *_, pid in faults.log("open")}
    (footage / "crash.mp4").unlink()
    local_library = default_library(tmp_path / "local")
    local_library.add(footage)
    assert ranking(library) == ranking(local_library)


def test_a_worker_indexes_into_a_workspace_on_s3(footage, s3, faults):
    with contextlib.closing(default_library(s3, workers=1)) as library:
        assert library.index(footage) == []
    library = default_library(s3)
    assert len({hit.video for hit in library.search("a ball", top=50)}) == 3 and len(faults.log("decode")) == 3
    library.forget(footage)
    gc(s3)
    assert not library.workspace.list("tables/embed-videos")


def test_the_library_waits_for_its_turn_on_a_gpu_and_leaves_it_free(footage, place, faults, monkeypatch):
    card = f"test-{os.getpid()}"
    monkeypatch.setattr(cards, "visible", lambda _: [card])
    observer, library = Notes(), default_library(place, workers=None)
    indexing = threading.Thread(target=library.add, args=[footage], kwargs={"observer": observer})
    with cards.hold([card], pytest.fail):
        indexing.start()
        wait_for(lambda: observer.notes)
        assert "waiting for another run on GPU" in observer.notes[0] and not faults.log("open")
    indexing.join()
    assert len(library.videos) == 3 and len({pid for *_, pid in faults.log("open")}) == 1
    with cards.hold([card], pytest.fail):
        assert not worker_processes(faults)
    (platform.SHARED_FOLDER / f"mamba-vmr-gpu-{card}.lock").unlink()


@pytest.mark.parametrize(
    ("cores", "free_gb", "gpus", "expected"),
    [(8, 64, 0, 8), (8, 8, 0, 2), (8, 1, 0, 1), (96, 512, 0, 16), (8, 64, 2, 2)],
)
def test_the_default_number_of_workers_suits_the_machine(monkeypatch, cores, free_gb, gpus, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(platform, "core_count", lambda: 2 * cores)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: cores)
    memory = psutil.virtual_memory()._replace(available=free_gb * 2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert executors.default_workers(gpus) == expected


def test_a_worker_between_two_jobs_keeps_its_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(platform, "core_count", lambda: 8)
    monkeypatch.setattr(workers, "BETWEEN_JOBS_S", 600)
    with contextlib.closing(workers.WorkerPool(2, 60)) as pool:
        other = pool._take_worker()
        pool._take_worker()
        assert pool._threads_per_job() == 4
        pool._let_idle(other)
        assert pool._threads_per_job() == 4
        monkeypatch.setattr(workers, "BETWEEN_JOBS_S", 0)
        assert pool._threads_per_job() == 8


def test_a_worker_that_waits_for_a_busy_child_is_not_hung():
    spin = "import time\nwhile time.process_time() < 60: print(flush=True)"
    waiter = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {spin!r}])"
    with subprocess.Popen([sys.executable, "-c", waiter], stdout=subprocess.PIPE) as worker:
        watchdog = workers.Watchdog(worker.pid, deadline_s=workers.TICK_S, threads=1)
        for _ in range(3):
            worker.stdout.read(100_000)
            assert not watchdog.tick_finds_hang()


def test_following_takes_up_added_renamed_replaced_and_deleted_files(tmp_path, place, faults, monkeypatch):
    monkeypatch.setattr(watching, "SETTLE_S", 0.1)
    folder = tmp_path / "footage"
    folder.mkdir()
    library = default_library(place, workers=1)
    with library.follow():
        assert library.search("a ball") == []
        library.remember(folder)
        (folder / "a.mp4").write_bytes(ball("red"))
        wait_for(lambda: library.videos == [folder / "a.mp4"] and not library.pending["picture"], 600)
        red = library.search("a ball")[0].video_id
        (folder / "a.mp4").rename(folder / "b.mp4")
        wait_for(lambda: library.videos == [folder / "b.mp4"], 600)
        assert library.video(red) == folder / "b.mp4"
        (folder / "b.mp4").write_bytes(ball("blue"))
        assert red not in [hit.video_id for hit in library.search("a ball")]
        wait_for(lambda: library.search("a ball"), 600)
        (worker,) = worker_processes(faults)
        assert worker.nice() == 19
        (folder / "b.mp4").unlink()
        wait_for(lambda: library.videos == [])
    assert gone([worker]) and library.status().working is None


@pytest.fixture
def usual_priority(monkeypatch):
    """At the lowest priority, a busy machine would leave the workers too little time."""
    pool = executors.WorkerPool
    monkeypatch.setattr(executors, "WorkerPool", lambda size, deadline_s, gpus, _: pool(size, deadline_s, gpus))


def test_following_goes_on_after_a_crash_and_does_not_return_to_it(footage, place, faults, usual_priority, caplog):
    faults.set("red.mp4", "crash")
    library = default_library(place, workers=1)
    with library.follow(footage):
        wait_for(lambda: len(library.videos) == 2 and "red.mp4" in caplog.text)
        (footage / "new.mp4").write_bytes(ball("yellow"))
        wait_for(lambda: len(library.videos) == 3)
        assert [skipped.path.name for skipped in library.status().skipped] == ["red.mp4"]
    assert faults.names("open").count("red.mp4") == 2


def test_a_long_video_is_searched_early_and_gives_way_to_a_finished_copy(
    tmp_path, place, faults, usual_priority, monkeypatch
):
    monkeypatch.setattr(indexer, "FIRST_SHOWING_S", 0.5)
    folder = tmp_path / "footage"
    folder.mkdir()
    (folder / "long.mp4").write_bytes(ball("yellow", 3000))
    os.utime(folder / "long.mp4", (1e9, 1e9))
    faults.set("long.mp4", "slow")
    library = default_library(place, workers=1)
    with library.follow(folder):
        early = wait_for(lambda: library.search("a ball"))[0]
        assert 0 < early.duration_s < 3000 and library.pending["picture"] == 1

        (folder / "new.mp4").write_bytes(ball("red")[:600])
        wait_for(lambda: library.pending["picture"] == 2)
        (folder / "new.mp4").write_bytes(ball("red"))
        wait_for(lambda: len(library.videos) == 2)
        assert library.pending["picture"] == 1

        faults.clear()
        wait_for(lambda: not library.pending["picture"])
        assert library.video(early.video_id) == folder / "long.mp4" and library.duration(early.video_id) == 3000
        assert library.status().skipped == []
    assert set(faults.decodings_from_the_start().values()) == {1}
    # `gc` frees that beginning, but must not call the video deleted.
    freed = {garbage.what: garbage.items for garbage in gc(place)}
    assert freed["embed-videos rows"] >= 1 and "deleted videos" not in freed
