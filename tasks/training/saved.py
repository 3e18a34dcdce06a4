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
from ...storage import manifests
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
    """`path` is a checkpoint's folder, or its last part is a build's id or a run's name in `workspace`."""
    folder = path.parent if path.name in (ABOUT_FILE, WEIGHTS_FILE) else path
    if (folder / ABOUT_FILE).exists() or (folder / WEIGHTS_FILE).exists():
        return Checkpoint.read(lambda name: (folder / name).read_bytes(), str(folder))
    model_keys = _model_keys_by_name(workspace)
    if path.name in model_keys:
        return Checkpoint.stored(workspace, model_folder(model_keys[path.name]))
    neighbours = [file.parent.name for file in folder.parent.glob(f"*/{ABOUT_FILE}")]
    near = difflib.get_close_matches(folder.name, [*neighbours, *model_keys], 3, cutoff=0)
    hint = f"the nearest are {', '.join(near)}" if near else "`mamba-vmr run` prints the folder of the model it trains"
    raise UserError(f"{path} is not a checkpoint folder, nor a build or a run with a model; {hint}")


def _model_keys_by_name(workspace: Workspace) -> dict[str, str]:
    """For each build's id and each run's name. Of several builds with one name, the newest counts."""
    model_keys: dict[str, str] = {}
    for record in manifests.records(workspace):
        if record.status == "complete" and record.model_key and "train" in record.stages:
            model_keys[record.build_id] = record.model_key
            if record.name:
                model_keys.setdefault(record.name, record.model_key)
    return model_keys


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
