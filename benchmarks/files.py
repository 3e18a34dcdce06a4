"""Repeated commands over many files, against listing them. The files are empty, and their vectors synthetic.

`MAMBA_VMR_BENCHMARK_FILES` sets how many there are.
"""

import os
import sys
import tempfile
from pathlib import Path

from .measure import COMMAND, process, report, seconds
from .stocking import random_picture, stocked

FILES = int(os.environ.get("MAMBA_VMR_BENCHMARK_FILES", 100_000))
LISTING = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.stat(os.path.join(folder, name))
"""


def timed_commands(folder: Path, files: int) -> dict[str, float]:
    place = ["--workspace", stocked(folder, files, 2, random_picture).workspace.location]
    commands = {
        "listing": [sys.executable, "-c", LISTING, folder / "videos"],
        "status": [COMMAND, "status", *place],
        "search": [COMMAND, "search", "a man opens a door", *place],
    }
    return {name: seconds(lambda line=line: process(*line), repeats=5) for name, line in commands.items()}


def main(work: Path) -> None:
    """The same commands over one file give their start-up."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        one, many = timed_commands(Path(folder, "one"), 1), timed_commands(Path(folder, "many"), FILES)
    more = {name: many[name] - one[name] for name in one}
    ratios = {f"{name}_over_listing": more[name] / more["listing"] for name in ("status", "search")}
    report(f"seconds that {FILES} files add to a repeated command", **more, **ratios)
