"""The keys of the rows that the model reads for one video or one query. Tasks pass these, never tensors."""

from typing import NamedTuple

from ..engine.dataset import Item, Scope, Video
from ..engine.demand import PENDING, Upstream


class VideoKeys(NamedTuple):
    features: str
    subtitles: str | None
    text: str | None

    @staticmethod
    def of(video: Video, upstream: Upstream) -> "VideoKeys":
        features = upstream["embed-videos"].keys.get(video, PENDING)
        return VideoKeys(features, upstream["read-subtitles"].keys.get(video), upstream["embed-text"].keys.get(video))


class QueryKeys(NamedTuple):
    text: str
    prior: str | None

    @staticmethod
    def of(item: Item, video: Video | None, upstream: Upstream) -> "QueryKeys":
        """For a search in its own `video`, whose subtitles the prior may know, or else in the corpus."""
        priors = upstream["embed-priors"].keys
        return QueryKeys(upstream["embed-text"].keys[item], priors.get(Scope(item, video)) or priors.get(Scope(item)))


class Example(NamedTuple):
    query: QueryKeys
    video: VideoKeys
    spans_s: list[tuple[float, float]]
