"""What one stretch of footage shows, says and spells out of a Question.

A question's texts are numbered: 0 is the whole query, and its events follow. Odds are log-odds.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...base.quotes import quoted
from .calibration import Calibration, Features, log_chance
from .cues import reports_speech, stated_place
from .index import Footage, Lines, Samples
from .question import Question

NEUTRAL_SHARE = 0.6
"""Some frames are close to every text. So much of a frame's cosine to texts that say nothing is discounted."""
LIKE_GAIN = 0.3
"""Cosines between pictures spread about three times as far as those between a picture and a text."""
RIVALS = 5
POOLING, CONTEST = 0.03, 0.01
"""In cosines: how far a frame falls behind before it counts e times less in a span, and in a contest for the lead."""
LONGEST_RUN, RUN_S, PAUSE_S = 4, 12, 1.5
"""A thought may run over so many spoken lines and seconds, if no longer a pause parts them."""
ABSENT, UNQUOTED = -50.0, -8.0
"""The odds of what is not there, and the most for anything but the very words that a text has in quotes."""


@dataclass(frozen=True, eq=False)
class Inquiry:
    """What is the same for all stretches of one search."""

    question: Question
    calibration: Calibration
    searched_s: float
    sees: bool
    """Whether the picture counts, and can be compared with texts."""
    prior_share: float
    likeliest: Sequence[Samples] = ()
    """The pictures of the first pass's best stretches."""

    @functools.cached_property
    def texts(self) -> list[str]:
        return [self.question.text, *self.question.events]

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """Of the texts, and last of those that say nothing."""
        return self.question.arrays.texts.astype(np.float32)

    @functools.cached_property
    def is_quoted(self) -> np.ndarray:
        return np.array([bool(quoted(text)) for text in self.texts])

    @functools.cached_property
    def reports_speech(self) -> np.ndarray:
        return np.array([reports_speech(text) for text in self.texts])

    @functools.cached_property
    def places(self) -> np.ndarray:
        return np.array([stated_place(text) for text in self.texts])

    @functools.cached_property
    def lead(self) -> Features:
        """The best that the library has to show for each text. It tells whether the thing is there at all."""
        texts, frames = np.arange(len(self.vectors) - 1), [own.vectors[~own.blank] for own in self.likeliest]
        clips = np.concatenate(frames, dtype=np.float32) if self.sees and frames else self.vectors[:0]
        seen = (self.vectors[:-1] - NEUTRAL_SHARE * self.vectors[-1]) @ clips.T
        own, rivals = self.cosines(texts, np.exp((seen - seen.max(1, initial=-2)[:, None]) / CONTEST) @ clips)
        outdone = np.log1p(np.exp((rivals - own[:, None]) / CONTEST, dtype=float).sum(1))
        return {"lead": own, "lead's rivals": _strongest(rivals), "lead outdone": outdone}

    def cosines(self, texts: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each sum of frames to its text, and to the other descriptions."""
        if not self.sees:
            return np.zeros(pooled.shape[:-1]), np.zeros((*pooled.shape[:-1], 1))
        own, rivals = self.vectors, self.calibration.rivals
        vectors = pooled / np.linalg.norm(pooled, axis=-1, keepdims=True).clip(1e-9)
        return (vectors * own[texts]).sum(-1), vectors @ (own[-1:] if rivals is None else rivals).T

    def odds(self, kind: str, features: Features, texts: np.ndarray) -> np.ndarray:
        """Words in quotes are found only by those words."""
        odds = self.calibration.weigh(kind, features)
        return np.where(self.is_quoted[texts] & (features.get("words", 0) < 1e-6), log_chance(odds) + UNQUOTED, odds)


class Passages:
    """Runs of lines, and how well each puts each text. Arrays are (texts, passages)."""

    def __init__(self, inquiry: Inquiry, kind: str, lines: Lines, exact: np.ndarray) -> None:
        """`exact` is (texts, lines): how much of a text's wording each line has, times how telling that is."""
        order, self.lines = np.argsort(lines.times_s[:, 0], kind="stable"), lines
        starts_s, ends_s = lines.times_s[order].T
        pauses = np.r_[0, starts_s[1:] - ends_s[:-1] > PAUSE_S].cumsum()
        count = np.arange(LONGEST_RUN if kind == "speech" else 1)
        first, more = (np.arange(len(order))[:, None] + count < len(order)).nonzero()
        is_run = (more == 0) | (
            (pauses[first] == pauses[first + more]) & (ends_s[first + more] - starts_s[first] < RUN_S)
        )
        first, last = first[is_run], (first + more)[is_run]
        self.members = order[np.minimum(first[:, None] + np.arange(LONGEST_RUN), last[:, None])]
        self.times_s = np.c_[starts_s[first], lines.times_s[self.members, 1].max(1)]
        sums = np.pad(lines.sentences[order].cumsum(0, np.float32), ((1, 0), (0, 0)))
        worded = np.pad(exact[:, order].cumsum(1), ((0, 0), (1, 0)))
        meanings = sums[last + 1] - sums[first]
        cosines = inquiry.question.arrays.sentences.astype(np.float32) @ meanings.T
        self.features: Features = {
            "bias": 1.0,
            "meaning": cosines / np.linalg.norm(meanings, axis=1).clip(1e-6),
            "words": (worded[:, last + 1] - worded[:, first]) / (last + 1 - first),
            "brevity": np.log(np.diff(self.times_s)[:, 0].clip(0.5, 6) / 6),
            "reported": inquiry.reports_speech[:, None],
        }
        self.odds = inquiry.odds(kind, self.features, np.arange(len(exact))[:, None])

    def best(self, text: int, count: int) -> np.ndarray:
        return np.argsort(-self.odds[text], kind="stable")[:count]

    def at(self, texts: np.ndarray, parts_s: np.ndarray, exactly: bool) -> tuple[np.ndarray, np.ndarray]:
        """The best passage for each part, of those with the same times or else within it, and its odds."""
        start_s, end_s, (first_s, last_s) = parts_s[..., :1], parts_s[..., 1:], self.times_s.T
        if exactly:
            fits = np.abs(first_s - start_s) + np.abs(last_s - end_s) < 0.01
        else:
            fits = np.minimum(last_s, end_s) - np.maximum(first_s, start_s) > 0.5 * np.minimum(
                last_s - first_s, end_s - start_s
            )
        odds = np.where(fits, self.odds[texts], ABSENT)
        return odds.argmax(-1), odds.max(-1)


class Evidence:
    """`parts_s` are (..., 2) times, and `texts` says which text each is meant to hold."""

    def __init__(self, inquiry: Inquiry, footage: Footage, exact: Mapping[str, np.ndarray], duration_s: float) -> None:
        """`duration_s` is that of the whole video."""
        self.inquiry, self.picture, self.duration_s = inquiry, footage.picture, duration_s
        self.clips = self.picture.vectors.astype(np.float32)
        self.passages = {kind: Passages(inquiry, kind, getattr(footage, kind), exact[kind]) for kind in exact}
        cosines = inquiry.vectors @ self.clips.T if inquiry.sees else np.zeros((len(inquiry.vectors), len(self.clips)))
        self.neutral = cosines[-1]
        self.seen = self._unless_blank(cosines[:-1] - NEUTRAL_SHARE * self.neutral)

    def curves(self, texts: Sequence[int]) -> np.ndarray:
        """(texts, samples): how well each sample fits each text and its share of the prior."""
        inquiry, prior, curves = self.inquiry, self.inquiry.question.arrays.prior, self.seen[texts]
        if prior is None or not inquiry.sees:
            return curves
        cosines = prior.astype(np.float32) @ self.clips.T - NEUTRAL_SHARE * self.neutral
        shares = np.array_split(cosines, len(texts)) if len(prior) >= len(texts) else [cosines] * len(texts)
        of_prior = self._unless_blank(np.stack([share.max(0) for share in shares]))
        # A prior may be texts or pictures, so it is brought to the spread of the query's own cosines.
        gain = (curves.std() + 1e-3) / (of_prior.std() + 1e-3) if inquiry.question.text else LIKE_GAIN
        return curves + inquiry.prior_share * (gain * of_prior - curves)

    def pictures(self, texts: np.ndarray, parts_s: np.ndarray) -> tuple[dict[str, Features], np.ndarray, np.ndarray]:
        """The features of each part as `picture` and as `like`, its odds, and the time of its best sample."""
        inquiry, edges_s, question = self.inquiry, self.picture.edges_s, self.inquiry.question
        inside_s, best = self._samples(texts, parts_s)
        # Each part as one vector, to which the frames that fit its text add most.
        behind = (self.seen[texts] - self.seen[texts, best][..., None]).clip(max=0)
        own, rivals = inquiry.cosines(texts, (inside_s * np.exp(behind / POOLING)) @ self.clips)
        features = {
            "picture": {
                "bias": 1.0,
                "frames": own,
                "rivals": _strongest(rivals),
                **{name: values[texts] for name, values in inquiry.lead.items()},
                "variety": 1 - np.linalg.norm(inside_s @ self.clips, axis=-1) / inside_s.sum(-1).clip(1e-9),
                "reported": inquiry.reports_speech[texts],
            }
        }
        odds = inquiry.odds("picture", features["picture"], texts)
        odds = odds + inquiry.calibration.weights["choice"]["misplaced hit"] * self.misplaced(texts, parts_s)
        if question.is_like:
            features["like"] = {"bias": 1.0, "best frame": self._alike[best]}
            odds = odds + inquiry.prior_share * (inquiry.calibration.weigh("like", features["like"]) - odds)
        middles_s = ((edges_s[best] + edges_s[best + 1]) / 2).clip(parts_s[..., 0], parts_s[..., 1])
        return features, np.where(self.picture.blank[best] | (not inquiry.sees), ABSENT, odds), middles_s

    def misplaced(self, texts: np.ndarray, parts_s: np.ndarray) -> np.ndarray:
        """The share of the video between each part and the start or end at which its text says that it lies."""
        places, shares = self.inquiry.places[texts], parts_s / self.duration_s
        return (places < 0) * shares[..., 0] + (places > 0) * (1 - shares[..., 1])

    def _samples(self, texts: np.ndarray, parts_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's seconds in each part, and each part's best sample."""
        edges_s = self.picture.edges_s
        inside_s = (np.minimum(parts_s[..., 1:], edges_s[1:]) - np.maximum(parts_s[..., :1], edges_s[:-1])).clip(0)
        # A sample belongs to a part that holds half of it, or of which it is the most.
        inside = inside_s >= np.minimum(np.diff(edges_s) / 2, inside_s.max(-1, keepdims=True))
        best = np.where(inside, self._alike if self.inquiry.question.is_like else self.seen[texts], -np.inf).argmax(-1)
        return inside_s.astype(np.float32), best

    @functools.cached_property
    def _alike(self) -> np.ndarray:
        prior = self.inquiry.question.arrays.prior
        assert prior is not None
        return self._unless_blank((prior.astype(np.float32) @ self.clips.T).max(0, keepdims=True))[0]

    def _unless_blank(self, curves: np.ndarray) -> np.ndarray:
        return np.where(self.picture.blank, curves.min(1, keepdims=True) - 0.02, curves)


def _strongest(rivals: np.ndarray) -> np.ndarray:
    return np.sort(rivals)[..., -RIVALS:].mean(-1)
