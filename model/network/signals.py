"""What the trained model is told about each clip besides its features. These drive the gate that varies over time."""

import math

import torch
from torch import Tensor

from .alignment import Alignment, speech_evidence, standardised
from .batch import Queries, Videos

STEPS = 4
"""Every prior is resampled to this many steps, so one network serves every source."""
COUNT = 2 * STEPS + 17


def signals(videos: Videos, queries: Queries, alignment: Alignment, fusion_weight: float) -> Tensor:
    """(batch, length, COUNT). `fusion_weight` is the prior's share, against the query's."""
    a, mask, lengths = alignment, videos.mask, videos.lengths[:, None]
    clip = torch.arange(mask.shape[1], device=mask.device)
    step = 1 + ((torch.arange(STEPS, device=mask.device) + 0.5) / STEPS * queries.step_counts[:, None]).long()
    step = step[..., None].expand(-1, -1, len(clip))

    chance = a.logits.softmax(1)
    starts = torch.zeros_like(a.change).scatter_add(1, a.spans.start.expand_as(chance), chance)
    ends = torch.zeros_like(a.change).scatter_add(1, a.spans.end - 1, chance)
    inside = starts.cumsum(1) - ends.cumsum(1) + ends
    of_prior = [
        *a.shared.gather(1, step).unbind(1),
        *a.similarity.gather(1, step).unbind(1),
        3 * starts,
        3 * ends,
        2 * inside,
    ]
    of_query = [a.similarity[:, 0], a.shared[:, 0]]

    position = (clip + 0.5) / lengths
    of_place = [4 * position - 2, *(torch.cos(position * math.pi * turn) for turn in (1, 2, 3))]
    of_place += [2 * torch.exp(-clip / 4).expand_as(position), 2 * torch.exp(-(lengths - 1 - clip).clamp_min(0) / 4)]
    of_video = [a.cut_before, a.cut_after, standardised(a.change[:, None], mask)[:, 0]]
    of_speech = [4 * a.said, speech_evidence(a.said) / 2, (videos.clip_lines[..., 0] > 0).float()]

    curves = [2 * fusion_weight * curve for curve in of_prior] + [2 * (1 - fusion_weight) * curve for curve in of_query]
    return torch.stack(curves + of_place + of_video + of_speech, 2) * mask[..., None]
