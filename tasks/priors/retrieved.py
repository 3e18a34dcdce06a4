"""The source `retrieved`: for each event, the real moments whose captions are nearest to it.

The bank is chosen in two steps. `_annotated_queries` takes the queries of the training split or of `prior.bank` that
have a true moment, and `stored_bank` turns each whose video could be embedded into a `Moment`. A query may then take
from all of the bank but the videos that its `Allowed` leaves out.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...base.errors import UserError
from ...model.encoders.sentences import SentenceEncoder
from ...model.retrieval.timing import Timing
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ..engine import residents
from ..engine.dataset import Dataset, Item, Video
from ..engine.demand import BLOCKED, PENDING, Upstream
from ..engine.encoders import sentence_encoder
from .moments import Bank, RetrievedMoment, stored_bank, with_true_moments, with_videos, without_scene
from .pooling import Choice, Job, Pooled, Sampler, pool

CAPTION_TEMPERATURE = 0.2
"""A sample's weight is exp((cosine - 1) / CAPTION_TEMPERATURE), by its caption's cosine to the event."""
LISTED = 3
"""A row names this many of each event's moments."""
JOBS_PER_BATCH = 64
EMPTY = "prior.source `retrieved` has an empty bank"


class Allowed(NamedTuple):
    """Where one query's samples may come from. Videos are known by the keys of their features."""

    bank: Bank
    corpus: frozenset[str]
    """The bank's videos that the query is searched in, and that are therefore left out."""
    own_video: str | None
    """The query's video, if it is another of the bank's. It is left out too."""

    @property
    def is_empty(self) -> bool:
        return len(self.corpus) + bool(self.own_video) == len(self.bank.features_keys)


class RetrievedSampler(Sampler[Allowed]):
    def choose(self, data: Dataset, upstream: Upstream) -> Iterator[Choice[Allowed]]:
        features, searched = upstream["embed-videos"], self._searched_videos(data)
        bank = stored_bank(self._annotated_queries(data, searched), features)
        if bank is None:
            yield from (Choice(scope, [PENDING]) for scope in data.scopes)
            return
        corpora = {
            split: bank.features_keys.intersection(features.keys.get(video) for video in videos)
            for split, videos in searched.items()
        }
        corpus_keys = {split: digest(sorted(corpus)) for split, corpus in corpora.items() if corpus}
        for scope in data.scopes:
            corpus = corpora.get(scope.item.split, frozenset())
            own_video = features.keys.get(scope.item.video)
            if own_video not in bank.features_keys or own_video in corpus:
                own_video = None
            allowed = Allowed(bank, corpus, own_video)
            content = [bank.key, corpus_keys.get(scope.item.split), own_video]
            yield Choice(scope, [BLOCKED] if allowed.is_empty else [], allowed, content)

    def priors(self, jobs: list[Job[Allowed]]) -> Iterator[Pooled]:
        encoder, bank = sentence_encoder(self.settings, self.workspace), jobs[0].samples.bank
        name = (BankVectors, encoder.model, bank.key)
        vectors = residents.resident(residents.LIGHT, name, lambda: BankVectors(bank, self.workspace, encoder))
        for start in range(0, len(jobs), JOBS_PER_BATCH):
            batch = jobs[start : start + JOBS_PER_BATCH]
            texts = sorted({job.query for job in batch} | {event.text for job in batch for event in job.events})
            cosines = dict(zip(texts, vectors.cosines(encoder.embed(texts)), strict=True))
            for job in batch:
                yield self._prior(job, vectors, cosines)

    def _prior(self, job: Job[Allowed], bank: "BankVectors", cosines: dict[str, np.ndarray]) -> Pooled:
        """`cosines` are those of a text to the caption of each of the bank's moments."""
        allowed, count = job.samples, self.prior.sample_count
        candidates = bank.allowed_moments(allowed)
        nearest_by_event = [_nearest(cosines[event.text], candidates, count) for event in job.events]
        moment_indices = np.stack([nearest.moment_indices for nearest in nearest_by_event])
        weights = np.stack([nearest.weights for nearest in nearest_by_event])
        vectors = pool(job.storyboard, bank.differences[moment_indices], weights)

        listed = [
            bank.describe(int(index), event, float(weights[event, rank]))
            for (event, rank), index in np.ndenumerate(moment_indices[:, :LISTED])
        ]
        timing = None
        if self.prior.timing:  # A caption's span holds all of its events, so this goes by the whole query.
            nearest = _nearest(cosines[job.query], candidates, count)
            timing = np.concatenate(Timing(nearest.weights, *bank.times_s[nearest.moment_indices].T))
        return Pooled("retrieved", vectors, moment_indices.shape[1], listed, timing)

    def _searched_videos(self, data: Dataset) -> dict[str, set[Video]]:
        """For each held-out split, the videos in which a search of the corpus may find an answer.

        Such a search does not know the query's video, so its prior must leave all of them out. Leaving out only the
        true one would tell the search which it is.
        """
        searched: dict[str, set[Video]] = defaultdict(set)
        if self.settings.evaluation.corpus:
            for split, videos in data.corpus.items():
                searched[split].update(videos)
            for item in data.items:
                if item.video:
                    searched[item.split].add(item.video)
        return {split: videos for split, videos in searched.items() if split != "train"}

    def _annotated_queries(self, data: Dataset, searched: dict[str, set[Video]]) -> list[Item]:
        """The queries whose true moments make up the bank. Raises `UserError` if they leave a query nothing."""
        if self.prior.bank:
            origin, items = f"prior.bank ({self.prior.bank})", with_true_moments(data.bank)
        else:
            origin, items = "dataset.train", with_true_moments(item for item in data.items if item.split == "train")
        if not items:
            raise UserError(
                f"{EMPTY}: {origin} gives no true moment in a video that is there; "
                "name a file of annotations as prior.bank"
            )
        videos = {item.video for item in items}
        for split, corpus in searched.items():
            if videos <= corpus:
                raise UserError(
                    f"{EMPTY}: all videos of {origin} are searched for the {split} queries, so any of them may hold "
                    "the answer; name other videos in prior.bank, or set evaluation.corpus=false"
                )
        if len(videos) == 1 and any(item.video in videos for item in data.items):
            raise UserError(f"{EMPTY}: {origin} has only one video, and no query may take from its own")
        return items


