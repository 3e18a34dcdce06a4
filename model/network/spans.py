"""Candidate spans, their ordered alignment with the steps of a prior, and their ranking. All in units of clips.

Every span up to `BAND` clips is a candidate. Each doubling of the length halves the resolution, so a video has
fewer than `1.5 * BAND` candidates a clip, and the best of them overlaps any span by at least 0.88.
"""

import functools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

BAND = 32
IMPOSSIBLE = -1e9


@dataclass(frozen=True)
class Spans:
    """The candidates of a batch. Those that fit a video do not depend on how far the batch is padded."""

    start: Tensor  # (spans,)
    end: Tensor  # (batch, spans), exclusive
    log_area: Tensor  # (batch, spans): log of how many spans a candidate stands for; IMPOSSIBLE if it does not fit
    padded_length: int

    @staticmethod
    def of(lengths: Tensor, padded_length: int) -> "Spans":
        start, end, stride = (t.to(lengths.device) for t in _grid(padded_length))
        lengths = lengths[:, None]
        log_area = torch.where(end - stride < lengths, 2 * stride.log(), IMPOSSIBLE)
        return Spans(start, torch.minimum(end, lengths), log_area, padded_length)

    @property
    def length(self) -> Tensor:
        return (self.end - self.start).clamp_min(1)

    def edges(self, starts: Tensor, ends: Tensor) -> Tensor:
        """`starts` at each span's first clip plus `ends` at its last; both are (batch, length)."""
        return starts[:, self.start] + ends.gather(1, self.end - 1)

    def total(self, values: Tensor) -> Tensor:
        """The sum of `values` (batch, length) within each span."""
        sums = F.pad(values.cumsum(1), (1, 0))
        return sums.gather(1, self.end) - sums[:, self.start]

    def align(self, evidence: Tensor, steps: Tensor, cuts: Tensor, skip_cost: float) -> Tensor:
        """Each span's best total when it is divided, in order, among the first `steps[i]` rows of `evidence`.

        `evidence` is (batch, steps, length), zero on padding. Changing step before clip `t` earns `cuts[:, t]`, and
        a step that gets no clip costs `skip_cost`.
        """
        sums = F.pad(evidence.cumsum(2), (1, 0))
        totals = []
        for cell_edges, fits in _levels(self.padded_length):
            cell_edges, fits = cell_edges.to(sums.device), fits.to(sums.device)
            windows = sums[:, :, cell_edges]  # (batch, steps, first cell, cells taken)
            bonus = F.pad(F.pad(cuts, (0, 1))[:, cell_edges[:, 1:]], (1, 0))
            best = F.pad(windows[:, 0, :, 1:] - windows[:, 0, :, :1], (1, 0), value=-skip_cost)
            for step in range(1, evidence.shape[1]):
                before = (best - windows[:, step] + bonus).cummax(2).values
                taken = F.pad(before[..., :-1] + windows[:, step, :, 1:], (1, 0), value=IMPOSSIBLE)
                best = torch.where((step < steps)[:, None, None], torch.maximum(taken, best - skip_cost), best)
            totals.append(best.flatten(1)[:, fits.flatten().nonzero()[:, 0]])
        return torch.cat(totals, 1)


@functools.lru_cache(maxsize=512)
@torch.inference_mode(False)
def _levels(length: int) -> list[tuple[Tensor, Tensor]]:
    """For each resolution: the clip at `cells taken` from `first cell`, and which of those pairs are candidates."""
    levels, stride, fewest = [], 1, 1
    while (cells := -(-length // stride)) >= fewest:
        taken = torch.arange(min(BAND, cells) + 1)
        reach = torch.arange(cells)[:, None] + taken
        levels.append(((reach * stride).clamp_max(length), (taken >= fewest) & (reach <= cells)))
        stride, fewest = stride * 2, BAND // 2 + 1
    return levels


@functools.lru_cache(maxsize=512)
@torch.inference_mode(False)
def _grid(length: int) -> tuple[Tensor, Tensor, Tensor]:
    parts = []
    for level, (_, fits) in enumerate(_levels(length)):
        first, taken = fits.nonzero().unbind(1)
        parts.append(torch.stack([first, first + taken, torch.ones_like(first)]) * 2**level)
    start, end, stride = torch.cat(parts, 1)
    return start, end, stride


def iou(start_a: Tensor, end_a: Tensor, start_b: Tensor, end_b: Tensor) -> Tensor:
    shared = (torch.minimum(end_a, end_b) - torch.maximum(start_a, start_b)).clamp_min(0)
    return shared / (torch.maximum(end_a, end_b) - torch.minimum(start_a, start_b)).clamp_min(1e-6)


def covered(truth: Tensor, length: int) -> Tensor:
    """(batch, length): how much of each clip lies in one of the moments, which are (batch, moments, 2)."""
    clip = torch.arange(length, device=truth.device)[:, None]
    shared = torch.minimum(clip + 1, truth[:, None, :, 1]) - torch.maximum(clip, truth[:, None, :, 0])
    return shared.clamp(0, 1).amax(2)
