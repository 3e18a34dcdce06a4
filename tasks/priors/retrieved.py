"""The source `retrieved`: for each event, the real moments whose captions are nearest to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...base.errors import UserError
from ...model.encoders.sentences import SentenceEncoder
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset, Item, Video
from ..engine.demand import Demand
from ..engine.settings import Settings
from .moments import Bank, TakenMoment, with_true_moments, with_videos, without_scene

CAPTION_TEMPERATURE = 0.1
"""Softmax temperature for weighting samples by their caption's cosine to the event."""


def bank_items(data: Dataset, settings: Settings) -> list[Item]:
    """The annotated moments to retrieve from. Raises `UserError` if some split could take none of them."""
    if settings.prior.bank:
        items, origin = with_true_moments(getattr(data, "bank", ())), f"prior.bank ({settings.prior.bank})"
    else:
        items, origin = with_true_moments(item for item in data.items if item.split == "train"), "dataset.train"
    if not items:
        raise UserError(
            f"prior.source `retrieved` has an empty bank: {origin} gives no true moment in a video that is there; "
            "name a file of annotations as prior.bank"
        )
    videos = {item.video for item in items}
    for split, searched in searched_videos(data, settings).items():
        if videos <= searched:
            raise UserError(
                f"prior.source `retrieved` has an empty bank: all videos of {origin} are searched for the {split} "
                "queries, so any of them may hold the answer; give other videos, or set evaluation.corpus=false"
            )
    if len(videos) == 1 and any(item.video in videos for item in data.items):
        raise UserError(f"prior.source `retrieved` has an empty bank: {origin} has one video, which is a query's own")
    return items


def searched_videos(data: Dataset, settings: Settings) -> dict[str, set[Video]]:
    """For each held-out split, the videos in which a search of the corpus may find an answer.

    Such a search does not know the query's video, so its prior must leave all of them out. Leaving out only the true
    one would tell the search which it is.
    """
    if not settings.evaluation.corpus:
        return {}
    searched: dict[str, set[Video]] = {}
    for item in data.items:
        if item.split != "train" and item.split not in searched:
            searched[item.split] = set(data.corpus.get(item.split, ()))
        if item.split != "train" and item.video:
            searched[item.split].add(item.video)
    return searched


class Search(NamedTuple):
    """Where one query's samples may come from. Videos are known by the keys of their features."""

    bank: Bank
    searched: frozenset[str]
    """The bank's videos that are in the query's corpus."""
    own: str | None
    """The query's video, if it is another of the bank's."""


def searches(data: Dataset, settings: Settings, bank: Bank, features: Demand) -> Iterator[tuple[Item, Search, list]]:
    """Each query with its search, and with what that adds to its key."""
    searched = {
        split: bank.features_keys.intersection(features.keys.get(video) for video in videos)
        for split, videos in searched_videos(data, settings).items()
    }
    digests = {split: digest(sorted(keys)) for split, keys in searched.items() if keys}
    for item in data.items:
        in_corpus = searched.get(item.split, frozenset())
        own = features.keys.get(item.video)
        if own not in bank.features_keys or own in in_corpus:
            own = None
        yield item, Search(bank, in_corpus, own), [bank.key, digests.get(item.split), own]


class LoadedBank:
    """A bank's captions and moments as vectors."""

    def __init__(self, bank: Bank, workspace: Workspace, encoder: SentenceEncoder) -> None:
        self.moments = bank.moments
        differences, self._durations_s = {}, {}
        for moment, video in with_videos(workspace, bank.moments):
            differences[moment] = without_scene(moment, video).astype(np.float16)
            self._durations_s[moment.features_key] = float(video.edges_s[-1])
        self.differences = np.stack([differences[moment] for moment in bank.moments])
        self.captions = encoder.embed([moment.caption for moment in bank.moments]).astype(np.float32)
        self._video_numbers = {key: number for number, key in enumerate(self._durations_s)}
        self._videos = np.array([self._video_numbers[moment.features_key] for moment in bank.moments])

    def nearest(self, events: np.ndarray, search: Search, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of the events' sentence vectors: the numbers of up to `count` moments, and their weights."""
        left_out = [self._video_numbers[key] for key in (*search.searched, search.own) if key]
        allowed = np.flatnonzero(~np.isin(self._videos, left_out))
        cosines = (events @ self.captions.T)[:, allowed]
        best = np.argsort(-cosines, axis=1, kind="stable")[:, :count]
        cosines = np.take_along_axis(cosines, best, 1)
        return allowed[best], np.exp((cosines - cosines[:, :1]) / CAPTION_TEMPERATURE)

    def describe(self, numbers: np.ndarray, weights: np.ndarray) -> Sequence[TakenMoment]:
        taken = []
        for (event, sample), number in np.ndenumerate(numbers):
            moment = self.moments[number]
            duration_s = self._durations_s[moment.features_key]
            weight = float(weights[event, sample])
            taken.append(TakenMoment(moment.caption, moment.video_id, *moment.spans_s[0], duration_s, event, weight))
        return taken