class Nearest(NamedTuple):
    moment_indices: np.ndarray
    """Positions in the bank, the nearest first."""
    weights: np.ndarray


def _nearest(cosines: np.ndarray, candidates: np.ndarray, count: int) -> Nearest:
    """Up to `count` of the `candidates`. Among equal captions the earlier comes first."""
    count = min(count, len(candidates))
    lowest = np.partition(cosines[candidates], -count)[-count]
    close = candidates[cosines[candidates] >= lowest]
    indices = close[np.argsort(-cosines[close], kind="stable")[:count]]
    return Nearest(indices, np.exp((cosines[indices] - 1) / CAPTION_TEMPERATURE))


class BankVectors:
    """A bank's captions and moments as arrays, in its order."""

    def __init__(self, bank: Bank, workspace: Workspace, encoder: SentenceEncoder) -> None:
        self._moments = bank.moments
        differences, times_s = {}, {}
        for moment, video in with_videos(workspace, bank.moments):
            differences[moment] = without_scene(moment, video).astype(np.float16)
            times_s[moment] = (*np.clip(moment.spans_s[0], 0, video.end_s), video.end_s)
        self.differences = np.stack([differences[moment] for moment in bank.moments])
        self.times_s = np.array([times_s[moment] for moment in bank.moments])
        """The start and the end of each moment's first span, and its video's duration."""

        captions = {moment.caption: None for moment in bank.moments}
        caption_numbers = {caption: number for number, caption in enumerate(captions)}
        self._captions = encoder.embed(list(captions)).astype(np.float32)
        self._caption_of_moment = np.array([caption_numbers[moment.caption] for moment in bank.moments])
        self._video_numbers = {key: number for number, key in enumerate(bank.features_keys)}
        self._video_of_moment = np.array([self._video_numbers[moment.features_key] for moment in bank.moments])

    def cosines(self, sentences: np.ndarray) -> np.ndarray:
        """(sentences, moments)"""
        return (sentences @ self._captions.T)[:, self._caption_of_moment]

    def allowed_moments(self, allowed: Allowed) -> np.ndarray:
        """The positions of the moments that a query may take."""
        is_allowed = np.ones(len(self._video_numbers), bool)
        is_allowed[[self._video_numbers[key] for key in (*allowed.corpus, allowed.own_video) if key]] = False
        return np.flatnonzero(is_allowed[self._video_of_moment])

    def describe(self, index: int, event: int, weight: float) -> RetrievedMoment:
        moment = self._moments[index]
        start_s, end_s, duration_s = self.times_s[index].tolist()
        return RetrievedMoment(moment.caption, moment.video_id, start_s, end_s, duration_s, event, weight)
