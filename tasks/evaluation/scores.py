"""A task's values for a set of queries: their means, breakdowns and intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...model.retrieval.metrics import Ranking, Values, precision_values, task_values
from ..datasets.records import Query
from .highlights import highlight_values

RESAMPLES = 1000
RESAMPLES_AT_ONCE = 100
FEWEST_VIDEOS = 10
"""Resampling fewer gives intervals that are far too narrow."""
NO_INTERVALS = f"Intervals are left out, since they need at least {FEWEST_VIDEOS} videos."
MOMENT_LENGTHS = {"short": (0, 10), "middle": (10, 30), "long": (30, np.inf)}


@dataclass(frozen=True)
class Scores:
    queries: Sequence[Query]
    values: Values
    answered: np.ndarray

    @staticmethod
    def of(task: str, ranking: Ranking, queries: Sequence[Query]) -> "Scores":
        return Scores(queries, task_values(task, ranking, [query.spans for query in queries]), ranking.present[:, 0])

    @staticmethod
    def of_highlights(predicted: Sequence[Sequence[float]], queries: Sequence[Query]) -> "Scores":
        return Scores(queries, highlight_values(predicted, queries), np.array([len(own) > 0 for own in predicted]))

    def means(self) -> dict[str, float]:
        return {name: percent(values.mean()) for name, values in self.values.items()}

    def unrounded_means(self) -> dict[str, float]:
        """In percent, for figures that are averaged further."""
        return {name: 100 * float(values.mean()) for name, values in self.values.items()}

    @staticmethod
    def joined(parts: Sequence["Scores"]) -> "Scores":
        queries = [query for part in parts for query in part.queries]
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        return Scores(queries, values, np.concatenate([part.answered for part in parts]))

    def take(self, chosen: Sequence[int] | np.ndarray) -> "Scores":
        values = {name: values[chosen] for name, values in self.values.items()}
        return Scores([self.queries[i] for i in chosen], values, self.answered[chosen])

    def subsets(self, verbs: Sequence[int]) -> dict[str, "Scores"]:
        """The answered queries unless all are, each type, each verb count, and the paper's multi-verb queries."""
        types, counts = np.array([query.type or "" for query in self.queries]), np.clip(verbs, 1, 4)
        masks = {} if self.answered.all() else {"answered": self.answered}
        masks |= {f"type={name}": types == name for name in sorted(set(types.tolist())) if name}
        masks |= {f"verbs={count}{'+' * (count == 4)}": counts == count for count in range(1, 5)}
        masks["multi-verb"] = counts >= 3
        return {name: self.take(np.flatnonzero(mask)) for name, mask in masks.items() if mask.any()}

    def minus(self, other: "Scores") -> "Scores":
        """The paired differences. Both have the same queries."""
        values = {name: values - other.values[name] for name, values in self.values.items()}
        return Scores(self.queries, values, self.answered & other.answered)


def bootstrap(seeds: Sequence[Scores]) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals of the mean over `seeds`, if there are enough videos.

    Seeds are resampled, and so are whole videos, since one video's queries are not independent.
    """
    videos = np.unique([query.video or f"query {query.id}" for query in seeds[0].queries], return_inverse=True)[1]
    if len(sizes := np.bincount(videos)) < FEWEST_VIDEOS:
        return {}
    random = np.random.default_rng(0)
    sums = np.array([[np.bincount(videos, values) for values in seed.values.values()] for seed in seeds])
    drawn_means = []  # Each is (seeds, metrics, resamples). All resamples at once would take gigabytes for TVR.
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        video_counts = _resample(random, len(sizes), RESAMPLES_AT_ONCE).T.astype(float)
        drawn_means.append(sums @ video_counts / (sizes @ video_counts))
    seed_counts = _resample(random, len(seeds), RESAMPLES).T
    means = (seed_counts[:, None] * np.concatenate(drawn_means, axis=2)).mean(0)
    bounds = np.quantile(means, [0.025, 0.975], axis=1).T
    return {name: (percent(low), percent(high)) for name, (low, high) in zip(seeds[0].values, bounds, strict=True)}


def _resample(random: np.random.Generator, size: int, resamples: int) -> np.ndarray:
    """(resamples, size): how often each member is drawn."""
    return random.multinomial(size, np.full(size, 1 / size), resamples)


def over_seeds(figures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """From each seed's unrounded percentages, their mean and, as `NAME sd`, their sample standard deviation."""
    summary = {}
    for name in figures[0]:
        shares = np.array([seed[name] for seed in figures if name in seed]) / 100
        summary[name] = percent(shares.mean())
        if len(shares) > 1:
            summary[f"{name} sd"] = percent(shares.std(ddof=1))
    return summary


def precision_by_length(ranking: Ranking, queries: Sequence[Query]) -> dict[str, float]:
    """QVHighlights' mAP with only the true moments of each length."""
    found = {}
    for name, (low, high) in MOMENT_LENGTHS.items():
        truth = [[span for span in query.spans if low < span[1] - span[0] <= high] for query in queries]
        if len(chosen := np.flatnonzero([bool(spans) for spans in truth])):
            values = precision_values(ranking.take(chosen).in_right_video(), [truth[index] for index in chosen])
            found[f"mAP-{name}"] = percent(values["mAP"].mean())
    return found


def percent(share: float) -> float:
    return round(100 * float(share), 2) or 0.0  # Never -0.
