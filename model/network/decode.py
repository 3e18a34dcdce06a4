"""From span logits to a short ranked list of moments, at a cost that is linear in the video's length."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .spans import IMPOSSIBLE, Spans, iou

LIKELIEST = 192
SPREAD = 96
ONE_BY_ONE = 10
TINY = 1e-20


@dataclass(frozen=True)
class Moments:
    """(batch, count) each, best first, in clips. Places past a video's last moment have a score of 0."""

    start: Tensor
    end: Tensor
    score: Tensor


def by_expected_overlap(start: Tensor, end: Tensor, chance: Tensor, count: int) -> Moments:
    """Pick the span that is expected to overlap the truth most, then the one that adds most to the best overlap.

    `chance` is the probability that each span is the true one.
    """
    overlap = iou(start[:, :, None], end[:, :, None], start[:, None], end[:, None])
    # An overlap under 0.3 is a miss, and must not reward a long span that merely touches many candidates.
    gain = ((overlap - 0.3) / 0.7).clamp_min(0)
    rows = torch.arange(len(start), device=start.device)
    free, unused, picks = chance > 0, chance > 0, []
    for _ in range(min(count, ONE_BY_ONE)):
        score, best = torch.where(free, (gain @ chance[..., None])[..., 0] + TINY, 0).max(1)
        near, won = overlap[rows, best], gain[rows, best]
        # The mean of its likely neighbours places a boundary between two clips.
        weight = chance * won * (near > 0.7)
        weight[rows, best] += TINY
        weight /= weight.sum(1, keepdim=True)
        picks.append(torch.stack([(weight * start).sum(1), (weight * end).sum(1), score])[..., None])
        gain.sub_(won[:, None]).clamp_min_(0)
        free &= near <= 0.7
        unused[rows, best] = False
    if count > ONE_BY_ONE:
        # The tail is ranked in one step. A span that repeats a likelier one goes behind those that do not.
        score = (gain @ chance[..., None])[..., 0] + TINY
        repeats = ((overlap > 0.8) & (score[:, None] > score[:, :, None])).any(2) | ~free
        score = torch.where(repeats, score * 1e-6, score) * unused
        score, order = score.topk(min(count - ONE_BY_ONE, score.shape[1]))
        # A near copy of a pick, which could not be picked itself, may add more than a later pick did.
        earlier = torch.cat(picks, 2)[2]
        score = torch.minimum(score, earlier.where(earlier > 0, 1).amin(1, keepdim=True))
        picks.append(torch.stack([start.gather(1, order), end.gather(1, order), score]))
    return Moments(*torch.cat(picks, 2))


def by_suppression(start: Tensor, end: Tensor, score: Tensor, count: int, max_iou: float) -> Moments:
    """Greedy non-maximum suppression."""
    rows = torch.arange(len(start), device=start.device)
    picks = []
    for _ in range(min(count, start.shape[1])):
        top, best = score.max(1)
        picks.append(torch.stack([start[rows, best], end[rows, best], top]))
        score = score * (iou(start, end, picks[-1][0, :, None], picks[-1][1, :, None]) <= max_iou)
    return Moments(*torch.stack(picks, 2))


def shortlist(spans: Spans, logits: Tensor) -> Tensor:
    """Indices of the likeliest candidates, and of the best of each neighbourhood, so that weaker moments survive."""
    if logits.shape[1] <= LIKELIEST + SPREAD:
        return torch.arange(logits.shape[1], device=logits.device).expand_as(logits)
    likeliest = logits.topk(LIKELIEST).indices
    rest = logits.scatter(1, likeliest, 2 * IMPOSSIBLE)
    octave = spans.length.log2().long()
    cell = (spans.start // (2**octave).clamp_min(4)) * 32 + octave
    best = rest.new_full((len(rest), 8 * spans.padded_length + 32), 2 * IMPOSSIBLE).scatter_reduce(
        1, cell, rest, "amax"
    )
    rest = torch.where(rest == best.gather(1, cell), rest, rest - 256)
    return torch.cat([likeliest, rest.scatter(1, likeliest, 2 * IMPOSSIBLE).topk(SPREAD).indices], 1)


def above_mean(curve: Tensor, lengths: Tensor) -> Tensor:
    """(batch, length), less each video's own mean."""
    mask = torch.arange(curve.shape[1], device=curve.device) < lengths[:, None]
    return curve - (curve * mask).sum(1, keepdim=True) / lengths[:, None]


def beam_search(
    start: Tensor, end: Tensor, logits: tuple[Tensor, Tensor, Tensor], lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Move the boundaries of each span in the beam by a clip at a time while the span's score improves.

    `logits` are those of the start, the end and the relevance. Relevance counts as far as it is `above_mean`.
    """
    starts, ends = F.logsigmoid(logits[0]), F.logsigmoid(logits[1])
    sums = F.pad(above_mean(logits[2], lengths).cumsum(1), (1, 0))
    moves = torch.tensor([[0, -1, 1, 0, 0], [0, 0, 0, -1, 1]], device=start.device)
    for _ in range(3):
        first = torch.minimum((start[..., None] + moves[0]).clamp_min(0), end[..., None] - 1).flatten(1)
        last = torch.minimum((end[..., None] + moves[1]).flatten(1), lengths[:, None]).maximum(first + 1)
        inside = (sums.gather(1, last) - sums.gather(1, first)) / (last - first).sqrt()
        move = (starts.gather(1, first) + ends.gather(1, last - 1) + inside).unflatten(1, (-1, 5)).argmax(2, True)
        start, end = (edge.unflatten(1, (-1, 5)).gather(2, move)[..., 0] for edge in (first, last))
    return start, end
