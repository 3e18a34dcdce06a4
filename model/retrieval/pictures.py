"""Scores the frames of a window against a query.

Many methods take `texts` and `parts_s`. `texts` are numbers of the query's texts. `parts_s` is (..., texts, 2): the
start and end of the part of a moment that is meant to show each of them.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .calibration import ABSENT, Calibration, Features, enforce_quotes
from .cues import Place
from .footage import Frames
from .query import NEUTRAL_SHARE, EmbeddedQuery

EXAMPLE_GAIN = 0.3
"""Cosines between pictures spread about three times as far as those between a picture and a text."""
POOLING_TEMPERATURE = 0.03
"""Softmax temperature for pooling a span's frames."""
TOP_FRAMES_TEMPERATURE = 0.01
"""Softmax temperature for pooling the library's best frames, and for ranking a text among the negative prompts."""
NEAREST_NEGATIVES = 5
HARMLESS_GAIN = -0.005
"""A word's gain is how much it raises its text's cosine to a span. A lower one than this lowers the span's score."""
MISSING_GAIN = -0.015
"""A word with a lower gain is named as missing."""
CLIP_PRIOR_DISCOUNT = 0.4
"""One clip shows mostly its own place and people, so its cosines count this much of what a storyboard's do."""
LIKENESS_TEMPERATURE = 0.05
"""Softmax temperature for how near a frame of the prior comes to being a copy of one in the video."""
BLANK_PENALTY = 0.02
"""A blank frame's cosine is set this far below the lowest in its window."""


@dataclass(frozen=True, eq=False)
class SearchContext:
    """What is the same for all windows of one search."""

    query: EmbeddedQuery
    calibration: Calibration
    searched_s: float
    """The length of all videos that are searched."""
    uses_picture: bool
    """False if the picture is not searched, or if its vectors cannot be compared with texts."""
    prior_share: float
    best_windows: Sequence[Frames] = field(default_factory=list)
    """The frames of the first stage's best windows."""

    @functools.cached_property
    def top_frame_features(self) -> Features:
        """For each text, how well the library's best frames show it. This tells whether the thing is there at all."""
        query = self.query
        frames = np.concatenate([window.vectors[~window.blank] for window in self.best_windows], dtype=np.float32)
        cosines = (query.vectors - NEUTRAL_SHARE * query.neutral) @ frames.T
        below_best = cosines - cosines.max(axis=1, keepdims=True, initial=-2)
        pooled = unit(np.exp(below_best / TOP_FRAMES_TEMPERATURE) @ frames)

        text_cosines = (pooled * query.vectors).sum(axis=1)
        negative_cosines = self.negative_cosines(pooled)
        ahead = (negative_cosines - text_cosines[:, None]) / TOP_FRAMES_TEMPERATURE
        return {
            "top frames": text_cosines,
            "negative prompts of the top frames": _mean_of_nearest(negative_cosines),
            "rank among negative prompts": np.log1p(np.exp(ahead, dtype=float).sum(axis=1)),
        }

    def negative_cosines(self, pooled: np.ndarray) -> np.ndarray:
        """(..., negative prompts). An encoder without a calibration has only the neutral text."""
        prompts = self.calibration.negative_prompts
        if prompts is None:
            prompts = self.query.neutral[None]
        return pooled @ prompts.T


