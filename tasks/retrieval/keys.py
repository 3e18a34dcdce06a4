"""The keys of the rows that hold one video or one query. Tasks pass these, never tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from ...model.retrieval.matching import LineMatching
from ..engine.dataset import Item, Scope, Video
from ..engine.demand import PENDING, Upstream
from ..priors.pool_priors import prior_keys


class StoredLines(NamedTuple):
    """Where one track of lines is stored, for all videos of an Index."""

    matching: LineMatching
    keys: Sequence[tuple[str, str] | None]
    """For each video, the key of its lines in `table` and that of their vectors in `embed-text`, if it has any."""
    table: str = "read-subtitles"


class VideoKeys(NamedTuple):
    """One video of a data set."""

    features: str
    subtitles: str | None = None
    text: str | None = None
    """The vectors of `subtitles`."""

    @staticmethod
    def of(video: Video, upstream: Upstream) -> "VideoKeys":
        return VideoKeys(
            features=upstream["embed-videos"].keys.get(video, PENDING),
            subtitles=upstream["read-subtitles"].keys.get(video),
            text=upstream["embed-text"].keys.get(video),
        )


class QueryKeys(NamedTuple):
    text: str
    prior: str | None

    @staticmethod
    def of(item: Item, video: Video | None, upstream: Upstream) -> "QueryKeys":
        """For a search in its own `video`, whose subtitles the prior may know, or else in the corpus."""
        priors = prior_keys(upstream)
        prior = priors.get(Scope(item, video)) or priors.get(Scope(item))
        return QueryKeys(upstream["embed-text"].keys[item], prior)
