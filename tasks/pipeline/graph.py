"""The stages, in an order in which each comes after those that it needs."""

from collections.abc import Iterable

import pyarrow as pa

from ...base.errors import UserError
from ..engine.stage import Stage
from ..evaluation.evaluate import Evaluate
from ..language.decompose import Decompose
from ..language.fuse import Fuse
from ..language.score_subtitles import ScoreSubtitles
from ..priors.embed_priors import EmbedPriors
from ..priors.pool_priors import PoolPriors
from ..priors.render import Render
from ..text.embed_text import EmbedText
from ..tracks.dataset_subtitles import DatasetSubtitles
from ..training.train import Train
from ..video.embed_videos import EmbedVideos

_ORDER = (
    DatasetSubtitles,
    Decompose,
    ScoreSubtitles,
    Fuse,
    Render,
    EmbedPriors,
    EmbedText,
    EmbedVideos,
    PoolPriors,
    Train,
    Evaluate,
)
STAGES: dict[str, type[Stage]] = {stage.name: stage for stage in _ORDER}


def with_ancestors(names: Iterable[str]) -> list[str]:
    wanted = set(names)
    if unknown := wanted - STAGES.keys():
        raise UserError(f"no stage is named {min(unknown)}; the stages are {', '.join(STAGES)}")
    for name, stage in reversed(STAGES.items()):
        wanted.update(stage.needs if name in wanted else ())
    return [name for name in STAGES if name in wanted]


def choose(until: str | None = None, only: str | None = None) -> list[str]:
    if until and only:
        raise UserError("give --until or --only, not both")
    return with_ancestors([only])[-1:] if only else with_ancestors([until] if until else STAGES)


def schemas() -> dict[str, pa.Schema]:
    return {name: stage.schema() for name, stage in STAGES.items()}
