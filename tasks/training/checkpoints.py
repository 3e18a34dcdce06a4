"""A checkpoint is a folder with `model.safetensors` and `model.json`. It records what it was trained on."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from ...base.errors import UserError
from ...base.parts import is_part
from ...model.network.config import Inputs, NetworkConfig
from ...model.network.moments import MomentModel
from ...storage.workspace import FORMAT, Workspace
from ..engine.config import override, stated
from ..engine.models import pinned
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..text.embed_text import EmbedText


class _Encoder(NamedTuple):
    name: str
    identity: Any
    commit: str | None = None
    """None for a local folder, and in a checkpoint of format 1."""

    def is_same(self, other: "_Encoder") -> bool:
        return self.commit == other.commit if self.commit and other.commit else self.identity == other.identity

    def __str__(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.commit}" if self.commit else self.name


def encoders(stage: Stage, foreign: str | None = None) -> dict[str, dict[str, Any]]:
    """What makes each kind of vector. A checkpoint records it."""
    settings = stage.settings.encoder

    def described(name: str, revision: str = "main") -> dict[str, Any]:
        commit = pinned(stage.workspace, name, revision).commit
        return {"name": name, "identity": stage.model_identity(name, revision), "commit": commit}

    clip, speech = described(settings.model, settings.revision), described(settings.sentence_model)
    return {"clips": {"name": foreign, "identity": foreign} if foreign else clip, "text": clip, "subtitles": speech}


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
    with _reading(origin):
        about = _about(read, origin)
        model = MomentModel(NetworkConfig(**{"regression": False} | about["network"]), Inputs(**about["inputs"]))
        model.load_state_dict(safetensors.torch.load(read("model.safetensors")))
    return model.eval(), about


def adopt_checkpoint(path: Path, settings: Settings, workspace: Workspace) -> tuple[Settings, MomentModel]:
    """The checkpoint, and `settings` with the inputs that it was trained on. Other stated ones are refused."""
    folder = path.parent if path.name in ("model.json", "model.safetensors") else path

    def read(name: str) -> bytes:
        return (folder / name).read_bytes()

    with _reading(str(path)):
        about = _about(read, str(path))
        made_by = {role: _Encoder(**about["encoders"][role]) for role in ("clips", "text", "subtitles")}
        parts = {"model.backbone": about["network"]["backbone"], "prior.source": about["prior"]}
        inputs = {"dataset.clip_seconds": about["inputs"]["clip_seconds"], "prior.source": about["prior"]}
        inputs["video.sampling"] = about.get("sampling", "clips")
        text, sentences = made_by["text"], made_by["subtitles"]
        models = {"encoder.model": text.name, "encoder.sentence_model": sentences.name}
        models |= {"encoder.revision": text.identity[1]} if isinstance(text.identity, list) else {}
        # Where the same name stands for another commit in this workspace, the checkpoint's own is asked for.
        if text.commit and pinned(workspace, text.name, text.identity[1]).commit != text.commit:
            models["encoder.revision"] = text.commit
        if sentences.commit and pinned(workspace, sentences.name).commit != sentences.commit:
            models["encoder.sentence_model"] = str(sentences)
    given = stated(settings)
    for key, value in parts.items():
        if is_part(value) and given.get(key) != value:  # A file from elsewhere must not choose what code runs.
            raise UserError(f"{path} needs the code {value}; if you trust it, set {key}={value}")
    for key, value in inputs.items():
        if given.get(key, value) != value:
            raise UserError(f"{path} was trained with {key}={value}, not {given[key]}; leave that setting out")
    for key, role in (("encoder.model", "clips"), ("encoder.sentence_model", "subtitles")):
        names = {name.partition("@")[0] for name in (made_by[role].name, given.get(key, made_by[role].name))}
        if len(names) > 1 and not any(Path(name).is_absolute() for name in names):  # No need to ask the hub.
            raise UserError(f"{path} was trained with {made_by[role].name} for {role}, not {given[key]}")
    settings = override(settings, {key: value for key, value in (inputs | models).items() if key not in given})
    for role, own in encoders(EmbedText(settings, workspace)).items():
        if not made_by[role].is_same(_Encoder(**own)):
            raise UserError(f"{path} was trained with {made_by[role]} for {role}, not {_Encoder(**own)}")
    return settings, load_checkpoint(read, str(path))[0]


def _about(read: Callable[[str], bytes], origin: str) -> dict[str, Any]:
    about = json.loads(read("model.json"))
    if about["format"] > FORMAT:
        raise UserError(f"{origin} was written by a newer release; upgrade mamba-vmr")
    return about


@contextlib.contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"{origin} is not a checkpoint folder: {str(error).splitlines()[0]}") from error
