"""The sources that render a prior. A new one needs a class with `render`, and an entry in `SOURCES`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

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
    load: Callable[[PriorSettings, str], Renderer]
    models: tuple[str, ...]
    """The settings that name its pipelines."""
    typical_seconds: float
    """For a clip on an H100."""


def adapter(prior: PriorSettings) -> str | None:
    return prior.adapter if prior.source == "cogvideox" and profiles()[prior.profile].timesteps else None


def _cogvideox(prior: PriorSettings, device: str) -> Renderer:
    from .cogvideox import CogVideoX, Shape, load_pipeline

    shape = Shape(prior.frames, prior.height, prior.width, prior.steps, prior.guidance)
    pipeline = load_pipeline(prior.model, prior.revision, adapter(prior), device)
    return CogVideoX(pipeline, profiles()[prior.profile], shape, device, prior.batch)


def _image(prior: PriorSettings, device: str) -> Renderer:
    from .stills import StillImage

    return StillImage(prior, device)


def _svd(prior: PriorSettings, device: str) -> Renderer:
    from .stills import AnimatedImage

    return AnimatedImage(prior, device)


SOURCES = {
    "cogvideox": Source(_cogvideox, ("model",), 45),
    "image": Source(_image, ("image_model",), 4),
    "svd": Source(_svd, ("image_model", "svd_model"), 40),
}
