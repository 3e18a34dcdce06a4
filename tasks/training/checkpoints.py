"""From a model to its checkpoint and back, and the settings that a search takes from one.

`saved.py` reads a checkpoint's files, and `provenance.py` compares what it records with a config.
"""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ...base.errors import UserError
from ...model.network.moments import MomentModel
from ...storage.workspace import FORMAT, Workspace
from ..engine.config import override, stated
from ..engine.models import pinned
from ..engine.settings import PriorSettings, Recipe, Settings
from .provenance import check_encoders, encoders, note_on_priors, recorded_encoders, recorded_priors
from .saved import Checkpoint, check_code, find_checkpoint, reading

log = logging.getLogger(__name__)

WIDER_SINCE_FORMAT_2 = ("linear.filters", "matcher.expectations.weights", "matcher.expectations.scales")
"""These gained columns for the expected changes. With zeros there, an older model answers as it did."""


def to_checkpoint(model: MomentModel, weights: dict[str, Tensor], recipe: Recipe, about: dict[str, Any]) -> Checkpoint:
    described = {"format": FORMAT, "inputs": dataclasses.asdict(model.inputs), "recipe": dataclasses.asdict(recipe)}
    return Checkpoint("", described | about, safetensors.torch.save(weights), model.config, model.inputs, recipe)


def to_model(checkpoint: Checkpoint) -> MomentModel:
    with reading(checkpoint.origin):
        model = MomentModel(checkpoint.network, checkpoint.inputs)
        weights = safetensors.torch.load(checkpoint.weights)
        for name, wanted in model.state_dict().items():
            if name in WIDER_SINCE_FORMAT_2:
                weights[name] = _padded_like(weights[name], wanted)
        model.load_state_dict(weights)
    return model.eval()


def _padded_like(weights: Tensor, wanted: Tensor) -> Tensor:
    padded = torch.zeros_like(wanted)
    padded[*(slice(size) for size in weights.shape)] = weights
    return padded


def load_checkpoint(read: Callable[[str], bytes], origin: str) -> tuple[MomentModel, dict[str, Any]]:
    """`read` gives the bytes of a file in the checkpoint's folder."""
    checkpoint = Checkpoint.read(read, origin)
    return to_model(checkpoint), checkpoint.about


def stored_model(workspace: Workspace, folder: str) -> MomentModel:
    return to_model(Checkpoint.stored(workspace, folder))


def adopt_checkpoint(path: Path, settings: Settings, workspace: Workspace) -> tuple[Settings, MomentModel]:
    """For search: the model, and `settings` with the inputs that it was trained on.

    Another encoder or clip length is refused. Another prior is used, with a warning.
    """
    checkpoint = find_checkpoint(path, workspace)
    given = stated(settings)
    check_code(checkpoint, "model.backbone", checkpoint.network.backbone, given)
    clips = {
        "dataset.clip_seconds": checkpoint.inputs.clip_seconds,
        "video.sampling": checkpoint.about.get("sampling", "clips"),
    }
    for key, value in clips.items():
        if given.get(key, value) != value:
            raise UserError(f"{path} was trained with {key}={value}, not {given[key]}; leave that setting out")
    adopted = clips | _prior_settings(checkpoint, given) | _encoder_settings(checkpoint, given, workspace)
    settings = override(settings, {key: value for key, value in adopted.items() if key not in given})
    check_encoders(checkpoint, encoders(settings, workspace))
    if note := note_on_priors(checkpoint, settings):
        log.warning("%s", note)
    return settings, to_model(checkpoint)


def _prior_settings(checkpoint: Checkpoint, given: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's own, unless the user names another source, or a search has no way to make such a prior."""
    recorded = {key: value for key, value in recorded_priors(checkpoint).items() if key.startswith("prior.")}
    source = recorded["prior.source"]
    if given.get("prior.source", source) != source:
        return {}
    check_code(checkpoint, "prior.source", source, given)
    with reading(checkpoint.origin):
        needs_only_the_query = source == "none" or PriorSettings(source=source).is_rendered
    recorded.pop("prior.samples", None)  # Several samples are pooled against a data set's other clips.
    return recorded if needs_only_the_query else {}


def _encoder_settings(checkpoint: Checkpoint, given: dict[str, Any], workspace: Workspace) -> dict[str, Any]:
    recorded = recorded_encoders(checkpoint)
    for key, role in (("encoder.model", "clips"), ("encoder.sentence_model", "subtitles")):
        name = recorded[role].name
        if _are_other_hub_models(name, given.get(key, name)):
            raise UserError(f"{checkpoint.origin} was trained with {name} for {role}, not {given[key]}")

    text, sentences = recorded["text"], recorded["subtitles"]
    adopted = {"encoder.model": text.name, "encoder.sentence_model": sentences.name}
    if isinstance(text.identity, list):
        adopted["encoder.revision"] = text.identity[1]
    # Where the same name stands for another commit in this workspace, the checkpoint's own is asked for.
    if text.commit and pinned(workspace, text.name, text.identity[1]).commit != text.commit:
        adopted["encoder.revision"] = text.commit
    if sentences.commit and pinned(workspace, sentences.name).commit != sentences.commit:
        adopted["encoder.sentence_model"] = str(sentences)
    return adopted


def _are_other_hub_models(first: str, second: str) -> bool:
    """Whether the names alone show that two models differ, so that the hub need not be asked."""
    if Path(first).is_absolute() or Path(second).is_absolute():
        return False
    return first.partition("@")[0] != second.partition("@")[0]
