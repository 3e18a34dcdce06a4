"""Several generated clips of each query as the samples of its prior.

Such a clip is all moment, and has no rest to show its scene. What the clips of many queries have in common stands in.
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...storage.keys import digest
from ...storage.packed import packed
from ...storage.tables import open_table
from ..engine.dataset import Dataset, Scope
from ..engine.demand import BLOCKED, PENDING, Upstream
from .pooling import Choice, Job, Pooled, Sampler, pool_clips
from .samples import sample_keys

SCENE_QUERIES = 256
"""The scene is the mean frame of this many queries' clips."""


class Clips(NamedTuple):
    """Keys of `embed-priors`."""

    samples: Sequence[str]
    scene: Sequence[str]


class ClipSampler(Sampler[Clips]):
    def choose(self, data: Dataset, upstream: Upstream) -> Iterator[Choice[Clips]]:
        embedded = upstream["embed-priors"]

        def usable(scope: Scope) -> list[str]:
            """A sample that failed is left out, and costs the query no more than that."""
            keys = sample_keys(embedded, scope, self.prior.sample_count)
            return [key for key in keys if embedded.ledger.state(key) != BLOCKED]

        scopes = [scope for scope in data.scopes if usable(scope)]
        scene = [key for scope in _scene_scopes(scopes) for key in usable(scope)]
        scene_needs = [PENDING] if embedded.ledger.state(*scene) else []
        scene_key = digest(scene)
        for scope in data.scopes:
            if samples := usable(scope):
                yield Choice(scope, [*samples, *scene_needs], Clips(samples, scene), [samples, scene_key])
            else:
                yield Choice(scope, [BLOCKED])

    def priors(self, jobs: list[Job[Clips]]) -> Iterator[Pooled]:
        scene = np.concatenate(self._read(jobs[0].samples.scene)).mean(axis=0, dtype=np.float32)
        clips = iter(self._read([key for job in jobs for key in job.samples.samples]))
        for job in jobs:
            differences = [next(clips) - scene for _ in job.samples.samples]
            yield Pooled(self.prior.source, pool_clips(job, differences), len(differences))

    def _read(self, keys: Sequence[str]) -> list[np.ndarray]:
        vectors = packed(open_table(self.workspace, "embed-priors"), {"vectors": np.float16}, keys)["vectors"]
        return [vectors[number] for number in range(len(keys))]


def _scene_scopes(scopes: Sequence[Scope]) -> list[Scope]:
    """A random choice that rarely changes as queries are added.

    It is made among the training queries, so that another split does not change the model. Without any, it leaves out
    clips that were made with a video's subtitles, of which a search of the corpus must know nothing.
    """
    training = [scope for scope in scopes if scope.item.split == "train"]
    candidates = training or [scope for scope in scopes if scope.video is None] or scopes
    # A training query has a second scope only while its split is evaluated, so the first is the one that stays.
    first_scopes = {scope.item: scope for scope in reversed(candidates)}
    return heapq.nsmallest(SCENE_QUERIES, first_scopes.values(), key=lambda scope: digest(scope.item.query.text))
