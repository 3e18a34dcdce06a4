"""Runs the named benchmarks, or all of them, each in a process of its own."""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

NAMES = [
    "accuracy",
    "priors",
    "model",
    "features",
    "embedding",
    "pictures",
    "subtitles",
    "transcription",
    "reading",
    "words",
    "sounds",
    "language",
    "scoring",
    "ranking",
    "takes",
    "paraphrases",
    "marks",
    "search",
    "starting",
    "workers",
    "indexing",
    "serve",
    "warm_search",
    "scale",
    "archive",
    "files",
    "lines",
    "commands",
    "render",
    "feeding",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}, or cross_validation or calibrate")
parser.add_argument("--work", type=Path, default=Path(".cache/benchmarks"), help="keeps inputs between runs")
arguments = parser.parse_args()

if len(arguments.names) == 1:
    arguments.work.mkdir(parents=True, exist_ok=True)
    print(f"\n## {arguments.names[0]}", flush=True)
    importlib.import_module(f"benchmarks.{arguments.names[0]}").main(arguments.work.resolve())
else:
    command = [sys.executable, "-m", "benchmarks", "--work", str(arguments.work)]
    sys.exit(max(abs(subprocess.run([*command, name]).returncode) for name in arguments.names or NAMES))
