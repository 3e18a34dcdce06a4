"""The paper's three losses, the span loss that replaces the first in `default`, and the loss across videos.

`truth` is (batch, moments, 2), in clips. A query with fewer moments repeats one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .config import NetworkConfig
from .network import Output
from .spans import IMPOSSIBLE, Spans, covered, iou

SPAN_TARGET_TEMPERATURE = 0.035


def network_loss(output: Output, spans: Spans, mask: Tensor, truth: Tensor, config: NetworkConfig) -> Tensor:
    inside = covered(truth, mask.shape[1])
    if config.head == "spans":
        boundary = span_loss(output.logits, spans, truth)
    else:
        boundary, inside = boundary_loss(output, mask, truth), (inside > 0).float()
    contrastive = contrastive_loss(output.prior_cosines / config.contrastive_temperature, inside, mask)
    relevance = binary_loss(output.relevance, inside, mask)
    return config.boundary_loss * boundary + config.relevance_loss * relevance + config.contrastive_loss * contrastive


def span_loss(logits: Tensor, spans: Spans, truth: Tensor) -> Tensor:
    """Cross-entropy against targets that fall off with the IoU. Each true moment gets an equal share."""
    overlap = iou(spans.start, spans.end[:, None], truth[..., :1], truth[..., 1:])
    target = (overlap / SPAN_TARGET_TEMPERATURE + spans.log_area[:, None]).softmax(2).mean(1)
    return -(target * logits.log_softmax(1)).sum(1).mean()


def boundary_loss(output: Output, mask: Tensor, truth: Tensor) -> Tensor:
    """Binary cross-entropy against one-hot boundaries, and the refinement MLP's distance from the true ones."""
    last = mask.sum(1, keepdim=True) - 1
    loss = truth.new_zeros(())
    for side, (logits, clip) in enumerate(
        [(output.start, truth[..., 0].floor()), (output.end, truth[..., 1].ceil() - 1)]
    ):
        clip = torch.minimum(clip.long().clamp_min(0), last)
        loss = loss + binary_loss(logits, torch.zeros_like(logits).scatter(1, clip, 1.0), mask)
        loss = loss + 0.1 * F.l1_loss(output.offsets[..., side].gather(1, clip), truth[..., side] - clip)
    return loss


def contrastive_loss(logits: Tensor, inside: Tensor, mask: Tensor) -> Tensor:
    """InfoNCE of the moment against the video's other clips. It is zero for a moment that leaves none."""
    positive = (logits * inside).sum(1, keepdim=True) / inside.sum(1, keepdim=True).clamp_min(1e-6)
    negatives = logits.masked_fill((inside > 0) | ~mask, IMPOSSIBLE)
    return -torch.cat([positive, negatives], 1).log_softmax(1)[:, 0].mean()


def corpus_loss(logits: Tensor, video_numbers: Tensor) -> Tensor:
    """Each query against the batch's other videos."""
    own = torch.arange(len(logits), device=logits.device)
    twins = (video_numbers[:, None] == video_numbers) & (own[:, None] != own)
    return F.cross_entropy(logits.masked_fill(twins, IMPOSSIBLE), own)


def binary_loss(logits: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none") * mask
    return (losses.sum(1) / mask.sum(1)).mean()
