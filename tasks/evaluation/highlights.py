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
    middles_s = (np.arange(max(1, int((duration_s or times_s[0] + times_s[-1]) / CLIP_S))) + 0.5) * CLIP_S
    return np.interp(middles_s, times_s, values).round(6).tolist()


def highlight_values(predicted: Sequence[Sequence[float]], queries: Sequence[Query]) -> Values:
    """Average precision over clips, and whether anyone rated the top clip a highlight. No prediction earns 0."""
    values = np.zeros((len(queries), len(LEVELS), 2))
    for own, scores, query in zip(values, predicted, queries, strict=True):
        if len(scores):
            rated = np.array(query.ratings)
            ratings = np.zeros((int((query.duration_s or 0) / CLIP_S), rated.shape[1] - 1))
            ratings[rated[:, 0]] = rated[:, 1:]
            good = ratings[:, None] >= np.array(list(LEVELS.values()))[:, None]  # (clips, levels, people)
            fitted = np.r_[scores, np.zeros(len(good))][: len(good)]
            own[:, 0] = _average_precision(fitted, good).mean(1)
            own[:, 1] = good[top].any(1) if (top := np.argmax(scores)) < len(good) else 0
    names = [f"HL-min-{level}-{metric}" for level in LEVELS for metric in ("mAP", "Hit1")]
    return dict(zip(names, values.reshape(len(queries), -1).T, strict=True))


def _average_precision(scores: np.ndarray, good: np.ndarray) -> np.ndarray:
    """As officially: the plain mean of the interpolated precision at each score that adds a highlight."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = good[order].cumsum(0)[ends]
    precision = np.maximum.accumulate((found / (ends + 1)[:, None, None])[::-1])[::-1]
    adds = np.diff(found, axis=0, prepend=0) > 0
    return (precision * adds).sum(0) / adds.sum(0).clip(min=1)
