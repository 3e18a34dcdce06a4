"""QVHighlights' highlight detection: a saliency for every two seconds, against three people's ratings."""

from collections.abc import Sequence

import numpy as np

from ...model.retrieval.metrics import Values
from ..engine.dataset import Query

CLIP_S = 2
LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}
"""The lowest rating of a highlight."""

Curve = Sequence[Sequence[float]]
"""Seconds and relevance, in order of time."""


def saliency(curve: Curve | None, duration_s: float | None) -> list[float]:
    """The curve at the middle of each of the benchmark's clips."""
    if not curve:
        return []
    times_s, values = np.array(curve).T
    # The curve's last point is as far from the video's end as its first is from the start.
    length_s = duration_s or (times_s[0] + times_s[-1])
    clip_count = max(1, int(length_s / CLIP_S))
    middles_s = (np.arange(clip_count) + 0.5) * CLIP_S
    return np.interp(middles_s, times_s, values).round(6).tolist()


def highlight_values(predicted: Sequence[Sequence[float]], queries: Sequence[Query]) -> Values:
    """Average precision over clips, and whether anyone rated the top clip a highlight. No prediction earns 0."""
    precisions = np.zeros((len(LEVELS), len(queries)))
    hits = np.zeros((len(LEVELS), len(queries)))
    for index, (scores, query) in enumerate(zip(predicted, queries, strict=True)):
        if len(scores) == 0:
            continue
        is_highlight = _true_highlights(query)
        clip_count = len(is_highlight)
        clip_scores = np.concatenate([scores, np.zeros(clip_count)])[:clip_count]  # Cut, or padded with zeros.
        precisions[:, index] = _average_precision(clip_scores, is_highlight).mean(axis=1)
        top_clip = np.argmax(scores)
        if top_clip < clip_count:
            hits[:, index] = is_highlight[top_clip].any(axis=1)

    values = {}
    for level, level_precisions, level_hits in zip(LEVELS, precisions, hits, strict=True):
        values[f"HL-min-{level}-mAP"] = level_precisions
        values[f"HL-min-{level}-Hit1"] = level_hits
    return values


def _true_highlights(query: Query) -> np.ndarray:
    """(clips, levels, people): whether that person's rating of the clip reaches the level. Unrated clips have 0."""
    annotated = np.array(query.ratings)
    rated_clips = annotated[:, 0]
    given_ratings = annotated[:, 1:]
    clip_count = int((query.duration_s or 0) / CLIP_S)
    ratings = np.zeros((clip_count, given_ratings.shape[1]))
    ratings[rated_clips] = given_ratings
    lowest_ratings = np.array(list(LEVELS.values()))
    return ratings[:, None, :] >= lowest_ratings[None, :, None]


def _average_precision(scores: np.ndarray, is_highlight: np.ndarray) -> np.ndarray:
    """(levels, people). As officially: the mean of the interpolated precision at each score that adds a highlight."""
    order = np.argsort(-scores)
    # Clips with equal scores are retrieved together, so each threshold is the last rank of a score.
    last_ranks = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true_positives = is_highlight[order].cumsum(axis=0)[last_ranks]
    precision = true_positives / (last_ranks + 1)[:, None, None]
    interpolated = np.maximum.accumulate(precision[::-1])[::-1]
    adds_highlight = np.diff(true_positives, axis=0, prepend=0) > 0
    total = np.where(adds_highlight, interpolated, 0.0).sum(axis=0)
    return total / adds_highlight.sum(axis=0).clip(min=1)
