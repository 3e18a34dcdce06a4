"""The controls: `oracle` shows a query its true moment, and `shuffled` shows it a moment of another video."""

from collections.abc import Iterator

import numpy as np

from ...base.errors import UserError
from ...storage.keys import digest
from ..engine.dataset import Dataset, Item
from ..engine.demand import BLOCKED, PENDING, Upstream
from .moments import Bank, Moment, frames_of, moment_of, scene_of, stored_bank, with_true_moments, with_videos
from .pooling import Choice, Job, Pooled, Sampler, pool_clips, unit

Blend = list[tuple[Moment, float]]
"""The moments whose frames make up one sample, each with its share."""


class ControlSampler(Sampler[list[Blend]]):
    @property
    def wrong_share(self) -> float:
        """How much of each sample comes from another video."""
        return self.prior.blur if self.prior.is_oracle else 1.0

    def choose(self, data: Dataset, upstream: Upstream) -> Iterator[Choice[list[Blend]]]:
        features = upstream["embed-videos"]
        bank = stored_bank(self._annotated_queries(data), features)
        items = set(with_true_moments(data.items) if self.prior.is_oracle else data.items)
        for scope in data.scopes:
            if scope.item not in items:
                continue
            own_video = features.keys.get(scope.item.video)
            if bank is None:
                yield Choice(scope, [PENDING])
            elif self.wrong_share and bank.features_keys <= {own_video}:
                yield Choice(scope, [BLOCKED])
            else:
                true_part = [(moment_of(scope.item, features), 1 - self.wrong_share)] if self.wrong_share < 1 else []
                blends = [
                    true_part + self._wrong_part(bank, scope.item, own_video, sample)
                    for sample in range(self.prior.sample_count)
                ]
                content = [[(part.features_key, part.spans_s, share) for part, share in blend] for blend in blends]
                yield Choice(scope, [moment.features_key for moment, _ in true_part], blends, content)

    def priors(self, jobs: list[Job[list[Blend]]]) -> Iterator[Pooled]:
        """A single sample is used as it is, like a single render."""
        is_pooled = self.prior.sample_count > 1
        frames: dict[Moment, np.ndarray] = {}
        moments = (moment for job in jobs for blend in job.samples for moment, _ in blend)
        for moment, video in with_videos(self.workspace, moments):
            frames[moment] = frames_of(moment, video, self.prior.vectors)
            if is_pooled:
                frames[moment] -= scene_of(video)
        for job in jobs:
            clips = [np.sum([share * frames[moment] for moment, share in blend], axis=0) for blend in job.samples]
            vectors = pool_clips(job, clips) if is_pooled else unit(clips[0])
            yield Pooled(self.prior.source, vectors, len(clips))

    def _annotated_queries(self, data: Dataset) -> list[Item]:
        """The queries whose true moments wrong samples are drawn from: those of the training split, or else all."""
        annotated = with_true_moments(data.items)
        lacking = {item.split for item in data.items} - {item.split for item in annotated}
        if self.prior.is_oracle and lacking:
            raise UserError(
                f"prior.source `oracle` is made of true moments, and dataset.{min(lacking)} has none; leave it out"
            )
        if not self.wrong_share:
            return []
        training = [item for item in annotated if item.split == "train"]
        for items in (training, annotated):
            if len({item.video for item in items}) > 1:
                return items
        raise UserError(f"prior.source `{self.prior.source}` needs true moments in at least two videos")

    def _wrong_part(self, bank: Bank, item: Item, own_video: str | None, sample: int) -> Blend:
        """A random moment of any other video. Each sample is drawn by itself, so more samples keep the first ones."""
        if not self.wrong_share:
            return []
        token = digest(item.subject, self.prior.seed, sample)
        while True:
            moment = bank.moments[int(token, 16) % len(bank.moments)]
            if moment.features_key != own_video:
                return [(moment, self.wrong_share)]
            token = digest(token)
