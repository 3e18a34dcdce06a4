"""Timing, memory and printing for all benchmarks."""

import os
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("mamba-vmr"))


def seconds(work: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    """The median of `repeats` runs."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return sorted(times)[len(times) // 2]


def seconds_in_turns(commands: Sequence[Sequence[object]], repeats: int) -> list[float]:
    """Each program's median. They take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[process(*command)[0] for command in commands] for _ in range(1 + repeats)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def process(*command: object) -> tuple[float, float]:
    """The seconds that a program takes, and its peak memory in GB."""
    # A process inherits its parent's peak, so a small one in between does the measuring.
    wrapper = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL)\n"
    wrapper += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-S", "-c", wrapper, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, int(done.stdout) / (1e9 if sys.platform == "darwin" else 1e6)


def report(what: str, **figures: object) -> None:
    shown = (
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}" for name, value in figures.items()
    )
    print(f"{what}: {', '.join(shown)}", flush=True)


def real_data() -> Path:
    if not (folder := os.environ.get("MAMBA_VMR_TEST_DATA")):
        print("not measured: set MAMBA_VMR_TEST_DATA to the folder of real data")
        sys.exit(0)
    return Path(folder).resolve()


def earlier_release(work: Path) -> str:
    """Its `mamba-vmr`, with a folder of its own for exported models. Each release would delete those of the other."""
    if not (program := os.environ.get("MAMBA_VMR_BENCHMARK_RELEASE")):
        print("not measured: set MAMBA_VMR_BENCHMARK_RELEASE to an earlier release's mamba-vmr")
        sys.exit(0)
    command = shlex.join(["env", f"HF_ASSETS_CACHE={work / 'release-assets'}", program])
    script = work / "earlier-release"
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    return str(script)
