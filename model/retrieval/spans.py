"""Chooses spans without a trained network: each gets a probability from a few features, and events form a chain.

Matrices are (edges, edges): row `a` and column `b` is the span from edge `a` to edge `b`.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .calibration import Features
from .index import Samples

EDGES = 48
"""However long a stretch is, spans begin and end at no more than so many of its samples."""
LIKELIEST = 128
TYPICAL_S = 6.0
FULL_CHANGE = 0.3
"""One less the cosine of two unrelated shots."""
COSINE_NOISE, NEAR = 0.01, 0.02
"""The first keeps a stretch that never changes from looking varied. The second is what counts as near the peak."""
NEVER = 1e-12
"""The weight of an event that has no time of its own, so that any span can be divided."""


class Lattice:
    """The places where a span may begin or end, and what the picture says of each span.

    `curves` is (steps, samples), in cosines. `also_s` are further edges, such as those of a spoken line.
    """

    def __init__(self, picture: Samples, clips: np.ndarray, curves: np.ndarray, also_s: Sequence[float] = ()) -> None:
        times_s, share = picture.edges_s, np.diff(picture.edges_s) / np.ptp(picture.edges_s)
        centred = curves - (curves @ share)[:, None]
        self.curves = centred / np.sqrt(centred**2 @ share + COSINE_NOISE**2)[:, None]
        """In standard deviations."""
        change = (1 - np.einsum("nd,nd->n", clips[1:], clips[:-1])).clip(0, FULL_CHANGE) / FULL_CHANGE
        if picture.cuts_s is None:
            is_cut = (2.5 * change - 1).clip(0, 1)
        else:
            is_cut = np.isin(np.arange(1, len(clips)), picture.at(picture.cuts_s + 1e-3))
        self.nearness = np.exp((curves - curves.max(1, keepdims=True)) / NEAR)
        near = np.maximum(self.nearness[:, 1:], self.nearness[:, :-1]).max(0)
        chosen = np.argsort(-np.sqrt(near) * (0.3 + is_cut + change), kind="stable")[: EDGES - 2] + 1
        self.edges_s = np.unique(np.r_[times_s[[0, -1]], times_s[chosen], np.clip(also_s, times_s[0], times_s[-1])])
        self.before_s = (self.edges_s[:, None] - times_s[:-1]).clip(0, np.diff(times_s)).astype(np.float32)
        """(edges, samples): how much of each sample lies before each edge."""
        self.length_s = (self.edges_s - self.edges_s[:, None]).clip(1e-3)
        self.is_span = np.triu(np.ones(self.length_s.shape, bool), 1)
        self.after, self.until = picture.at(self.edges_s), picture.at(self.edges_s - 1e-6)
        """The samples on either side of each edge."""
        self._clips, self._cuts, self._change = clips, np.r_[0, is_cut], np.r_[0, change]

    def features(self, step: int, words: float) -> Features:
        """Of every span as the place of one step, which is described in `words` words."""
        curve, nearness, wordiness = self.curves[step], self.nearness[step], np.log(words / 8)
        total, near = self.before_s @ (curve - 0.4 * curve.max()), self.before_s @ nearness
        match = (total - total[:, None]) / np.sqrt(self.length_s) / 3
        return self._shape | {
            "length in a chain": self._shape["length"] * (len(self.curves) > 1),
            "match": match,
            "match by words": match * wordiness,
            "cuts by words": self._shape["cuts inside"] * wordiness,
            "share of the match": np.log((near - near[:, None]).clip(0) / near[-1] + 1e-4),
            "match outside": np.r_[0, nearness[self.until[1:]]][:, None] + np.r_[nearness[self.after[:-1]], 0],
        }

    def gap_features(self) -> Features:
        """Of every span as the time between two events."""
        return {"any": 1.0, "length": np.log1p(self.length_s)}

    @functools.cached_property
    def _shape(self) -> Features:
        """The features that no query changes."""
        end, cuts = np.r_[1, np.zeros(len(self.after) - 2), 1], self._cuts.cumsum()
        cut = end + (self._cuts * self._change)[self.after] * (self.after > self.until)
        change = (self._change / (self._change.mean() + 0.03)).clip(max=2.5)[self.after] * (self.after > self.until)
        sums = self.before_s @ self._clips
        sums = (sums - self.before_s.sum(1, keepdims=True) / self.before_s[-1].sum() * sums[-1]).astype(float)
        products = sums @ sums.T
        distance = (products.diagonal() + products.diagonal()[:, None] - 2 * products).clip(0) / self.length_s**2
        return {
            "length": np.log(self.length_s),
            "unusual length": np.abs(np.log(self.length_s / TYPICAL_S)),
            "length by duration": np.log(self.length_s) * np.log(self.length_s[0, -1] / 60),
            "share of the stretch": self.length_s / self.length_s[0, -1],
            "at a change": change + change[:, None],
            "between cuts": np.sqrt(cut * cut[:, None]),
            "at an end": end + end[:, None],
            "cuts inside": np.log1p((cuts[self.until] - cuts[self.after][:, None]).clip(0)),
            "novelty": np.log1p(distance.clip(max=4) / 0.05),
        }

    def softmax(self, logits: np.ndarray) -> np.ndarray:
        chance = np.exp(np.where(self.is_span, logits, -np.inf) - logits[self.is_span].max())
        return chance / chance.sum()

    def nearest(self, seconds: np.ndarray) -> np.ndarray:
        return np.abs(self.edges_s - seconds[..., None]).argmin(-1)


class Chain:
    """Events in order. `steps` weighs each span as the place of each, and `gap` as the time between two."""

    def __init__(self, lattice: Lattice, steps: Sequence[np.ndarray], gap: np.ndarray) -> None:
        self.lattice, same = lattice, np.eye(len(gap))
        self.links = [link for step in steps for link in (gap * lattice.is_span + same, step + NEVER * same)][1:]
        self.products = list(itertools.accumulate(self.links, np.matmul))

    def best(self, overlap: float, miss: float) -> Iterator[tuple[float, float, float]]:
        """Start, end and the log of the expected IoU, best first.

        No two have an IoU over `overlap`. An IoU under `miss` counts as none.
        """
        first, last = self.lattice.is_span.nonzero()
        start, end = self.lattice.edges_s[first], self.lattice.edges_s[last]
        chance, rough = (
            self.products[-1][first, last] + 1e-300,
            np.array([start, end], np.float32) - np.float32(start[0]),
        )
        chance, left = chance / chance.sum(), np.argsort(-chance, kind="stable")
        likely, is_free = left[chance[left] > 1e-4], np.ones(len(left), bool)
        while len(some := left[is_free[left]][:LIKELIEST]):
            truths = np.union1d(likely, some)
            ious = iou(*rough[:, some, None], *rough[:, truths])
            expected = (ious - miss).clip(0) @ chance[truths] / (1 - miss) + 1e-300
            for place in np.argsort(-expected, kind="stable"):
                if is_free[best := some[place]]:
                    yield float(start[best]), float(end[best]), float(np.log(expected[place]))
                    is_free &= iou(start[best], end[best], start, end) <= overlap

    def divide(self, spans_s: np.ndarray) -> np.ndarray:
        """From (spans, 2) to each event's likeliest part of each, (spans, events, 2)."""
        first, last = self.lattice.nearest(spans_s).T
        edges = [last]
        for before, link in zip(self.products[-2::-1], self.links[:0:-1], strict=True):
            edges.append((before[first] * link[:, edges[-1]].T).argmax(1))
        inner = self.lattice.edges_s[np.stack(edges[::-1], 1)[:, :-1]].clip(spans_s[:, :1], spans_s[:, 1:])
        parts = np.c_[spans_s[:, 0], inner, spans_s[:, 1]].reshape(len(spans_s), -1, 2)
        # Events that the picture cannot tell apart in time share the whole span.
        return np.where(parts[..., :1] < parts[..., 1:], parts, spans_s[:, None])


def iou(start_a: np.ndarray, end_a: np.ndarray, start_b: np.ndarray, end_b: np.ndarray) -> np.ndarray:
    shared = (np.minimum(end_a, end_b) - np.maximum(start_a, start_b)).clip(0)
    return shared / (np.maximum(end_a, end_b) - np.minimum(start_a, start_b)).clip(1e-9)