class PictureScorer:
    def __init__(self, context: SearchContext, frames: Frames, video_duration_s: float) -> None:
        self.context = context
        self.frames = frames
        self.vectors = frames.vectors.astype(np.float32)
        self._query = context.query
        self._video_duration_s = video_duration_s
        if context.uses_picture:
            self._text_curves = self._with_blanks_lowest(self._cosines(self._query.vectors))
        else:
            self._text_curves = self._with_blanks_lowest(np.zeros((len(self._query.texts), len(self.vectors))))

    def curves(self, texts: np.ndarray) -> np.ndarray:
        """(texts, frames), in cosines: how well each frame fits each text, together with its steps of the prior."""
        text_curves = self._text_curves[texts]
        prior = self._query.prior
        if prior is None or not self.context.uses_picture:
            return text_curves

        step_curves = self._cosines(prior)
        if len(prior) >= len(texts):
            steps_by_text = np.array_split(step_curves, len(texts))
        else:
            steps_by_text = [step_curves] * len(texts)
        prior_curves = self._with_blanks_lowest(np.stack([steps.max(axis=0) for steps in steps_by_text]))
        # A prior may be texts or pictures, so it is scaled to the spread of the query's own cosines.
        gain = (text_curves.std() + 1e-3) / (prior_curves.std() + 1e-3) if self._query.text else EXAMPLE_GAIN
        share = self.context.prior_share
        if self._query.has_clip_prior:
            share *= CLIP_PRIOR_DISCOUNT
        return _blend(text_curves, gain * prior_curves, share)

    def follows_prior(self, spans_s: np.ndarray) -> np.ndarray:
        """For (spans, 2), from 0 to 1: how nearly each span's evenly spaced frames are the prior's, in its order.

        It is next to nothing for a clip of another place. So a prior counts the more, the truer it is.
        """
        prior = self._query.prior
        assert prior is not None
        likeness = np.exp((prior @ self.vectors.T - 1) / LIKENESS_TEMPERATURE)
        steps = np.arange(len(prior))
        times_s = spans_s[:, :1] + np.diff(spans_s) * (steps + 0.5) / len(prior)
        return likeness[steps, self.frames.at(times_s)].mean(axis=1)

    def log_odds(self, texts: np.ndarray, parts_s: np.ndarray) -> np.ndarray:
        """(..., texts): that each part shows its text."""
        if not self.context.uses_picture:
            return np.full(parts_s.shape[:-1], ABSENT)
        calibration = self.context.calibration
        seconds_inside = self._seconds_inside(parts_s)
        best_frames = self._best_frames(texts, seconds_inside)

        log_odds = calibration.weigh("picture", self._text_features(texts, seconds_inside, best_frames))
        log_odds = enforce_quotes(log_odds, self._query.has_quotes[texts])
        log_odds = log_odds + calibration.weights["choice"]["misplaced hit"] * self.misplacement(texts, parts_s)
        if self._query.has_example:
            example_log_odds = calibration.weigh("like", self._example_features(best_frames))
            log_odds = _blend(log_odds, example_log_odds, self.context.prior_share)
        return np.where(self.frames.blank[best_frames], ABSENT, log_odds)

    def features(self, texts: np.ndarray, parts_s: np.ndarray) -> dict[str, Features]:
        """What `log_odds` weighs, by the part of the calibration. The weights are fitted to these."""
        seconds_inside = self._seconds_inside(parts_s)
        best_frames = self._best_frames(texts, seconds_inside)
        if self._query.has_example:
            return {"like": self._example_features(best_frames)}
        return {"picture": self._text_features(texts, seconds_inside, best_frames)}

    def best_instants_s(self, texts: np.ndarray, parts_s: np.ndarray) -> np.ndarray:
        """(..., texts): the time of the frame in each part that fits its text best."""
        best_frames = self._best_frames(texts, self._seconds_inside(parts_s))
        return self.frames.middles_s[best_frames].clip(parts_s[..., 0], parts_s[..., 1])

    def missing_words(self, texts: np.ndarray, parts_s: np.ndarray) -> list[str]:
        """The words that the frames of one moment's (texts, 2) parts speak against, in the query's order."""
        if not self.context.uses_picture:
            return []
        seconds_inside = self._seconds_inside(parts_s)
        pooled = self._pooled(texts, seconds_inside, self._best_frames(texts, seconds_inside))
        is_missing = self._word_gains(texts, pooled).min(axis=0, initial=np.inf) < MISSING_GAIN
        words = [ablation.word for ablation in itertools.compress(self._query.ablations, is_missing)]
        return list(dict.fromkeys(words))

    def misplacement(self, texts: np.ndarray | int, parts_s: np.ndarray) -> np.ndarray:
        """The share of the video between each part and the start or end at which its text says that it lies."""
        places = self._query.places[texts]
        share_before = parts_s[..., 0] / self._video_duration_s
        share_after = 1 - parts_s[..., 1] / self._video_duration_s
        return np.where(places == Place.START, share_before, 0) + np.where(places == Place.END, share_after, 0)

    def _text_features(self, texts: np.ndarray, seconds_inside: np.ndarray, best_frames: np.ndarray) -> Features:
        pooled = self._pooled(texts, seconds_inside, best_frames)
        weakest_word = self._word_gains(texts, pooled).min(axis=-1, initial=HARMLESS_GAIN)
        # The mean of unit vectors is shorter the more they differ.
        mean_length = np.linalg.norm(seconds_inside @ self.vectors, axis=-1) / seconds_inside.sum(axis=-1).clip(1e-9)
        return {
            "bias": 1.0,
            "frames": (pooled * self._query.vectors[texts]).sum(axis=-1),
            "negative prompts": _mean_of_nearest(self.context.negative_cosines(pooled)),
            "weakest word": weakest_word - HARMLESS_GAIN,
            "variety": 1 - mean_length,
            "reported": self._query.reports_speech[texts],
            **{name: values[texts] for name, values in self.context.top_frame_features.items()},
        }

    def _pooled(self, texts: np.ndarray, seconds_inside: np.ndarray, best_frames: np.ndarray) -> np.ndarray:
        """(..., texts, width): each part as one vector, to which the frames that fit its text add most."""
        best_cosines = self._text_curves[texts, best_frames]
        below_best = (self._text_curves[texts] - best_cosines[..., None]).clip(max=0)
        return unit((seconds_inside * np.exp(below_best / POOLING_TEMPERATURE)) @ self.vectors)

    def _word_gains(self, texts: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """(..., texts, ablations): how much each word raises its text's cosine. It is infinite for another text's."""
        return np.where(self._query.holds_word[texts], pooled @ self._query.word_vectors.T, np.inf)

    def _example_features(self, best_frames: np.ndarray) -> Features:
        return {"bias": 1.0, "best frame": self._example_curve[best_frames]}

    def _seconds_inside(self, parts_s: np.ndarray) -> np.ndarray:
        """(..., texts, frames): how much of each frame's time lies in each part."""
        edges_s = self.frames.edges_s
        shared_s = np.minimum(parts_s[..., 1:], edges_s[1:]) - np.maximum(parts_s[..., :1], edges_s[:-1])
        return shared_s.clip(0).astype(np.float32)

    def _best_frames(self, texts: np.ndarray, seconds_inside: np.ndarray) -> np.ndarray:
        # A frame belongs to a part if half of its time lies there, or if no other frame has more time there.
        half_s = np.diff(self.frames.edges_s).astype(np.float32) / 2
        enough_s = np.minimum(half_s, seconds_inside.max(axis=-1, keepdims=True))
        curves = self._example_curve if self._query.has_example else self._text_curves[texts]
        return np.where(seconds_inside >= enough_s, curves, -np.inf).argmax(axis=-1)

    @functools.cached_property
    def _example_curve(self) -> np.ndarray:
        """Each frame's cosine to the nearest frame of the example."""
        assert self._query.prior is not None
        return self._with_blanks_lowest((self._query.prior @ self.vectors.T).max(axis=0))

    def _cosines(self, vectors: np.ndarray) -> np.ndarray:
        """(vectors, frames), less a share of each frame's cosine to the neutral text."""
        return (vectors - NEUTRAL_SHARE * self._query.neutral) @ self.vectors.T

    def _with_blanks_lowest(self, curves: np.ndarray) -> np.ndarray:
        return np.where(self.frames.blank, curves.min(axis=-1, keepdims=True) - BLANK_PENALTY, curves)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def _blend(first: np.ndarray, second: np.ndarray, share_of_second: float) -> np.ndarray:
    return first + share_of_second * (second - first)


def _mean_of_nearest(negative_cosines: np.ndarray) -> np.ndarray:
    return np.sort(negative_cosines)[..., -NEAREST_NEGATIVES:].mean(axis=-1)
