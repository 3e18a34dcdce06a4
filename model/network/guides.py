"""The input of the paper's gate, `[e_q; pooled(e_g)]_t`: the query and the pooled prior, as they bear on clip t.

`MambaLayer.log_gate` in `backbones.py` turns this input, the guide, into the gate.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

COSINE_NOISE = 0.005
"""Added to the spread of a video's cosines, so that a video that never changes does not look varied."""
POOLING_TEMPERATURE = 0.5
"""Of the softmax that pools the prior's steps at each clip, in standard deviations of their matches."""


class MatchedGuide(nn.Module):
    """Multiplies the query and the pooled prior with each clip, channel by channel, and projects the products.

    A vector's products sum to its match with the clip, in standard deviations over the video. Each output starts as a
    positive mix of the two sums, so the gate follows the prior from the first step.
    """

    def __init__(self, vector_width: int, width: int, fusion_weight: float) -> None:
        super().__init__()
        self.fusion_weight = fusion_weight
        self.weight = nn.Parameter(2 * torch.rand(width, 2).repeat_interleave(vector_width, dim=1))

    def forward(self, clips: Tensor, mask: Tensor, query_and_steps: Tensor, step_counts: Tensor) -> Tensor:
        """From (batch, length, vector_width) and (batch, 1 + steps, vector_width) to (batch, length, width)."""
        with torch.autocast(clips.device.type, enabled=False):  # It compares cosines that differ by thousandths.
            centred, sought = _without_scene(clips.float(), mask, query_and_steps.float())
            query, steps = sought[:, :1], sought[:, 1:]
            is_padding = torch.arange(steps.shape[1], device=steps.device) >= step_counts[:, None]
            matches = (centred @ steps.mT).masked_fill(is_padding[:, None], -torch.inf)
            pooled_prior = (matches / POOLING_TEMPERATURE).softmax(2) @ steps
        products = [2 * (1 - self.fusion_weight) * centred * query, 2 * self.fusion_weight * centred * pooled_prior]
        return F.linear(torch.cat(products, 2), self.weight)


def _without_scene(clips: Tensor, mask: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Both without the video's mean clip, which says nothing about where the moment is.

    Each vector is then scaled so that its products with the clips have a spread of 1.
    """
    is_clip = mask[..., None]
    lengths = is_clip.sum(1, keepdim=True)
    mean_clip = (clips * is_clip).sum(1, keepdim=True) / lengths
    centred = (clips - mean_clip) * is_clip
    scene = F.normalize(mean_clip, dim=2)
    vectors = vectors - (vectors @ scene.mT) * scene
    variances = (vectors @ centred.mT).square().sum(2, keepdim=True) / lengths
    return centred, vectors / (variances + COSINE_NOISE**2).sqrt()
