"""Finds and reads a saved checkpoint: a folder with `model.json` and `model.safetensors`. It needs no PyTorch."""

import contextlib
import dataclasses
import difflib
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from ...base.errors import UserError
from ...base.parts import is_part
from ...model.network.config import Inputs, NetworkConfig
from ...storage import history
from ...storage.keys import digest
from ...storage.workspace import FORMAT, Workspace
from ..engine.settings import Recipe

ABOUT_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
BEFORE_THE_SETTING = {"regression": False, "subtitle_vectors": True, "events_as_steps": False}
"""What a network was like if its checkpoint is older than one of these settings."""


def model_folder(key: str) -> str:
    return f"media/models/{key}"


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    """Its folder, for messages."""
    about: dict[str, Any]
    """The content of `model.json`."""
    weights: bytes
    network: NetworkConfig
    inputs: Inputs
    recipe: Recipe

    @staticmethod
    def read(read_file: Callable[[str], bytes], origin: str) -> "Checkpoint":
        """`read_file` gives the bytes of a file in the checkpoint's folder."""
        with reading(origin):
            about = json.loads(read_file(ABOUT_FILE))
            if about["format"] > FORMAT:
                raise UserError(f"{origin} was written by a newer release; upgrade mamba-vmr")
            weights = read_file(WEIGHTS_FILE)
            safetensors.deserialize(weights)  # It raises for a damaged file.
            network = NetworkConfig(**BEFORE_THE_SETTING | about["network"])
            return Checkpoint(origin, about, weights, network, Inputs(**about["inputs"]), Recipe(**about["recipe"]))

    @staticmethod
    def stored(workspace: Workspace, folder: str) -> "Checkpoint":
        return Checkpoint.read(lambda name: workspace.read(f"{folder}/{name}"), workspace.path(folder))

    @property
    def content(self) -> str:
        """A hash of all that decides the model's answers, wherever it lies."""
        weights = hashlib.sha256(self.weights).hexdigest()
        return digest(weights, dataclasses.asdict(self.network), dataclasses.asdict(self.inputs))

    def store(self, workspace: Workspace, folder: str) -> None:
        about = self.about | {"network": dataclasses.asdict(self.network)}
        workspace.write(f"{folder}/{WEIGHTS_FILE}", self.weights)
        workspace.write(f"{folder}/{ABOUT_FILE}", json.dumps(about, indent=2).encode())


def find_checkpoint(path: Path, workspace: Workspace) -> Checkpoint:
    """`path` is a checkpoint's folder, or a build's id or a run's name in `workspace`."""
    folder = path.parent if path.name in (ABOUT_FILE, WEIGHTS_FILE) else path
    if (folder / ABOUT_FILE).exists() or (folder / WEIGHTS_FILE).exists():
        return Checkpoint.read(lambda name: (folder / name).read_bytes(), str(folder))
    try:
        build = history.find(workspace, str(path))
    except UserError as error:
        neighbours = [str(file.parent) for file in folder.parent.glob(f"*/{ABOUT_FILE}")]
        near = difflib.get_close_matches(str(folder), neighbours, 3, cutoff=0)
        advice = f"; the nearest are {', '.join(near)}" if near else f", and {error}"
        raise UserError(f"{path} is not a checkpoint folder{advice}") from error
    if build.model_key is None or build.status != "complete" or "train" not in build.stages:
        raise UserError(f"{build.label} trained no model, so it is not a checkpoint")
    return Checkpoint.stored(workspace, model_folder(build.model_key))


def check_code(checkpoint: Checkpoint, key: str, recorded: str, given: dict[str, Any]) -> None:
    """A file from elsewhere must not choose what code runs, so a class that it names must also be in `given`."""
    if is_part(recorded) and given.get(key) != recorded:
        raise UserError(f"{checkpoint.origin} needs the code {recorded}; if you trust it, set {key}={recorded}")


@contextlib.contextmanager
def reading(origin: str) -> Iterator[None]:
    """Turns whatever a damaged or foreign checkpoint raises into one line."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"{origin} is not a checkpoint folder: {str(error).splitlines()[0]}") from error
