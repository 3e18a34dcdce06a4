"""A log-linear model of spans, over the signals and the expectations. Its logits are averaged with the networks'."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import losses, signals
from .alignment import standardised
from .expectations import Expected, waves
from .network import LENGTH_KNOTS, Prepared, length_term
from .spans import Spans, covered

CURVES = signals.COUNT + 14
WINDOWS = ((0, 1), (-2, 0), (1, 3), (-8, -2), (3, 9))
"""A clip is judged by the mean of each curve over these ranges of clips, counted from it."""
STEPS, MOST_PASSES, LEARNING_RATE = 500, 25, 0.018


class Evidence(NamedTuple):
    spans: Spans
    mask: Tensor  # (batch, length)
    curves: Tensor  # (batch, length, CURVES)
    terms: Tensor  # (batch, spans, 4): the alignment's
    length: Tensor  # (batch,): what is expected


def evidence(given: Prepared, expected: Expected) -> Evidence:
    mask, lengths = given.videos.mask, given.videos.lengths[:, None]
    clip = torch.arange(mask.shape[1], device=mask.device)
    looks = given.videos.centred @ torch.stack([expected.look, expected.said_look], 2)
    match = standardised(looks.sum(2)[:, None], mask)[:, 0].masked_fill(~mask, -99)
    # A moment begins before the video's best match and ends after it, which no window of fixed size can tell.
    peak, best_before, best_after = (2 * match).softmax(1), match.cummax(1)[0], match.flip(1).cummax(1)[0].flip(1)
    of_match = [match, match.relu(), best_before, best_after, 4 * peak, 2 * peak.cumsum(1) - 1]
    of_video = [(clip == 0).expand_as(mask), clip == lengths - 1, 2 * (lengths / 30).log().clamp(-1, 1).expand_as(mask)]
    place = waves((clip + 0.5) / lengths) @ expected.place.mT
    curves = torch.cat([given.signals, looks, place, torch.stack(of_match + of_video, 2)], 2) * mask[..., None]
    return Evidence(given.alignment.spans, mask, curves, given.alignment.terms, expected.length)


class LinearSpans(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.zeros(len(WINDOWS), CURVES, 3))
        self.term_weights, self.inside_weight = nn.Parameter(torch.full((4,), 0.5)), nn.Parameter(torch.ones(()))
        self.lengths = nn.Parameter(torch.zeros(2, LENGTH_KNOTS))
        self.requires_grad_(False)

    def forward(self, given: Evidence) -> tuple[Tensor, Tensor]:
        """The logits of the spans, and of each clip's relevance."""
        spans, clip = given.spans, torch.arange(given.mask.shape[1], device=given.mask.device)
        sums = F.pad((given.curves @ self.filters[:, None]).cumsum(2), (0, 0, 1, 0))
        means = [
            (own[:, (clip + last).clamp(0, len(clip))] - own[:, (clip + first).clamp(0, len(clip))]) / (last - first)
            for own, (first, last) in zip(sums, WINDOWS, strict=True)
        ]
        start, end, relevance = torch.stack(means).sum(0).unbind(2)
        length = length_term(self.lengths[0] + 3 * given.length[:, None] * self.lengths[1], spans)
        inside = self.inside_weight * spans.total(relevance) / spans.length.sqrt()
        return spans.edges(start, end) + given.terms @ self.term_weights + inside + length + spans.log_area, relevance

    @torch.enable_grad()
    def fit(self, batches: Sequence[tuple[Evidence, Tensor]]) -> None:
        """Each comes with its truth. They are not augmented: a change of speed blurs the lengths of moments."""
        self.requires_grad_(True)
        optimizer, steps = torch.optim.Adam(self.parameters()), min(STEPS, MOST_PASSES * len(batches))
        order = torch.cat([torch.randperm(len(batches)) for _ in range(math.ceil(steps / len(batches)))])
        for step, (given, truth) in enumerate(batches[number] for number in order[:steps].tolist()):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            logits, relevance = self(given)
            inside = losses.binary_loss(relevance, covered(truth, relevance.shape[1]), given.mask)
            (losses.span_loss(logits, given.spans, truth) + 2 * inside).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        self.requires_grad_(False)
