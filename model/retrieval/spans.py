"""The spans that a window offers, and the features by which they are chosen without a trained network.

A matrix over spans is (boundaries, boundaries): row `a` and column `b` is the span from boundary `a` to boundary `b`.
`candidates.py` weighs the features with the calibration, and `chain.py` picks the best spans. docs/ranking.md says what
each feature means.
"""

import functools
from collections.abc import Sequence

import numpy as np

from .calibration import Features
from .footage import Frames
from .hits import SHORTEST_S

MOST_BOUNDARIES = 48
"""However long a window is, its frames give no more places than this for a span to begin or end."""
TYPICAL_SPAN_S = 6.0
FULL_ACTION_S = 10.0
"""In a take, a shorter span may hold only part of an action. A longer one gains nothing, or it would never end."""
TYPICAL_WINDOW_S = 60
LONGEST_FITTED_S = 256
"""A longer window favours longer spans, but no more than one of this length does. Few longer ones were fitted."""
TYPICAL_WORDS = 8
FULL_CHANGE = 0.3
"""The cosine distance between two unrelated shots."""
EDITED_CUTS_PER_MINUTE = 10
"""With this many cuts, a window counts half as edited footage and half as one continuous take."""
COSINE_NOISE = 0.01
"""It is added to a curve's spread, so that a window that never changes does not look varied."""
PEAK_TEMPERATURE = 0.02
"""Softmax temperature for how near a frame's cosine is to the window's best."""
PEAK_SHARE = 0.4
"""A frame counts for a span if it rises above the window's mean by this share of the peak, and otherwise against it."""
PEAK_MARGIN = 0.02
"""The plain rule for a span: it holds the frames whose cosine is this near to the window's best."""


