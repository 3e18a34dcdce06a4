"""The controls: `oracle` shows a query its true moment, and `shuffled` shows it the moment of another video."""

from typing import NamedTuple

from ...base.errors import UserError
from ...storage.keys import digest
from ..engine.dataset import Dataset, Item
from ..engine.settings import PriorSettings
from .moments import Bank, Moment, with_true_moments

Blend = list[tuple[Moment, float]]
"""The moments whose frames make up one sample, each with its share."""


class Control(NamedTuple):
    samples: list[Blend]

    @property
    def content(self) -> list:
        """What decides its vectors."""
        return [[(moment.features_key, moment.spans_s, share) for moment, share in blend] for blend in self.samples]


def wrong_share(prior: PriorSettings) -> float:
    """How much of each sample comes from another video."""
    return prior.blur if prior.is_oracle else 1.0


def bank_items(data: Dataset, prior: PriorSettings) -> list[Item]:
    """The moments that wrong samples are drawn from. Raises `UserError` if the control lacks true moments."""
    annotated = with_true_moments(data.items)
    lacking = {item.split for item in data.items} - {item.split for item in annotated}
    if prior.is_oracle and lacking:
        raise UserError(
            f"prior.source `oracle` is made of true moments, and dataset.{min(lacking)} gives none; leave it out"
        )
    if not wrong_share(prior):
        return []
    training = [item for item in annotated if item.split == "train"]
    for items in (training, annotated):
        if len({item.video for item in items}) > 1:
            return items
    raise UserError(f"prior.source `{prior.source}` needs true moments in two videos or more, and there are fewer")


def control_of(item: Item, true: Moment | None, own_video: str | None, bank: Bank, prior: PriorSettings) -> Control:
    """`own_video` is the key of the query's features. Each sample is drawn by itself, so more keep the first ones."""
    share = wrong_share(prior)
    samples = []
    for number in range(prior.sample_count):
        blend: Blend = []
        if true and share < 1:
            blend.append((true, 1 - share))
        if share > 0:
            blend.append((_draw(bank, own_video, [item.subject, prior.seed, number]), share))
        samples.append(blend)
    return Control(samples)


def _draw(bank: Bank, own_video: str | None, seed: list) -> Moment:
    """A moment at random from any other video. The bank must have one."""
    token = digest(seed)
    while True:
        moment = bank.moments[int(token, 16) % len(bank.moments)]
        if moment.features_key != own_video:
            return moment
        token = digest(token)
