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
"""For each query, the start and end of each of its true moments."""
Values = dict[str, np.ndarray]
"""For each metric's name, its value for each query."""


@dataclass(frozen=True)
class Ranking:
    """Every query's first 100 answers, padded to (queries, 100)."""

    times: np.ndarray
    """With a last axis of start and end. IoUs are computed in its precision."""
    scores: np.ndarray
    present: np.ndarray
    """False for padding."""
    right_video: np.ndarray

    @staticmethod
    def of(answers: Sequence[np.ndarray]) -> "Ranking":
        """From each query's rows of start, end and score in its own video."""
        rows = np.concatenate([np.zeros((0, 3)), *answers])
        counts = np.array([len(query_rows) for query_rows in answers])
        return Ranking.from_rows(counts, rows, np.ones(len(rows), bool))

    @staticmethod
    def from_rows(counts: np.ndarray, rows: np.ndarray, right_video: np.ndarray) -> "Ranking":
        """From all queries' rows of start, end and score, one query after another."""
        most = RANKS[-1]
        if counts.max(initial=0) > most:
            ranks = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
            rows, right_video = rows[ranks < most], right_video[ranks < most]
        present = np.arange(most) < counts[:, None]
        padded_rows = np.zeros((*present.shape, 3), rows.dtype)
        padded_rows[present] = rows
        padded_right_video = np.zeros_like(present)
        padded_right_video[present] = right_video
        return Ranking(padded_rows[..., :2], padded_rows[..., 2], present, padded_right_video)

    def take(self, queries: np.ndarray) -> "Ranking":
        return Ranking(self.times[queries], self.scores[queries], self.present[queries], self.right_video[queries])

    def in_right_video(self) -> "Ranking":
        """Without the answers in other videos, which single-video scoring passes over."""
        if (self.right_video == self.present).all():
            return self
        rows = np.concatenate([self.times, self.scores[..., None]], axis=2)[self.right_video]
        return Ranking.from_rows(self.right_video.sum(axis=1), rows, np.ones(len(rows), bool))


def task_values(task: str, ranking: Ranking, truth: Truth) -> Values:
    """The metrics of `vr`, `vcmr` or `svmr`."""
    if task == "vr":
        return video_values(ranking)
    if task == "vcmr":
        return moment_values(ranking, truth)
    ranking = ranking.in_right_video()
    return moment_values(ranking, truth) | precision_values(ranking, truth)


def moment_values(ranking: Ranking, truth: Truth) -> Values:
    """Recalls, their sums and the first answer's IoU. An answer may match any of the query's true moments."""
    true_times, is_real = _padded_truth(truth, ranking.times.dtype)
    best_iou = np.zeros(ranking.present.shape, ranking.times.dtype)
    for moment in range(true_times.shape[1]):
        queries = is_real[:, moment]
        ious = _iou(ranking.times[queries], true_times[queries, moment, None], union_as_hull=True)
        best_iou[queries] = np.maximum(best_iou[queries], ious)
    best_iou[~ranking.right_video] = 0

    values: Values = {}
    for threshold in THRESHOLDS:
        values |= _recalls(best_iou >= threshold, suffix=f"@{threshold}")
    values["mIoU"] = best_iou[:, 0].astype(float)
    return values


def video_values(ranking: Ranking) -> Values:
    return _recalls(ranking.right_video, suffix="")


def precision_values(ranking: Ranking, truth: Truth) -> Values:
    """QVHighlights' average precision: the first ten answers by score, each true moment matched once."""
    true_times, is_real = _padded_truth(truth, np.dtype(float))
    sort_keys = np.where(ranking.present[:, :AP_RANKS], -ranking.scores[:, :AP_RANKS], np.inf)
    order = np.argsort(sort_keys, axis=1, kind="stable")
    queries = np.arange(len(true_times))[:, None]
    ious = _iou(ranking.times[queries, order, None].astype(float), true_times[:, None], union_as_hull=False)
    can_match = is_real[:, None] & ranking.right_video[queries, order, None]
    is_hit = _greedy_matches(np.where(can_match, ious, -1))

    precision = is_hit.cumsum(axis=2) / np.arange(1, AP_RANKS + 1)
    best_precision_from_here = np.flip(np.maximum.accumulate(np.flip(precision, axis=2), axis=2), axis=2)
    average = (best_precision_from_here * is_hit).sum(axis=2) / is_real.sum(axis=1, keepdims=True)
    by_threshold = dict(zip(AP_THRESHOLDS.tolist(), average.T, strict=True))
    return {"mAP": average.mean(axis=1), "mAP@0.5": by_threshold[0.5], "mAP@0.75": by_threshold[0.75]}


def _greedy_matches(ious: np.ndarray) -> np.ndarray:
    """From (queries, answers, true moments) to (queries, thresholds, answers): whether each answer is a hit.

    In rank order, each answer takes the free true moment of the highest IoU. Of equals it takes the last, as the
    official scorer does.
    """
    ious = np.flip(ious, axis=2)
    query_count, _, moment_count = ious.shape
    is_free = np.ones((query_count, len(AP_THRESHOLDS), moment_count), bool)
    is_hit = np.zeros((query_count, len(AP_THRESHOLDS), AP_RANKS), bool)
    for rank in range(AP_RANKS):
        free_ious = np.where(is_free, ious[:, None, rank], -1)
        is_hit[..., rank] = free_ious.max(axis=2) >= AP_THRESHOLDS
        queries, thresholds = np.nonzero(is_hit[..., rank])
        taken = free_ious.argmax(axis=2)[queries, thresholds]
        is_free[queries, thresholds, taken] = False
    return is_hit


def _recalls(is_right: np.ndarray, suffix: str) -> Values:
    """From (queries, answers) to the recall at each rank, and their sum."""
    recalls = {f"R{rank}{suffix}": np.asarray(is_right[:, :rank].any(axis=1), float) for rank in RANKS}
    return recalls | {f"SumR{suffix}": np.sum(list(recalls.values()), axis=0)}


def _padded_truth(truth: Truth, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The (queries, moments, 2) times, and a mask that is false for padding."""
    counts = np.array([len(spans) for spans in truth], int)
    is_real = np.arange(counts.max(initial=1)) < counts[:, None]
    times = np.zeros((*is_real.shape, 2), dtype)
    times[is_real] = np.reshape(list(itertools.chain.from_iterable(truth)), (-1, 2))
    return times, is_real


def _iou(a: np.ndarray, b: np.ndarray, union_as_hull: bool) -> np.ndarray:
    """The scorers write the union in two ways, which round differently at a threshold."""
    shared = np.maximum(0, np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0]))
    if union_as_hull:
        union = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    else:
        union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union != 0)