class Spans:
    """All spans between the likeliest boundaries of a window.

    `vectors` are those of `frames`, in single precision. `curves` is (events, frames), in cosines. `extra_boundaries_s`
    are added to those that the picture gives, as for a spoken line.
    """

    def __init__(
        self, frames: Frames, vectors: np.ndarray, curves: np.ndarray, extra_boundaries_s: Sequence[float] = ()
    ) -> None:
        self._vectors = vectors
        frame_seconds = np.diff(frames.edges_s)
        self.z_scores = _standardised(curves, frame_seconds)
        """(events, frames)"""
        self._below_peak = curves.max(axis=1, keepdims=True) - curves
        self.nearness = np.exp(-self._below_peak / PEAK_TEMPERATURE)
        """(events, frames): 1 at the peak, and less further below it."""
        self._change = _change_before(vectors)
        self._cuts = _cuts_before(frames, self._change)
        cuts_per_minute = 60 * self._cuts.sum() / frame_seconds.sum()
        self._continuity = 1 / (1 + (cuts_per_minute / EDITED_CUTS_PER_MINUTE) ** 2)
        """1 for a continuous take, and nearly 0 for edited footage."""

        extra_s = np.clip(extra_boundaries_s, frames.start_s, frames.end_s)
        inner_s = frames.edges_s[self._likeliest_boundaries()]
        self.boundaries_s = np.unique(np.concatenate([[frames.start_s, frames.end_s], inner_s, extra_s]))
        self._frame_after = frames.at(self.boundaries_s)
        self._frame_before = frames.at(self.boundaries_s - 1e-6)
        # (boundaries, frames): how much of each frame's time lies before each boundary.
        seconds_before = (self.boundaries_s[:, None] - frames.edges_s[:-1]).clip(0, frame_seconds)
        self._seconds_before = seconds_before.astype(np.float32)

        signed_length_s = _end_less_start(self.boundaries_s)
        self.length_s = signed_length_s.clip(1e-3)
        self.is_span = signed_length_s >= min(SHORTEST_S, signed_length_s[0, -1])
        """False where the end is before the start, or too soon after it."""

    @functools.cached_property
    def times_s(self) -> np.ndarray:
        """(boundaries, boundaries, 2): each span's start and end."""
        return np.stack(np.meshgrid(self.boundaries_s, self.boundaries_s, indexing="ij"), axis=-1)

    def features(self, event: int, word_count: int, is_action: bool) -> Features:
        """Of every span as the place of one event. An action passes, where a thing or a place may fill the window."""
        within_margin = (1 - self._below_peak[event] / PEAK_MARGIN).clip(min=-3)
        near_the_peak = _end_less_start(self._seconds_before @ within_margin) / np.sqrt(self.length_s)

        z_scores = self.z_scores[event]
        match = _end_less_start(self._seconds_before @ (z_scores - PEAK_SHARE * z_scores.max()))
        match = match / np.sqrt(self.length_s) / 3

        nearness = self.nearness[event]
        nearness_so_far = self._seconds_before @ nearness
        share_of_match = _end_less_start(nearness_so_far).clip(0) / nearness_so_far[-1]
        nearness_before = np.append(0, nearness[self._frame_before[1:]])
        nearness_after = np.append(nearness[self._frame_after[:-1]], 0)

        wordiness = np.log(max(3, word_count) / TYPICAL_WORDS)
        is_chain = len(self.z_scores) > 1
        return self._query_free_features | {
            "length in a chain": self._query_free_features["length"] if is_chain else 0.0,
            "near the peak": near_the_peak,
            "share of the window of an action": self._query_free_features["share of the window"] * is_action,
            "match": match,
            "match in a take": match * self._continuity,
            "match by words": match * wordiness,
            "cuts by words": self._query_free_features["cuts inside"] * wordiness,
            "share of the match": np.log(share_of_match + 1e-4),
            "match outside": nearness_before[:, None] + nearness_after,
        }

    def gap_features(self) -> Features:
        """Of every span as the time between two events."""
        return {"any": 1.0, "length": np.log1p(self.length_s)}

    def softmax(self, logits: np.ndarray) -> np.ndarray:
        """A probability for each span."""
        weights = np.exp(np.where(self.is_span, logits, -np.inf) - logits[self.is_span].max())
        return weights / weights.sum()

    def nearest_boundary(self, seconds: np.ndarray) -> np.ndarray:
        return np.abs(self.boundaries_s - seconds[..., None]).argmin(axis=-1)

    def _likeliest_boundaries(self) -> np.ndarray:
        """The frames before which a span may begin or end: those at a change, and near a match."""
        nearness = np.maximum(self.nearness[:, 1:], self.nearness[:, :-1]).max(axis=0)
        promise = np.sqrt(nearness) * (0.3 + self._cuts[1:] + self._change[1:])
        return 1 + np.argsort(-promise, kind="stable")[: MOST_BOUNDARIES - 2]

    @functools.cached_property
    def _query_free_features(self) -> Features:
        is_window_end = np.zeros(len(self.boundaries_s))
        is_window_end[[0, -1]] = 1
        is_between_frames = self._frame_after > self._frame_before
        cut_strength = is_window_end + np.where(is_between_frames, (self._cuts * self._change)[self._frame_after], 0)
        relative_change = (self._change / (self._change.mean() + 0.03)).clip(max=2.5)
        change = np.where(is_between_frames, relative_change[self._frame_after], 0)
        between_cuts = np.sqrt(cut_strength[:, None] * cut_strength)
        cuts_so_far = self._cuts.cumsum()
        cuts_inside = cuts_so_far[self._frame_before] - cuts_so_far[self._frame_after][:, None]

        # The first frame has none before it, so it is given the mean change of the others.
        frame_motion = np.append(relative_change.sum() / max(1, len(relative_change) - 1), relative_change[1:])
        motion = _end_less_start(self._seconds_before @ frame_motion) / self.length_s

        window_s = self.length_s[0, -1]
        log_length = np.log(self.length_s)
        return {
            "length": log_length,
            "brevity in a take": np.log(FULL_ACTION_S / self.length_s).clip(0) * self._continuity,
            "unusual length": np.abs(log_length - np.log(TYPICAL_SPAN_S)),
            "length by duration": log_length * np.log(min(window_s, LONGEST_FITTED_S) / TYPICAL_WINDOW_S),
            "share of the window": self.length_s / window_s,
            "at a change": change[:, None] + change,
            "between cuts": between_cuts,
            "between cuts in a take": between_cuts * self._continuity,
            "motion in a take": motion * self._continuity,
            "at an end": is_window_end[:, None] + is_window_end,
            "cuts inside": np.log1p(cuts_inside.clip(0)),
            "novelty": np.log1p(self._squared_distance_from_window().clip(max=4) / 0.05),
        }

    def _squared_distance_from_window(self) -> np.ndarray:
        """Between each span's mean vector and the window's. It is found without making a vector for each span."""
        sums = self._seconds_before @ self._vectors
        elapsed_s = self._seconds_before.sum(axis=1, keepdims=True)
        centred_sums = (sums - elapsed_s / elapsed_s[-1] * sums[-1]).astype(float)
        products = centred_sums @ centred_sums.T
        squares = products.diagonal()
        return (squares[:, None] + squares - 2 * products).clip(0) / self.length_s**2


def _standardised(curves: np.ndarray, frame_seconds: np.ndarray) -> np.ndarray:
    """In standard deviations from the window's mean, with each frame counting for its time."""
    shares = frame_seconds / frame_seconds.sum()
    centred = curves - (curves @ shares)[:, None]
    return centred / np.sqrt(centred**2 @ shares + COSINE_NOISE**2)[:, None]


def _change_before(vectors: np.ndarray) -> np.ndarray:
    """How much each frame differs from the one before, from 0 to 1."""
    distances = 1 - np.einsum("nd,nd->n", vectors[1:], vectors[:-1])
    return np.pad(distances.clip(0, FULL_CHANGE) / FULL_CHANGE, (1, 0))


def _cuts_before(frames: Frames, change: np.ndarray) -> np.ndarray:
    """Whether a cut precedes each frame, from 0 to 1. Where cuts were not sought, a large change stands for one."""
    if frames.cuts_s is None:
        return (2.5 * change - 1).clip(0, 1)
    cuts = np.zeros(len(change))
    cuts[frames.at(frames.cuts_s + 1e-3)] = 1
    cuts[0] = 0
    return cuts


def _end_less_start(at_boundaries: np.ndarray) -> np.ndarray:
    """From a running total at each boundary to the total within each span."""
    return at_boundaries - at_boundaries[:, None]
