"""One config, built for several seeds."""

from collections.abc import Sequence
from typing import Any

from ..engine.config import override
from ..engine.settings import Settings
from ..evaluation.scores import over_seeds
from .summary import Summary


def seeded(settings: Settings, count: int) -> list[Settings]:
    """For `count` seeds, from the config's own. With `regression` stated, no model of format 1 stands in for one."""
    settings = override(settings, {"model.regression": settings.model.network.regression})
    return [override(settings, {"train.seed": settings.train.seed + number}) for number in range(count)]


def mean_headline(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """Like one build's headline, with each figure's mean and its `sd`."""
    means = []
    for rows in zip(*(summary.headline("unrounded") for summary in summaries), strict=True):
        figures = [{name: value for name, value in row.items() if isinstance(value, float)} for row in rows]
        means.append(rows[0] | {"seeds": len(rows)} | over_seeds(figures))
    return means
