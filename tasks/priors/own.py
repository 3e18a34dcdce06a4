"""A user's own prior source, held to the shape that `docs/extending.md` promises."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...base.errors import UserError
from ...base.parts import blaming, load_part
from ..engine.settings import PriorSettings


class OwnRenderer:
    def __init__(self, prior: PriorSettings, device: str) -> None:
        self.name = prior.source
        with blaming("prior.source", self.name):
            self.part = load_part(self.name)(prior, device)

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        with blaming("prior.source", self.name):
            count = 0
            for count, clip in enumerate(map(torch.as_tensor, self.part.render(prompts, seeds)), 1):
                if count > len(prompts):
                    break
                if clip.dim() != 4 or clip.shape[3] != 3 or not clip.numel() or clip.shape[1] % 2 or clip.shape[2] % 2:
                    raise UserError(f"it returned {tuple(clip.shape)}, not (frames, even height, even width, 3)")
                if not clip.is_floating_point() or clip.min() < -0.25 or clip.max() > 1.25:  # Decoders overshoot.
                    raise UserError(f"it returned values from {clip.min():g} to {clip.max():g}, not from 0 to 1")
                yield clip.detach()
            if count != len(prompts):
                raise UserError(f"it returned {count} clips for {len(prompts)} prompts")
