"""Joins a query's events, in their order, into whole moments. A query of one event is a chain of one link.

`spans.py` chooses the boundaries at which a span may begin or end. Every matrix here is (boundaries, boundaries): entry
`[a, b]` is about the span from boundary `a` to boundary `b`. `candidates.py` builds them, and scores the results.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .spans import Spans

SPANS_PER_BATCH = 128
"""The expected IoU is computed for this many of the likeliest spans at a time."""
NEGLIGIBLE = 1e-4
"""A span with a lower probability is left out of other spans' expected IoU."""
EMPTY_EVENT = 1e-12
"""The weight of an event that has no time of its own, so that any span can be divided among the events."""
TINY = 1e-300


class Chain:
    """A moment is a row of links: an event, a gap, the next event, and so on.

    `events[k][a, b]` is the probability that event `k` lasts from `a` to `b`. `gap[a, b]` is the weight of one event
    ending at `a` and the next beginning at `b`, which falls as the pause grows. No pause at all has a weight of 1.
    The product of two such matrices sums over the boundary at which one link ends and the next begins.
    """

    def __init__(self, spans: Spans, events: Sequence[np.ndarray], gap: np.ndarray) -> None:
        self._spans = spans
        identity = np.eye(len(gap))
        # The diagonal stands for a link that takes no time.
        gap_or_none = np.triu(gap, 1) + identity
        self._links = [events[0] + EMPTY_EVENT * identity]
        for event in events[1:]:
            self._links += [gap_or_none, event + EMPTY_EVENT * identity]
        # The weight of each span as the place of the first link, of the first two, and so on.
        self._prefixes = list(itertools.accumulate(self._links, np.matmul))

    def best(self, most_overlap: float, miss_iou: float) -> Iterator[tuple[float, float, float]]:
        """The start, the end and the log of the expected IoU of whole moments, best first.

        No two have an IoU over `most_overlap`. An IoU under `miss_iou` counts as none.
        """
        first, last = self._spans.is_span.nonzero()
        start_s = self._spans.boundaries_s[first]
        end_s = self._spans.boundaries_s[last]
        probability = self.weights[first, last] + TINY
        probability /= probability.sum()
        likeliest_first = np.argsort(-probability, kind="stable")
        likely = np.flatnonzero(probability > NEGLIGIBLE)
        # Single precision is faster, and exact enough for times that count from the window's start.
        start_32, end_32 = np.array([start_s, end_s], np.float32) - np.float32(start_s[0])

        is_free = np.ones(len(probability), bool)
        while is_free.any():
            batch = likeliest_first[is_free[likeliest_first]][:SPANS_PER_BATCH]
            true_spans = np.union1d(likely, batch)
            ious = iou(start_32[batch, None], end_32[batch, None], start_32[true_spans], end_32[true_spans])
            expected = (ious - miss_iou).clip(0) @ probability[true_spans] / (1 - miss_iou) + TINY
            for position in np.argsort(-expected, kind="stable"):
                span = batch[position]
                if is_free[span]:
                    yield float(start_s[span]), float(end_s[span]), float(np.log(expected[position]))
                    is_free &= iou(start_s[span], end_s[span], start_s, end_s) <= most_overlap
                    is_free[span] = False

    @property
    def weights(self) -> np.ndarray:
        """Of each span as the whole moment. What is known of whole moments may be multiplied in, in place."""
        return self._prefixes[-1]

    def divide(self, moments_s: np.ndarray) -> np.ndarray:
        """From the (moments, 2) starts and ends to each event's likeliest part of each, (moments, events, 2)."""
        if len(self._links) == 1:
            return moments_s[:, None]
        first, boundary = self._spans.nearest_boundary(moments_s).T
        # From the last link back to the second, find where each begins.
        inner = []
        for link in reversed(range(1, len(self._links))):
            weights = self._prefixes[link - 1][first] * self._links[link][:, boundary].T
            boundary = weights.argmax(axis=1)
            inner.insert(0, boundary)

        start_s, end_s = moments_s[:, :1], moments_s[:, 1:]
        inner_s = self._spans.boundaries_s[np.stack(inner, axis=1)].clip(start_s, end_s)
        parts_s = np.hstack([start_s, inner_s, end_s]).reshape(len(moments_s), -1, 2)
        # An event that the picture gives no time of its own shares the whole moment.
        has_time = parts_s[..., :1] < parts_s[..., 1:]
        return np.where(has_time, parts_s, moments_s[:, None])


def iou(start_a: np.ndarray, end_a: np.ndarray, start_b: np.ndarray, end_b: np.ndarray) -> np.ndarray:
    shared = (np.minimum(end_a, end_b) - np.maximum(start_a, start_b)).clip(0)
    return shared / (np.maximum(end_a, end_b) - np.minimum(start_a, start_b)).clip(1e-9)
