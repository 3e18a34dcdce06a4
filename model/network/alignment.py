"""Finds a moment with no weights: the prior's steps are aligned to consecutive stretches of the video.

This is the trained model's starting point. The constants are the same for all data.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .backbones import sliding_attention
from .batch import CONTEXT_RADIUS, Queries, Videos
from .config import Inputs
from .spans import Spans

NEUTRAL_SHARE = 0.6
SHOT_RADIUS, SHOT_TEMPERATURE = 32, 0.06
COSINE_NOISE = 0.025
PEAK_SHARE, PEAK_FLOOR = 0.4, 0.5
LEVEL_FLOOR, LEVEL_GAIN = 0.075, 8.0
CUT_NOISE, HARD_CUT = 0.01, 2.5
STEP_CUT_BONUS, EDGE_CUT_BONUS, SKIP_COST, SHARPNESS = 2.0, 1.0, 3.0, 2.0
TYPICAL_SECONDS, LENGTH_COST, REDUNDANCY = 6.0, 3.5, 0.4
PLAIN_DISTANCE, NOVELTY_BONUS = 0.05, 2.0
SPEECH_FLOOR, SPEECH_GAIN = 0.35, 15.0


@dataclass(frozen=True)
class Alignment:
    """Curves are (batch, length). Similarities are (batch, 1 + steps, length), the whole query first."""

    spans: Spans
    similarity: Tensor
    """In standard deviations from the video's mean."""
    shared: Tensor
    """The same, once clips that look alike have pooled their evidence."""
    said: Tensor
    """The best cosine between the query and a subtitle spoken during the clip."""
    change: Tensor
    """How unlike the clips before it each clip is."""
    cut_before: Tensor
    cut_after: Tensor
    terms: Tensor
    """(batch, spans, 4): what each span earns for its fit to the steps, its edges, its novelty and its length."""
    logits: Tensor
    """(batch, spans)"""


def align(videos: Videos, queries: Queries, inputs: Inputs) -> Alignment:
    clips, mask, lengths = videos.clips, videos.mask, videos.lengths[:, None]
    clip_seconds = inputs.clip_seconds
    cosines = clips @ comparable(queries, inputs).mT
    pooled = sliding_attention(
        clips[:, None], clips[:, None], cosines[:, None], mask, SHOT_RADIUS, 1 / SHOT_TEMPERATURE
    )
    shared = standardised(pooled[:, 0].mT, mask, COSINE_NOISE)
    said = videos.at_clips((videos.line_sentences @ queries.sentences.mT).amax(2, keepdim=True)).amax((2, 3))
    said = said.clamp_min(0)  # As where nothing is spoken.

    change = _change(clips) * mask
    cuts = (change / (change.sum(1, keepdim=True) / (lengths - 1).clamp_min(1) + CUT_NOISE)).clamp_max(HARD_CUT)
    cut_before = F.pad(cuts[:, 1:], (1, 0), value=HARD_CUT)
    cut_after = F.pad(cuts[:, 1:], (0, 1)).scatter(1, lengths - 1, HARD_CUT)

    # A clip counts for a step only if it comes near the step's best match, so a clear peak gives a tight span.
    seen = shared[:, 1:] - PEAK_SHARE * (shared[:, 1:].amax(2, keepdim=True) - PEAK_FLOOR).clamp_min(0)
    if inputs.clip_space:  # Standardising hides that a whole video may match, and the query's plain cosine does not.
        level = (cosines[..., 0] * mask).sum(1, keepdim=True) / lengths
        seen = seen + (LEVEL_GAIN * (level - LEVEL_FLOOR)).clamp(-1, 1)[..., None]
    # A slow video has longer moments, and each of its clips says less that is new.
    slowness = (_scene_clips(videos) * clip_seconds / TYPICAL_SECONDS).clamp_min(1)
    evidence = (seen / slowness[..., None] ** REDUNDANCY + speech_evidence(said)[:, None]) * mask[:, None]
    spans = Spans.of(videos.lengths, clips.shape[1])
    # A new event may begin at a cut. The frames of one event's clip have no reason to.
    per_step = ((queries.event_counts - 1) / (queries.step_counts - 1).clamp_min(1)).clamp_max(1)[:, None]
    fit = (
        spans.align(evidence, queries.step_counts, STEP_CUT_BONUS * per_step * cut_before, SKIP_COST)
        / spans.length.sqrt()
    )

    # The tails are heavy, so evidence can win.
    typical_s = TYPICAL_SECONDS * slowness * queries.event_counts[:, None]
    length = -LENGTH_COST * (spans.length * clip_seconds / typical_s).log().abs()
    # People ask for what stands out from its surroundings.
    novelty = spans.total((videos.centred.square().sum(2) / PLAIN_DISTANCE).log1p()) / spans.length
    edges = spans.edges(cut_before, cut_after)
    terms = torch.stack([SHARPNESS * fit, EDGE_CUT_BONUS * edges, NOVELTY_BONUS * novelty, length], 2)
    logits = terms.sum(2) + spans.log_area
    return Alignment(spans, standardised(cosines.mT, mask), shared, said, change, cut_before, cut_after, terms, logits)


def _change(clips: Tensor) -> Tensor:
    """Half of it is the step from the clip before. Half counts only if no clip nearby looks the same on both sides."""
    length, padded = clips.shape[1], F.pad(clips, (0, 0, 2, 1))
    before, after = (padded[:, 1 : length + 1], padded[:, :length]), (clips, padded[:, 3:])
    cosines = torch.stack([(a * b).sum(2) for a in before for b in after])
    return F.pad(1 - (cosines[0] + cosines.amax(0))[:, 1:] / 2, (1, 0))


def _scene_clips(videos: Videos) -> Tensor:
    """(batch, 1): how many clips it takes until the video no longer resembles itself."""
    centred = videos.centred[..., :: max(1, videos.clips.shape[2] // 64)].mT  # A few dimensions are enough.
    length = centred.shape[2]
    power = torch.view_as_real(torch.fft.rfft(centred, 2 * length)).square().sum((1, 3))
    correlation = torch.fft.irfft(power, 2 * length)[:, : min(length, CONTEXT_RADIUS)]
    return (correlation > 0.01 * correlation[:, :1] + 1e-6).cumprod(1).sum(1, keepdim=True)


def comparable(queries: Queries, inputs: Inputs) -> Tensor:
    """(batch, 1 + steps, clip_width): the query and the prior's steps. What cannot be compared with clips is zero."""
    steps = queries.prior
    if inputs.clip_space:
        return discounted(torch.cat([queries.query[:, None], steps], 1), queries)
    if inputs.prior_like_clips:
        return F.pad(steps, (0, 0, 1, 0))
    return steps.new_zeros(len(steps), 1 + steps.shape[1], inputs.clip_width)


def discounted(texts: Tensor, queries: Queries) -> Tensor:
    return texts - NEUTRAL_SHARE * queries.neutral[:, None]


def speech_evidence(cosines: Tensor) -> Tensor:
    """In the units of `Alignment.shared`. A paraphrase outweighs any picture, and small talk adds nothing."""
    return SPEECH_GAIN * (cosines - SPEECH_FLOOR).clamp_min(0)


def standardised(curves: Tensor, mask: Tensor, noise: float = 0.01) -> Tensor:
    """Along the last axis of (batch, curves, length). `noise` keeps a video that never changes from looking varied."""
    mask = mask[:, None]
    count = mask.sum(2, keepdim=True)
    centred = (curves - (curves * mask).sum(2, keepdim=True) / count) * mask
    return centred / (centred.square().sum(2, keepdim=True) / count + noise**2).sqrt()
