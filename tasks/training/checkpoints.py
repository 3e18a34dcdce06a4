"""A checkpoint is a folder with `model.safetensors` and `model.json`. It records what it was trained on."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ...base.errors import UserError
from ...model.network.config import Inputs, NetworkConfig
from ...model.network.moments import MomentModel
from ...storage.workspace import FORMAT, Workspace


def save_checkpoint(
    workspace: Workspace, folder: str, model: MomentModel, weights: dict[str, Tensor], about: dict[str, Any]
) -> None:
    workspace.write(f"{folder}/model.safetensors", safetensors.torch.save(weights))
    description = {
        "format": FORMAT,
        "network": dataclasses.asdict(model.config),
        "inputs": dataclasses.asdict(model.inputs),
    }
    workspace.write(f"{folder}/model.json", json.dumps(description | about, indent=2).encode())


def load_checkpoint(read: Callable[[str], bytes], origin: str) -> tuple[MomentModel, dict[str, Any]]:
    """`read` gives the bytes of a file in the checkpoint's folder."""
    try:
        about = json.loads(read("model.json"))
        if about["format"] > FORMAT:
            raise UserError(f"{origin} was written by a newer release; upgrade mamba-vmr")
        model = MomentModel(NetworkConfig(**about["network"]), Inputs(**about["inputs"]))
        model.load_state_dict(safetensors.torch.load(read("model.safetensors")))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"{origin} is not a checkpoint folder: {str(error).splitlines()[0]}") from error
    return model.eval(), about


def open_checkpoint(path: Path, encoders: dict[str, Any], clip_seconds: float | None) -> MomentModel:
    """A checkpoint for features made with `encoders` and, if stated, at `clip_seconds`. Any other is refused."""
    folder = path.parent if path.name in ("model.json", "model.safetensors") else path
    model, about = load_checkpoint(lambda name: (folder / name).read_bytes(), str(path))
    for role, trained in about["encoders"].items():
        if trained["identity"] != encoders[role]["identity"]:
            raise UserError(f"{path} was trained with {trained['name']} for {role}, not {encoders[role]['name']}")
    if clip_seconds not in (None, model.inputs.clip_seconds):
        raise UserError(
            f"{path} was trained on clips of {model.inputs.clip_seconds:g} s, not {clip_seconds:g} s; "
            f"set dataset.clip_seconds={model.inputs.clip_seconds:g}"
        )
    return model
