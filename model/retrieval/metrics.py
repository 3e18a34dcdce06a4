"""Each metric as one value a query, computed as the official scorers compute it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RANKS = (1, 5, 10, 100)
THRESHOLDS = (0.5, 0.7)
AP_THRESHOLDS = np.arange(50, 100, 5) / 100
AP_RANKS = 10

Truth = Sequence[Sequence[Sequence[float]]]
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Ranking:
    """Every query's first 100 answers, padded to (queries, 100)."""

    times: np.ndarray
    """With a last axis of start and end. IoUs are computed in its precision."""
    scores: np.ndarray
    present: np.ndarray
    right_video: np.ndarray

    @staticmethod
    def of(answers: Sequence[np.ndarray]) -> "Ranking":
        """From each query's rows of start, end and score in its own video."""
        rows = np.concatenate([np.zeros((0, 3)), *answers])
        return Ranking.from_rows(np.array([len(own) for own in answers]), rows, np.ones(len(rows), bool))

    @staticmethod
    def from_rows(counts: np.ndarray, rows: np.ndarray, right_video: np.ndarray) -> "Ranking":
        """From all queries' rows of start, end and score, one query after another."""
        present = np.arange(RANKS[-1]) < counts[:, None]
        if counts.max(initial=0) > RANKS[-1]:
            kept = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts) < RANKS[-1]
            rows, right_video = rows[kept], right_video[kept]
        padded, right = np.zeros((*present.shape, 3), rows.dtype), np.zeros_like(present)
        padded[present], right[present] = rows, right_video
        return Ranking(padded[..., :2], padded[..., 2], present, right)

    def take(self, queries: np.ndarray) -> "Ranking":
        return Ranking(self.times[queries], self.scores[queries], self.present[queries], self.right_video[queries])

    def in_right_video(self) -> "Ranking":
        """Single-video scoring passes over answers in other videos."""
        if (self.right_video == self.present).all():
            return self
        rows = np.concatenate([self.times, self.scores[..., None]], 2)[self.right_video]
        return Ranking.from_rows(self.right_video.sum(1), rows, np.ones(len(rows), bool))


def moment_values(ranking: Ranking, truth: Truth) -> Values:
    """Recalls, their sums and the first answer's IoU. An answer may match any of the query's true moments."""
    true, real = _padded(truth, ranking.times.dtype)
    best = np.zeros(ranking.present.shape, ranking.times.dtype)
    for moment in range(true.shape[1]):
        rows = real[:, moment]
        best[rows] = np.maximum(best[rows], _iou(ranking.times[rows], true[rows, moment, None], as_hull=True))
    best *= ranking.right_video
    values: Values = {}
    for threshold in THRESHOLDS:
        recalls = {f"R{rank}@{threshold}": _any(best[:, :rank] >= threshold) for rank in RANKS}
        values |= recalls | {f"SumR@{threshold}": np.stack(list(recalls.values())).sum(0)}
    return values | {"mIoU": best[:, 0].astype(float)}


def video_values(ranking: Ranking) -> Values:
    recalls = {f"R{rank}": _any(ranking.right_video[:, :rank]) for rank in RANKS}
    return recalls | {"SumR": np.stack(list(recalls.values())).sum(0)}


def precision_values(ranking: Ranking, truth: Truth) -> Values:
    """QVHighlights' average precision: the first ten answers by score, each true moment matched once."""
    true, real = _padded(truth, np.dtype(float))
    present = ranking.present[:, :AP_RANKS]
    order = np.argsort(np.where(present, -ranking.scores[:, :AP_RANKS], np.inf), axis=1, kind="stable")
    rows = np.arange(len(true))[:, None]
    overlap = _iou(ranking.times[rows, order, None].astype(float), true[:, None], as_hull=False)
    overlap = np.where(real[:, None] & ranking.right_video[rows, order, None], overlap, -1)[..., ::-1]
    free = np.ones((len(true), len(AP_THRESHOLDS), true.shape[1]), bool)
    hits = np.zeros((len(true), len(AP_THRESHOLDS), AP_RANKS))
    for rank in range(AP_RANKS):
        offered = np.where(free, overlap[:, None, rank], -1)
        hits[..., rank] = hit = offered.max(2) >= AP_THRESHOLDS
        free[*np.nonzero(hit), offered.argmax(2)[hit]] = False
    precision = np.maximum.accumulate((hits.cumsum(2) / np.arange(1, AP_RANKS + 1))[..., ::-1], 2)[..., ::-1]
    average = (precision * hits).sum(2) / real.sum(1, keepdims=True)
    return {"mAP": average.mean(1), "mAP@0.5": average[:, 0], "mAP@0.75": average[:, 5]}


def task_values(task: str, ranking: Ranking, truth: Truth) -> Values:
    if task == "vr":
        return video_values(ranking)
    if task == "vcmr":
        return moment_values(ranking, truth)
    ranking = ranking.in_right_video()
    return moment_values(ranking, truth) | precision_values(ranking, truth)


def _any(hits: np.ndarray) -> np.ndarray:
    return np.asarray(hits.any(1), float)


def _padded(truth: Truth, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    counts = np.array([len(spans) for spans in truth], int)
    real = np.arange(counts.max(initial=1)) < counts[:, None]
    true = np.zeros((*real.shape, 2), dtype)
    true[real] = np.reshape(list(itertools.chain.from_iterable(truth)), (-1, 2))
    return true, real


def _iou(a: np.ndarray, b: np.ndarray, as_hull: bool) -> np.ndarray:
    """The scorers write the union in two ways, which round differently at a threshold."""
    shared = np.maximum(0, np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0]))
    if as_hull:
        union = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    else:
        union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union != 0)
