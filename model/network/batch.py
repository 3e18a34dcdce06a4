"""What the model is given. Every tensor is padded with zeros, and every vector has unit length."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

CONTEXT_RADIUS = 64


@dataclass(frozen=True)
class _Tensors:
    def to(self, device: torch.device | str) -> Self:
        """On `device`, with vectors in float32."""
        moved = {field.name: getattr(self, field.name).to(device) for field in dataclasses.fields(self)}
        return type(self)(**{name: t.float() if t.is_floating_point() else t for name, t in moved.items()})

    def rows(self, which: slice) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[which] for field in dataclasses.fields(self)})


@dataclass(frozen=True)
class Videos(_Tensors):
    clips: Tensor  # (batch, length, clip_width)
    lengths: Tensor  # (batch,)
    lines: Tensor  # (batch, lines, text_width): the subtitles' CLIP vectors
    line_sentences: Tensor  # (batch, lines, sentence_width)
    clip_lines: Tensor  # (batch, length, most): the lines spoken during each clip, counted from 1

    @functools.cached_property
    def mask(self) -> Tensor:
        return torch.arange(self.clips.shape[1], device=self.clips.device) < self.lengths[:, None]

    @functools.cached_property
    def mean(self) -> Tensor:
        return self.clips.sum(1) / self.lengths[:, None]

    @functools.cached_property
    def centred(self) -> Tensor:
        """Each clip less the mean of those around it: what happens, without the room and the people it happens to."""
        clips, lengths = self.clips, self.lengths[:, None]
        if clips.shape[1] <= CONTEXT_RADIUS:
            return (clips - clips.sum(1, keepdim=True) / lengths[..., None]) * self.mask[..., None]
        clip = torch.arange(clips.shape[1], device=clips.device)
        first, last = (clip - CONTEXT_RADIUS).clamp_min(0), (clip + CONTEXT_RADIUS + 1).clamp_max(len(clip))
        sums = F.pad(clips.cumsum(1), (0, 0, 1, 0))
        count = (torch.minimum(last, lengths) - first).clamp_min(1)
        return (clips - (sums[:, last] - sums[:, first]) / count[..., None]) * self.mask[..., None]

    @functools.cached_property
    def smoothed(self) -> Tensor:
        """The mean of each clip and its two neighbours, so that one lucky frame does not decide."""
        clips, count = F.pad(self.clips, (0, 0, 1, 1)), F.pad(self.mask.float(), (1, 1))[..., None]
        count = (count[:, :-2] + count[:, 1:-1] + count[:, 2:]).clamp_min(1)
        return (clips[:, :-2] + clips[:, 1:-1] + clips[:, 2:]) / count

    def at_clips(self, values: Tensor) -> Tensor:
        """From (batch, lines, width) to (batch, length, most, width), with zeros where nothing is spoken."""
        rows = torch.arange(len(values), device=values.device)[:, None, None]
        return F.pad(values, (0, 0, 1, 0))[rows, self.clip_lines]


@dataclass(frozen=True)
class Queries(_Tensors):
    query: Tensor  # (batch, text_width)
    neutral: Tensor  # (batch, text_width): the mean vector of texts that say nothing
    events: Tensor  # (batch, events, text_width)
    event_counts: Tensor  # (batch,)
    prior: Tensor  # (batch, steps, text_width), in order
    step_counts: Tensor  # (batch,)
    sentences: Tensor  # (batch, 1 + events, sentence_width): the query and its events, to compare with subtitles

    @property
    def pooled_prior(self) -> Tensor:
        """(batch, text_width): the mean of the prior's steps."""
        return self.prior.sum(1) / self.step_counts[:, None]


Batch = tuple[Videos, Queries, Tensor, Tensor]
"""For training: also the true moments, (batch, moments, 2) in clips, and a number for each distinct video."""
