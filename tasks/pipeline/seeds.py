"""One config, built for several seeds."""

from collections.abc import Sequence
from typing import Any

from ..engine.config import override
from ..engine.settings import Settings
from ..evaluation.scores import over_seeds
from .run import Summary


def seeded(settings: Settings, count: int) -> list[Settings]:
    """For `count` seeds, from the config's own. With `regression` stated, no model of format 1 stands in for one."""
    settings = override(settings, {"model.regression": settings.model.network.regression})
    return [override(settings, {"train.seed": settings.train.seed + number}) for number in range(count)]


def mean_headline(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """Like one build's headline, with each figure's mean and its `sd`."""
    return [
        rows[0]
        | {"seeds": len(rows)}
        | over_seeds([{k: v for k, v in r.items() if isinstance(v, float)} for r in rows])
        for rows in zip(*(summary.headline() for summary in summaries), strict=True)
    ]
