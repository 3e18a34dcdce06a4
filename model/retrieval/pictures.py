"""Scores the frames of a window against a query.

Many methods take `texts` and `parts_s`. `texts` are numbers of the query's texts. `parts_s` is (..., texts, 2): the
start and end of the part of a moment that is meant to show each of them.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .arrays import unit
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
EXPECTED_GAIN = 0.08
"""A word that is shown raises its text's cosine by about this share of the distance that it moves the text's vector."""
MISSING_BELOW = -0.05
"""A word whose gain falls this far short of that is named as missing."""
WRONG_EXAMPLE_PENALTY = 0.06
"""A copy of a wrong example has its cosine lowered by this much, so that spans avoid it."""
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
        """(texts, frames), in cosines: how well each frame fits each text, together with the prior or the examples."""
        text_curves = self._text_curves[texts]
        if not self.context.uses_picture:
            return text_curves
        if self._query.has_example:
            text_share = 0.5 if self._query.text else 0.0
            curves = text_share * text_curves + EXAMPLE_GAIN * self._likeness
        elif self._query.prior is not None:
            curves = self._with_prior(text_curves, self._query.prior)
        else:
            curves = text_curves
        return curves - WRONG_EXAMPLE_PENALTY * self._wrongness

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
        choice = calibration.weights["choice"]
        best_frames = self._best_frames(texts, self._seconds_inside(parts_s))

        log_odds = calibration.weigh(self.calibration_part, self.features(texts, parts_s))
        log_odds = enforce_quotes(log_odds, self._query.has_quotes[texts])
        log_odds = log_odds + choice["misplaced hit"] * self.misplacement(texts, parts_s)
        log_odds = log_odds + choice["wrong example"] * self._wrongness[best_frames]
        return np.where(self.frames.blank[best_frames], ABSENT, log_odds)

    @property
    def calibration_part(self) -> str:
        return "like" if self._query.has_example else "picture"

    def features(self, texts: np.ndarray, parts_s: np.ndarray) -> Features:
        """What `log_odds` weighs. The weights are fitted to these."""
        seconds_inside = self._seconds_inside(parts_s)
        best_frames = self._best_frames(texts, seconds_inside)
        if self._query.has_example:
            return self._example_features(texts, best_frames)
        return self._text_features(texts, seconds_inside, best_frames)

    def best_instants_s(self, texts: np.ndarray, parts_s: np.ndarray) -> np.ndarray:
        """(..., texts): the time of the frame in each part that fits its text best."""
        best_frames = self._best_frames(texts, self._seconds_inside(parts_s))
        return self.frames.middles_s[best_frames].clip(parts_s[..., 0], parts_s[..., 1])

    def missing_words(self, texts: np.ndarray, parts_s: np.ndarray) -> list[str]:
        """The words that the frames of one moment's (texts, 2) parts speak against, in the query's order."""
        if not self.context.uses_picture or self._query.has_example:
            return []
        seconds_inside = self._seconds_inside(parts_s)
        pooled = self._pooled(texts, seconds_inside, self._best_frames(texts, seconds_inside))
        is_missing = self._word_support(texts, pooled).min(axis=0, initial=0) < MISSING_BELOW
        words = [ablation.word for ablation in itertools.compress(self._query.ablations, is_missing)]
        return list(dict.fromkeys(words))

    def misplacement(self, texts: np.ndarray | int, parts_s: np.ndarray) -> np.ndarray:
        """The share of the video between each part and the start or end at which its text says that it lies."""
        places = self._query.places[texts]
        share_before = parts_s[..., 0] / self._video_duration_s
        share_after = 1 - parts_s[..., 1] / self._video_duration_s
        return np.where(places == Place.START, share_before, 0) + np.where(places == Place.END, share_after, 0)

    def _with_prior(self, text_curves: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """The prior's steps are divided among the texts."""
        step_curves = self._cosines(prior)
        if len(prior) >= len(text_curves):
            steps_by_text = np.array_split(step_curves, len(text_curves))
        else:
            steps_by_text = [step_curves] * len(text_curves)
        prior_curves = self._with_blanks_lowest(np.stack([steps.max(axis=0) for steps in steps_by_text]))
        # A prior may be texts or pictures, so it is scaled to the spread of the query's own cosines.
        gain = (text_curves.std() + 1e-3) / (prior_curves.std() + 1e-3)
        share = self.context.prior_share
        if self._query.has_clip_prior:
            share *= CLIP_PRIOR_DISCOUNT
        return text_curves + share * (gain * prior_curves - text_curves)

    def _text_features(self, texts: np.ndarray, seconds_inside: np.ndarray, best_frames: np.ndarray) -> Features:
        pooled = self._pooled(texts, seconds_inside, best_frames)
        # The mean of unit vectors is shorter the more they differ.
        mean_length = np.linalg.norm(seconds_inside @ self.vectors, axis=-1) / seconds_inside.sum(axis=-1).clip(1e-9)
        return {
            "bias": 1.0,
            "frames": (pooled * self._query.vectors[texts]).sum(axis=-1),
            "negative prompts": _mean_of_nearest(self.context.negative_cosines(pooled)),
            "weakest word": self._word_support(texts, pooled).min(axis=-1, initial=0),
            "variety": 1 - mean_length,
            "reported": self._query.reports_speech[texts],
            **{name: values[texts] for name, values in self.context.top_frame_features.items()},
        }

    def _pooled(self, texts: np.ndarray, seconds_inside: np.ndarray, best_frames: np.ndarray) -> np.ndarray:
        """(..., texts, width): each part as one vector, to which the frames that fit its text add most."""
        best_cosines = self._text_curves[texts, best_frames]
        below_best = (self._text_curves[texts] - best_cosines[..., None]).clip(max=0)
        return unit((seconds_inside * np.exp(below_best / POOLING_TEMPERATURE)) @ self.vectors)

    def _word_support(self, texts: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """(..., texts, ablations): how much more than expected each word raises its text's cosine. 0 for another's."""
        word_vectors = self._query.word_vectors
        support = pooled @ word_vectors.T - EXPECTED_GAIN * np.linalg.norm(word_vectors, axis=1)
        return np.where(self._query.holds_word[texts], support, 0)

    def _example_features(self, texts: np.ndarray, best_frames: np.ndarray) -> Features:
        """Words count only as far as they fit a frame better or worse than they fit the examples."""
        query = self._query
        assert query.examples
        of_examples = (query.vectors[texts] - NEUTRAL_SHARE * query.neutral) @ query.examples.right.mean(axis=0)
        words = self._text_curves[texts, best_frames] - of_examples
        return {"bias": 1.0, "likeness": self._likeness[best_frames], "words": words if query.text else 0.0}

    def _seconds_inside(self, parts_s: np.ndarray) -> np.ndarray:
        """(..., texts, frames): how much of each frame's time lies in each part."""
        edges_s = self.frames.edges_s
        shared_s = np.minimum(parts_s[..., 1:], edges_s[1:]) - np.maximum(parts_s[..., :1], edges_s[:-1])
        return shared_s.clip(0).astype(np.float32)

    def _best_frames(self, texts: np.ndarray, seconds_inside: np.ndarray) -> np.ndarray:
        # A frame belongs to a part if half of its time lies there, or if no other frame has more time there.
        half_s = np.diff(self.frames.edges_s).astype(np.float32) / 2
        enough_s = np.minimum(half_s, seconds_inside.max(axis=-1, keepdims=True))
        curves = self._likeness if self._query.has_example else self._text_curves[texts]
        return np.where(seconds_inside >= enough_s, curves, -np.inf).argmax(axis=-1)

    @functools.cached_property
    def _likeness(self) -> np.ndarray:
        assert self._query.examples
        return self._with_blanks_lowest(self._query.examples.likeness(self.vectors))

    @functools.cached_property
    def _wrongness(self) -> np.ndarray:
        examples = self._query.examples
        return examples.wrongness(self.vectors) if examples else np.zeros(len(self.vectors))

    def _cosines(self, vectors: np.ndarray) -> np.ndarray:
        """(vectors, frames), less a share of each frame's cosine to the neutral text."""
        return (vectors - NEUTRAL_SHARE * self._query.neutral) @ self.vectors.T

    def _with_blanks_lowest(self, curves: np.ndarray) -> np.ndarray:
        return np.where(self.frames.blank, curves.min(axis=-1, keepdims=True) - BLANK_PENALTY, curves)


def _mean_of_nearest(negative_cosines: np.ndarray) -> np.ndarray:
    return np.sort(negative_cosines)[..., -NEAREST_NEGATIVES:].mean(axis=-1)
