"""Runs a model with a faster engine than its library's, where a trial on this machine has shown that to be right.

`trials.py` holds the trials, `conversion.py` makes the graphs that they try, and `graphs.py` runs those.
"""

import contextlib
import hashlib
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...base.errors import first_line
from .graphs import Graph, processor
from .hub import changed_ns

log = logging.getLogger("mamba_vmr.engines")

TRIAL_VERSION = 1
VERDICT = "verdict.json"
"""It names the `chosen` graph, or none, and gives each one's cosine and time, or its error."""

Run = Callable[[np.ndarray], np.ndarray]


class Engine:
    """The graph that won its trial, or else `plain`. The trial is held once for each model and kind of processor."""

    def __init__(self, plain: Run, name: str, trial: list[str], state: object, calls_before_trial: int = 0) -> None:
        """`trial` is a name in `trials.TRIALS` and its arguments. `state` changes when the model's files do."""
        self._plain = plain
        self._trial = trial
        self._calls_before_trial = calls_before_trial
        self._calls = 0
        self._graph: Graph | None = None
        self.chosen: str | None = None
        """The name of the graph in use."""
        try:
            self.folder = _folder(name, [TRIAL_VERSION, trial, state, processor()])
        except (ImportError, RuntimeError) as error:
            log.warning("OpenVINO cannot start (%s), so indexing is slower", first_line(error))
            self._is_trial_due = False
            return
        verdict = read_verdict(self.folder)
        self._is_trial_due = not verdict
        self._choose(verdict.get("chosen"))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if self._is_trial_due and self._calls >= self._calls_before_trial:
            self._is_trial_due = False
            self._choose(_hold_trial(self.folder, self._trial).get("chosen"))
        self._calls += 1
        if self._graph:
            try:
                return self._graph(inputs)
            except RuntimeError as error:
                log.warning("the graph in %s fails (%s), and will be made again", self.folder, first_line(error))
                self._choose(None)
                with contextlib.suppress(OSError):
                    (self.folder / VERDICT).unlink()
        return self._plain(inputs)

    def _choose(self, name: str | None) -> None:
        self.chosen = name
        self._graph = Graph(self.folder / f"{name}.xml") if name else None


def files_state(folder: Path) -> list[tuple[str, int]]:
    """Of the files that define a model."""
    files = (file for pattern in ("*config.json", "*.safetensors", "*.bin", "*.pth") for file in folder.glob(pattern))
    return sorted((file.name, changed_ns(file)) for file in files)


def _folder(name: str, identity: object) -> Path:
    from huggingface_hub import constants

    identity_hash = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    return Path(constants.HF_ASSETS_CACHE, "mamba-vmr", "engines", f"{name}-{identity_hash}")


def read_verdict(folder: Path) -> dict:
    """Empty if there is none, or only a part of one."""
    try:
        return json.loads((folder / VERDICT).read_bytes())
    except (OSError, ValueError):
        return {}


def _hold_trial(folder: Path, trial: list[str]) -> dict:
    """In another process, which a graph may crash. That leaves no verdict, and neither does a full disk."""
    subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.trials", folder, *trial],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    return read_verdict(folder)
