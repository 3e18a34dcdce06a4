"""Repeated commands over many files, against listing them. The files are empty, and their vectors synthetic.

`MAMBA_VMR_BENCHMARK_FILES` sets how many there are.
"""

import os
import sys
import tempfile
from pathlib import Path

from .measure import COMMAND, report, seconds_in_turns
from .stocking import random_picture, stocked

FILES = int(os.environ.get("MAMBA_VMR_BENCHMARK_FILES", 100_000))
LISTING = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.stat(os.path.join(folder, name))
"""


def commands_over(folder: Path, files: int) -> dict[str, list]:
    place = ["--workspace", stocked(folder, files, 2, random_picture).workspace.location]
    return {
        "listing": [sys.executable, "-c", LISTING, folder / "videos"],
        "status": [COMMAND, "status", *place],
        "search": [COMMAND, "search", "a man opens a door", *place],
    }


def main(work: Path) -> None:
    """The same commands over one file give their start-up."""
    added_s = {}
    with tempfile.TemporaryDirectory(dir=work) as folder:
        over_one, over_many = commands_over(Path(folder, "one"), 1), commands_over(Path(folder, "many"), FILES)
        for name in over_one:
            one_s, many_s = seconds_in_turns([over_one[name], over_many[name]], repeats=9)
            added_s[name] = many_s - one_s
    ratios = {f"{name}_over_listing": added_s[name] / added_s["listing"] for name in ("status", "search")}
    report(f"seconds that {FILES} files add to a repeated command", **added_s, **ratios)
