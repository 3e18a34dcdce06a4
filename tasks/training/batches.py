"""An epoch's training batches, decided by the seed and the epoch's number alone."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ...model.network.batch import Batch
from ...model.network.expectations import FOLDS
from ...model.retrieval.arrays import QueryArrays, VideoArrays
from ...model.retrieval.batches import by_length, query_batch, video_batch
from ...storage.workspace import Workspace
from ..engine.settings import Recipe
from ..retrieval.stored import load_pairs
from .keys import Example

CROP_CHANCE = 0.2
SPEED_CHANGE = 0.4
SHORTEST_CLIPS = 0.25
SAMPLE_CLIPS = 200_000


def load_examples(workspace: Workspace, examples: Sequence[Example]) -> list[tuple[VideoArrays, QueryArrays]]:
    videos = [example.video for example in examples]
    queries = [example.query for example in examples]
    return list(zip(*load_pairs(workspace, videos, queries), strict=True))


class Batches:
    def __init__(
        self, workspace: Workspace, examples: Sequence[Example], recipe: Recipe, events_as_steps: bool
    ) -> None:
        self.recipe = recipe
        self.events_as_steps = events_as_steps
        self.videos, self.queries = zip(*load_examples(workspace, examples), strict=True)
        self.lengths = np.array([len(video.clips) for video in self.videos])
        self.numbers = np.unique([example.video.features for example in examples], return_inverse=True)[1]
        self.truth, self.clamped = [], 0
        for example, video in zip(examples, self.videos, strict=True):
            last_end_s = max(end_s for _, end_s in example.spans_s)
            if last_end_s > video.clock.duration_s + 0.01:  # Annotations are rounded.
                self.clamped += 1
            start, end = video.clock.to_clips(example.spans_s).T
            start = np.minimum(start, len(video.clips) - SHORTEST_CLIPS)
            self.truth.append(np.stack([start, np.maximum(end, start + SHORTEST_CLIPS)], 1))
        self.per_epoch = len(by_length(self.lengths, recipe.batch_size))

    def epoch(self, number: int, device: torch.device, processes: int = 1) -> Iterator[Batch]:
        """Every process gets the same batches, with a row for each of them at least."""
        random = np.random.default_rng([self.recipe.seed, number])
        order = np.argsort(self.lengths * random.uniform(0.7, 1.3, len(self.lengths)))
        groups = by_length(self.lengths, self.recipe.batch_size, order)
        for index in random.permutation(len(groups)):
            group = np.resize(groups[index], max(len(groups[index]), processes))
            yield self.collate(group, device, np.random.default_rng([self.recipe.seed, number, index]))

    def sample(self, device: torch.device) -> list[Batch]:
        """Plain batches of all lengths, each from one fold of the videos, and few enough to hold in memory."""
        order = np.lexsort((np.random.default_rng(0).random(len(self.lengths)), self.lengths))
        order = order[:: math.ceil(self.lengths.sum() / SAMPLE_CLIPS)]
        folds = (order[self.numbers[order] % FOLDS == fold] for fold in range(FOLDS))
        return [self.collate(group, device) for fold in folds for group in by_length(self.lengths, 32, fold)]

    def collate(self, group: np.ndarray, device: torch.device, random: np.random.Generator | None = None) -> Batch:
        views = [self._view(index, random if self.recipe.augment else None) for index in group]
        most = max(len(truth) for _, truth in views)
        truth = np.array([truth[np.arange(most) % len(truth)] for _, truth in views], np.float32)
        queries = query_batch([self.queries[index] for index in group], self.events_as_steps)
        videos = video_batch([self.videos[index] for index in group], queries, [pick for pick, _ in views])
        return (
            videos.to(device),
            queries.to(device),
            torch.from_numpy(truth).to(device),
            torch.from_numpy(self.numbers[group]).to(device),
        )

    def _view(self, index: int, random: np.random.Generator | None) -> tuple[np.ndarray | slice, np.ndarray]:
        """The clips to show and the truth among them, after a random crop and change of speed."""
        truth, first, last = self.truth[index], 0, int(self.lengths[index])
        if random is None:
            return slice(None), truth
        crop, before, after, speed = random.random(4).tolist()
        if crop < CROP_CHANCE:
            first = int(before * (int(truth.min()) + 1))
            last -= int(after * (last - min(last, math.ceil(truth.max())) + 1))
        count = max(1, round((last - first) * math.exp((2 * speed - 1) * SPEED_CHANGE)))
        stretch = count / (last - first)
        return first + ((np.arange(count) + 0.5) / stretch).astype(int), (truth - first) * stretch
