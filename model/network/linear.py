"""A log-linear model of spans, over the signals and the expectations. Its logits are averaged with the networks'.

`signals.py` describes each clip, `expectations.py` the query's usual moment, and `moments.py` does the averaging.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import losses, signals
from .alignment import standardised
from .expectations import CHANGES, Expected, waves
from .network import LENGTH_KNOTS, Prepared, length_term
from .spans import Spans, covered

CURVES = signals.COUNT + 14 + CHANGES
WINDOWS = ((0, 1), (-2, 0), (1, 3), (-8, -2), (3, 9))
"""A clip is judged by the mean of each curve over these ranges of clips, counted from it."""
MOST_STEPS = 500
MOST_PASSES = 25
FILTER_LEARNING_RATE = 0.018
SPAN_LEARNING_RATE = 0.072
"""For the few weights of a span's length and terms, which have further to go than the filters."""


class Evidence(NamedTuple):
    spans: Spans
    mask: Tensor  # (batch, length)
    curves: Tensor  # (batch, length, CURVES)
    terms: Tensor  # (batch, spans, 4): the alignment's
    length: Tensor  # (batch,): what is expected


def evidence(given: Prepared, expected: Expected) -> Evidence:
    videos = given.videos
    mask = videos.mask
    lengths = videos.lengths[:, None]
    clip = torch.arange(mask.shape[1], device=mask.device)

    looks = videos.centred @ torch.stack([expected.look, expected.said_look], 2)
    place = waves((clip + 0.5) / lengths) @ expected.place.mT
    is_first = (clip == 0).expand_as(mask)
    is_last = clip == lengths - 1
    log_length = 2 * (lengths / 30).log().clamp(-1, 1).expand_as(mask)
    changes = videos.centred @ expected.changes.mT
    curves = [
        given.signals,
        looks,
        place,
        _around_the_peak(looks.sum(2), mask),
        torch.stack([is_first, is_last, log_length], 2),
        changes,
    ]
    alignment = given.alignment
    return Evidence(alignment.spans, mask, torch.cat(curves, 2) * mask[..., None], alignment.terms, expected.length)


def _around_the_peak(match: Tensor, mask: Tensor) -> Tensor:
    """(batch, length, 6). A moment begins before the best match and ends after it, which no fixed window can tell."""
    match = standardised(match[:, None], mask)[:, 0].masked_fill(~mask, -99)
    best_before = match.cummax(1).values
    best_after = match.flip(1).cummax(1).values.flip(1)
    peak = (2 * match).softmax(1)
    past_the_peak = 2 * peak.cumsum(1) - 1
    return torch.stack([match, match.relu(), best_before, best_after, 4 * peak, past_the_peak], 2)


class LinearSpans(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.zeros(len(WINDOWS), CURVES, 3))
        self.term_weights = nn.Parameter(torch.full((4,), 0.5))
        self.inside_weight = nn.Parameter(torch.ones(()))
        self.lengths = nn.Parameter(torch.zeros(2, LENGTH_KNOTS))
        self.requires_grad_(False)

    def forward(self, given: Evidence) -> tuple[Tensor, Tensor]:
        """The logits of the spans, and of each clip's relevance."""
        spans = given.spans
        start, end, relevance = self._filtered(given.curves).unbind(2)
        length = length_term(self.lengths[0] + 3 * given.length[:, None] * self.lengths[1], spans)
        inside = self.inside_weight * spans.total(relevance) / spans.length.sqrt()
        return spans.edges(start, end) + given.terms @ self.term_weights + inside + length + spans.log_area, relevance

    def _filtered(self, curves: Tensor) -> Tensor:
        """(batch, length, 3): the logits of a start, an end and relevance, summed over the windows."""
        length = curves.shape[1]
        clip = torch.arange(length, device=curves.device)
        running_sums = F.pad((curves @ self.filters[:, None]).cumsum(2), (0, 0, 1, 0))
        means = []
        for sums, (first, stop) in zip(running_sums, WINDOWS, strict=True):
            in_window = sums[:, (clip + stop).clamp(0, length)] - sums[:, (clip + first).clamp(0, length)]
            means.append(in_window / (stop - first))
        return torch.stack(means).sum(0)

    @torch.enable_grad()
    def fit(self, batches: Sequence[tuple[Evidence, Tensor]]) -> None:
        """Each comes with its truth. They are not augmented: a change of speed blurs the lengths of moments."""
        self.requires_grad_(True)
        groups = [
            {"params": [self.filters], "lr": FILTER_LEARNING_RATE},
            {"params": [self.term_weights, self.inside_weight, self.lengths], "lr": SPAN_LEARNING_RATE},
        ]
        optimizer = torch.optim.Adam(groups)
        steps = min(MOST_STEPS, MOST_PASSES * len(batches))
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
        order = torch.cat([torch.randperm(len(batches)) for _ in range(math.ceil(steps / len(batches)))])
        for number in order[:steps].tolist():
            given, truth = batches[number]
            logits, relevance = self(given)
            inside = losses.binary_loss(relevance, covered(truth, relevance.shape[1]), given.mask)
            (losses.span_loss(logits, given.spans, truth) + 2 * inside).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        self.requires_grad_(False)
