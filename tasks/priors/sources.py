"""The sources that render a prior. A new one needs a class with `render`, and an entry in `SOURCES`."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.models import pinned
from ..engine.settings import PriorSettings
from .profiles import profiles

if TYPE_CHECKING:
    from torch import Tensor


class Renderer(Protocol):
    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator["Tensor"]:
        """Each prompt's clip, (frames, height, width, 3), from 0 to 1."""
        ...


@dataclass(frozen=True)
class Source:
    load: Callable[[PriorSettings, Workspace, str], Renderer]
    models: tuple[str, ...]
    """The settings that name its pipelines."""
    typical_seconds: float
    """For a clip on an H100."""
    check: Callable[[PriorSettings, Workspace], None] = lambda *_: None
    """Refuses settings that it cannot render, without loading weights."""


def adapter(prior: PriorSettings) -> str | None:
    return prior.adapter if prior.source == "cogvideox" and profiles()[prior.profile].timesteps else None


def _adapter_file(prior: PriorSettings, workspace: Workspace) -> Path | None:
    if not (name := adapter(prior)):
        return None
    place = pinned(workspace, name).folder("*.safetensors")
    files = sorted(place.glob("*.safetensors")) if place.is_dir() else [place]
    if len(files) != 1:
        raise UserError(f"prior.adapter: {name} holds {len(files)} safetensors files, not one")
    return files[0]


def _check_cogvideox(prior: PriorSettings, workspace: Workspace) -> None:
    def config(part: str) -> dict:
        file = f"{part}/config.json"
        return json.loads((pinned(workspace, prior.model, prior.revision).folder(file) / file).read_bytes())

    if prior.width or prior.height:
        width, height = 720, 480
        if not re.fullmatch(r"[\w-]+/CogVideoX-[25]b", prior.model):
            pixels = 2 ** (len(config("vae")["block_out_channels"]) - 1)
            width, height = (pixels * config("transformer")[f"sample_{side}"] for side in ("width", "height"))
        if (prior.width or width, prior.height or height) != (width, height):
            raise UserError(
                f"{prior.model} renders only at {width} x {height}, and garbles any other size; "
                "leave out prior.width and prior.height, and save time with prior.profile"
            )
    transformer = config("transformer")
    if transformer.get("patch_size_t") or (adapter(prior) and transformer.get("use_rotary_positional_embeddings")):
        raise UserError("prior.model must be CogVideoX-2b or -5b, and 2b for the `draft` profile's adapter")
    _adapter_file(prior, workspace)


def _cogvideox(prior: PriorSettings, workspace: Workspace, device: str) -> Renderer:
    from .cogvideox import CogVideoX, Shape, load_pipeline

    pipeline = load_pipeline(pinned(workspace, prior.model, prior.revision), _adapter_file(prior, workspace), device)
    shape = Shape(prior.frames, prior.steps, prior.guidance)
    return CogVideoX(pipeline, profiles()[prior.profile], shape, device, prior.batch)


def _image(prior: PriorSettings, workspace: Workspace, device: str) -> Renderer:
    from .stills import StillImage

    return StillImage(prior, workspace, device)


def _svd(prior: PriorSettings, workspace: Workspace, device: str) -> Renderer:
    from .stills import AnimatedImage

    return AnimatedImage(prior, workspace, device)


def _own(prior: PriorSettings, workspace: Workspace, device: str) -> Renderer:
    from .own import OwnRenderer

    return OwnRenderer(prior, device)


def source(prior: PriorSettings) -> Source:
    """A shipped one, or else the user's own class."""
    return SOURCES.get(prior.source, Source(_own, (), 1))


SOURCES = {
    "cogvideox": Source(_cogvideox, ("model",), 45, _check_cogvideox),
    "image": Source(_image, ("image_model",), 4),
    "svd": Source(_svd, ("image_model", "svd_model"), 40),
}
