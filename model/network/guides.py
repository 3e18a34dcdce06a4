"""The input of the paper's gate, `[e_q; pooled(e_g)]_t`: the query and the pooled prior, as they bear on clip t."""

import torch
from torch import Tensor, nn

COSINE_NOISE = 0.005
"""Added to the spread of a video's cosines, so that a video that never changes does not look varied."""


class MatchedGuide(nn.Module):
    """Multiplies the query and the pooled prior with each clip, channel by channel, and projects the products.

    The products of a vector sum to its cosine with the clip. Each output starts as a positive mix of the two sums,
    so the gate follows the prior from the first step.
    """

    def __init__(self, vector_width: int, width: int, fusion_weight: float) -> None:
        super().__init__()
        self.shares = nn.Buffer(2 * torch.tensor([[1 - fusion_weight], [fusion_weight]]), persistent=False)
        self.weight = nn.Parameter(2 * torch.rand(width, 2).repeat_interleave(vector_width, dim=1))

    def forward(self, clips: Tensor, mask: Tensor, query_and_prior: Tensor) -> Tensor:
        """From (batch, length, vector_width) and (batch, 2, vector_width) to (batch, length, width)."""
        is_clip = mask[..., None]
        lengths = is_clip.sum(1, keepdim=True)
        centred = (clips - (clips * is_clip).sum(1, keepdim=True) / lengths) * is_clip
        products = centred[:, :, None] * query_and_prior[:, None]  # (batch, length, 2, vector_width)
        variance = products.sum(3).square().sum(1, keepdim=True) / lengths
        products = products * self.shares / (variance[..., None] + COSINE_NOISE**2).sqrt()
        return products.flatten(2) @ self.weight.T
