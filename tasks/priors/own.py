"""A user's own prior source, held to the shape that `docs/extending.md` promises."""

import inspect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...base.errors import UserError
from ...base.parts import blaming, is_part, load_part
from ..engine.settings import PriorSettings

if TYPE_CHECKING:
    from torch import Tensor

TRIAL_PROMPT = "A person opens a door."


class QueryInfo(NamedTuple):
    """The query that a clip is for. It leaves out the true video and moment."""

    split: str
    id: int | str
    text: str
    sample: int


def takes_queries(source: str) -> bool:
    """Whether `source` is a user's class whose `render` has a parameter `queries`."""
    if not is_part(source):
        return False
    with blaming("prior.source", source):
        return "queries" in inspect.signature(load_part(source).render).parameters


class OwnRenderer:
    def __init__(self, prior: PriorSettings, device: str) -> None:
        self.name = prior.source
        with blaming("prior.source", self.name):
            self.part = load_part(self.name)(prior, device)

    def render(
        self, prompts: Sequence[str], seeds: Sequence[int], queries: Sequence[QueryInfo] | None = None
    ) -> Iterator["Tensor"]:
        import torch

        with blaming("prior.source", self.name):
            clips = self.part.render(prompts, seeds, queries=queries) if queries else self.part.render(prompts, seeds)
            count = 0
            for clip in clips:
                count += 1
                if count > len(prompts):
                    break
                yield _checked(torch.as_tensor(clip).detach())
            if count != len(prompts):
                raise UserError(f"it returned {count} clips for {len(prompts)} prompts")


def _checked(clip: "Tensor") -> "Tensor":
    is_rgb = clip.dim() == 4 and clip.shape[3] == 3 and clip.numel() > 0
    if not is_rgb or clip.shape[1] % 2 or clip.shape[2] % 2:
        raise UserError(f"it returned {tuple(clip.shape)}, not (frames, even height, even width, 3)")
    if not clip.is_floating_point() or clip.min() < -0.25 or clip.max() > 1.25:  # Decoders overshoot a little.
        raise UserError(f"it returned values from {clip.min():g} to {clip.max():g}, not from 0 to 1")
    return clip
