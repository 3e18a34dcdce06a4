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
    """Each metric's value for each query, and whether the query was answered at all."""

    queries: Sequence[Query]
    values: Values
    answered: np.ndarray

    @staticmethod
    def of(task: str, ranking: Ranking, queries: Sequence[Query]) -> "Scores":
        values = task_values(task, ranking, [query.spans for query in queries])
        return Scores(queries, values, answered=ranking.present[:, 0])

    @staticmethod
    def of_highlights(predicted: Sequence[Sequence[float]], queries: Sequence[Query]) -> "Scores":
        answered = np.array([len(curve) > 0 for curve in predicted])
        return Scores(queries, highlight_values(predicted, queries), answered)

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
        masks = {}
        if not self.answered.all():
            masks["answered"] = self.answered
        types = np.array([query.type or "" for query in self.queries])
        for name in sorted(set(types.tolist()) - {""}):
            masks[f"type={name}"] = types == name
        verb_counts = np.array(verbs)
        masks["verbs=1"] = verb_counts <= 1
        masks["verbs=2"] = verb_counts == 2
        masks["verbs=3"] = verb_counts == 3
        masks["verbs=4+"] = verb_counts >= 4
        masks["multi-verb"] = verb_counts >= 3
        return {name: self.take(np.flatnonzero(mask)) for name, mask in masks.items() if mask.any()}

    def minus(self, other: "Scores") -> "Scores":
        """The paired differences. Both have the same queries."""
        values = {name: values - other.values[name] for name, values in self.values.items()}
        return Scores(self.queries, values, self.answered & other.answered)


def bootstrap(seeds: Sequence[Scores]) -> dict[str, tuple[float, float]]:
    """95% bootstrap intervals of the mean over `seeds`, if there are enough videos.

    Seeds are resampled, and so are whole videos, since one video's queries are not independent.
    """
    video_names = [query.video or f"query {query.id}" for query in seeds[0].queries]
    _, video_of_query = np.unique(video_names, return_inverse=True)
    queries_per_video = np.bincount(video_of_query)
    video_count = len(queries_per_video)
    if video_count < FEWEST_VIDEOS:
        return {}
    # (seeds, metrics, videos)
    video_sums = np.array([[np.bincount(video_of_query, values) for values in seed.values.values()] for seed in seeds])

    random = np.random.default_rng(0)
    batches = []  # All resamples at once would take gigabytes for TVR.
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        video_draws = _resample(random, video_count, RESAMPLES_AT_ONCE).T.astype(float)  # (videos, resamples)
        batches.append(video_sums @ video_draws / (queries_per_video @ video_draws))
    seed_means = np.concatenate(batches, axis=2)  # (seeds, metrics, resamples)
    seed_draws = _resample(random, len(seeds), RESAMPLES).T  # (seeds, resamples)
    means = (seed_draws[:, None] * seed_means).mean(axis=0)  # (metrics, resamples)

    lows, highs = np.quantile(means, [0.025, 0.975], axis=1)
    return {name: (percent(low), percent(high)) for name, low, high in zip(seeds[0].values, lows, highs, strict=True)}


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
    precisions = {}
    for name, (shortest_s, longest_s) in MOMENT_LENGTHS.items():
        spans_by_query = []
        for query in queries:
            spans_by_query.append([(start, end) for start, end in query.spans if shortest_s < end - start <= longest_s])
        with_spans = np.flatnonzero([bool(spans) for spans in spans_by_query])
        if len(with_spans) == 0:
            continue
        true_spans = [spans_by_query[index] for index in with_spans]
        values = precision_values(ranking.take(with_spans).in_right_video(), true_spans)
        precisions[f"mAP-{name}"] = percent(values["mAP"].mean())
    return precisions


def percent(share: float) -> float:
    return round(100 * float(share), 2) or 0.0  # Never -0.
