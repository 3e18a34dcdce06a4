"""The shipped generators: how each is checked and loaded. A new one needs a `Renderer`, and a line in `GENERATORS`."""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...base.errors import UserError
from ...model.encoders.hub import Model
from ...storage.workspace import Workspace
from ..engine.encoders import picture_encoder
from ..engine.models import pinned
from ..engine.settings import PriorSettings, Settings
from .profiles import Profile, profiles

if TYPE_CHECKING:
    from torch import Tensor


class Renderer(Protocol):
    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator["Tensor"]:
        """Each prompt's clip, (frames, height, width, 3), from 0 to 1."""
        ...


@dataclasses.dataclass(frozen=True)
class Generator:
    load: Callable[[Settings, Workspace, str], Renderer]
    check: Callable[[PriorSettings, Workspace], None]
    """Refuses settings that it cannot render, without loading weights."""
    models: tuple[str, ...]
    """The settings that name its pipelines."""
    typical_seconds: float
    """For a clip on an H100."""


def pipelines(prior: PriorSettings) -> list[tuple[str, str]]:
    """The name and revision of each diffusers pipeline that the source loads."""
    settings = GENERATORS[prior.source].models if prior.source in GENERATORS else ()
    return [(getattr(prior, setting), prior.revision if setting == "model" else "main") for setting in settings]


def adapter_name(prior: PriorSettings) -> str | None:
    return prior.adapter if prior.source == "cogvideox" and profiles()[prior.profile].timesteps else None


def profile_of(settings: Settings, workspace: Workspace) -> Profile:
    """The chosen profile. It leaves out the sides of a frame only if the encoder would cut them off too."""
    profile = profiles()[settings.prior.profile]
    if not profile.square:
        return profile
    framing = picture_encoder(settings, workspace).prepare
    return dataclasses.replace(profile, square=framing.mode == "shortest" and framing.width == framing.height)


def _read_config(model: Model, file: str) -> dict[str, Any]:
    try:
        return dict(json.loads((model.folder(file) / file).read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"the model {model.name} has a damaged {file} ({error})") from error


def _class_name(model: Model) -> str:
    return str(_read_config(model, "model_index.json").get("_class_name"))


def _arguments(model: Model) -> set[str]:
    """The names of the arguments that the model's pipeline is called with."""
    import diffusers

    name = _class_name(model)
    if not hasattr(diffusers, name):
        raise UserError(f"{model.name} needs a {name}, which diffusers {diffusers.__version__} lacks; upgrade it")
    return set(inspect.signature(getattr(diffusers, name).__call__).parameters)


def _check_cogvideox(prior: PriorSettings, workspace: Workspace) -> None:
    is_published = re.fullmatch(r"[\w-]+/CogVideoX-[25]b", prior.model)
    if is_published:  # Its size is known without asking the hub.
        _check_size(prior, 720, 480)
    model = pinned(workspace, prior.model, prior.revision)
    if (name := _class_name(model)) != "CogVideoXPipeline":
        raise UserError(
            f"prior.model: {prior.model} is a {name}, not CogVideoX; "
            "set prior.source=diffusers for another text-to-video model"
        )
    transformer = _read_config(model, "transformer/config.json")
    is_5b = transformer.get("use_rotary_positional_embeddings")
    if transformer.get("patch_size_t") or (is_5b and adapter_name(prior)):
        raise UserError("prior.model must be CogVideoX-2b or -5b, and 2b for the `draft` profile's adapter")
    pixels = 2 ** (len(_read_config(model, "vae/config.json")["block_out_channels"]) - 1)
    _check_size(prior, pixels * transformer["sample_width"], pixels * transformer["sample_height"])
    _adapter_file(prior, workspace)


def _check_size(prior: PriorSettings, width: int, height: int) -> None:
    if prior.width not in (None, width) or prior.height not in (None, height):
        raise UserError(
            f"{prior.model} renders only at {width} x {height}, and garbles any other size; "
            "leave out prior.width and prior.height, and save time with prior.profile"
        )


def _adapter_file(prior: PriorSettings, workspace: Workspace) -> Path | None:
    name = adapter_name(prior)
    if not name:
        return None
    place = pinned(workspace, name).folder("*.safetensors")
    files = sorted(place.glob("*.safetensors")) if place.is_dir() else [place]
    if len(files) != 1:
        raise UserError(f"prior.adapter: {name} holds {len(files)} safetensors files, not one")
    return files[0]


def _check_diffusers(prior: PriorSettings, workspace: Workspace) -> None:
    model = pinned(workspace, prior.model, prior.revision)
    arguments = _arguments(model)
    if not {"prompt", "num_frames"} <= arguments or {"image", "video"} & arguments:
        raise UserError(f"prior.model: {prior.model} is a {_class_name(model)}, which makes no video from text alone")
    if prior.profile != "exact":
        raise UserError("prior.profile belongs to prior.source=cogvideox; save time with prior.steps and prior.frames")


def _check_image(prior: PriorSettings, workspace: Workspace) -> None:
    model = pinned(workspace, prior.image_model)
    arguments = _arguments(model)
    if "prompt" not in arguments or "num_frames" in arguments:
        raise UserError(f"prior.image_model: {model.name} is a {_class_name(model)}, which makes no image from text")


def _check_svd(prior: PriorSettings, workspace: Workspace) -> None:
    _check_image(prior, workspace)
    if (name := _class_name(pinned(workspace, prior.svd_model))) != "StableVideoDiffusionPipeline":
        raise UserError(f"prior.svd_model: {prior.svd_model} is a {name}, not Stable Video Diffusion")


def _load_cogvideox(settings: Settings, workspace: Workspace, device: str) -> Renderer:
    from .cogvideox import CogVideoX, Shape, load_pipeline

    prior, profile = settings.prior, profile_of(settings, workspace)
    pipeline = load_pipeline(pinned(workspace, prior.model, prior.revision), _adapter_file(prior, workspace), device)
    return CogVideoX(pipeline, profile, Shape(prior.frames, prior.steps, prior.guidance), device, prior.batch)


def _load_diffusers(settings: Settings, workspace: Workspace, device: str) -> Renderer:
    from .stock import TextToVideo

    return TextToVideo(settings.prior, workspace, device)


def _load_image(settings: Settings, workspace: Workspace, device: str) -> Renderer:
    from .stills import StillImage

    return StillImage(settings.prior, workspace, device)


def _load_svd(settings: Settings, workspace: Workspace, device: str) -> Renderer:
    from .stills import AnimatedImage

    return AnimatedImage(settings.prior, workspace, device)


GENERATORS = {
    "cogvideox": Generator(_load_cogvideox, _check_cogvideox, ("model",), 45),
    "diffusers": Generator(_load_diffusers, _check_diffusers, ("model",), 45),
    "image": Generator(_load_image, _check_image, ("image_model",), 4),
    "svd": Generator(_load_svd, _check_svd, ("image_model", "svd_model"), 40),
}
