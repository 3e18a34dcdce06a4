"""`index` of `takes`, all tracks, from start to exit: two workers on two cores against one worker on one core.

It needs Linux and an idle machine. `MAMBA_VMR_BENCHMARK_MINUTES` takes only the first so many minutes of video.
"""

import math
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from mamba_vmr.media.probe import describe
from mamba_vmr.search import Library

from .measure import COMMAND, real_data, report

MINUTES = float(os.environ.get("MAMBA_VMR_BENCHMARK_MINUTES", math.inf))
QUERIES = ["a dog runs", "a person opens a door", "someone says thank you", "a child plays, then falls"]


def link_videos(folder: Path) -> float:
    """Returns their minutes."""
    folder.mkdir()
    minutes = 0.0
    for video in sorted((real_data() / "takes/videos").iterdir()):
        if minutes < MINUTES:
            (folder / video.name).symlink_to(video)
            minutes += describe(video).duration_s / 60
    return minutes


def index(program: str, videos: Path, workspace: Path, cores: int, *options: str) -> tuple[float, float]:
    """Returns the seconds that passed, and the CPU seconds of all its processes."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [program, "index", videos, "--workspace", workspace, "--set", "run.device=cpu", *options]
    cpu_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    started = time.perf_counter()
    subprocess.run(
        command, check=True, capture_output=True, env=environment, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before


def warm_up(program: str, workspace: Path) -> None:
    """What a machine does only once: it downloads and exports the models, and tries the engines."""
    with tempfile.TemporaryDirectory(dir=workspace.parent) as name:
        talks = real_data() / "talks"
        shutil.copy(talks / "w3c_keyboard.mp4", name)
        enough_speech = ["-i", talks / "graph_lecture.mp4", "-t", "150", "-vn", "-c", "copy", Path(name, "talk.mka")]
        subprocess.run(["ffmpeg", "-v", "error", *enough_speech], check=True)
        index(program, Path(name), workspace, 2)


def hits(workspace: Path) -> list[tuple]:
    library = Library(workspace)
    return [(hit.video, hit.start_s, hit.end_s, hit.score) for query in QUERIES for hit in library.search(query, 10)]


def main(work: Path) -> None:
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        minutes = link_videos(folder / "videos")
        warm_up(COMMAND, folder / "warm-up")
        one_s, one_cpu_s = index(COMMAND, folder / "videos", folder / "one", 1, "--workers", "1")
        two_s, two_cpu_s = index(COMMAND, folder / "videos", folder / "two", 2, "--workers", "2")
        report(
            f"{minutes:.1f} minutes of video",
            one_worker_s=one_s,
            two_workers_s=two_s,
            speed_up=one_s / two_s,
            one_worker_cpu_s=one_cpu_s,
            two_workers_cpu_s=two_cpu_s,
            cores_kept_busy=two_cpu_s / two_s,
            core_minutes_an_hour=one_s / minutes,
            same_hits=hits(folder / "one") == hits(folder / "two"),
        )
