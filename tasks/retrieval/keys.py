"""The keys of the rows that hold one video or one query. Tasks pass these, never tensors."""

from typing import NamedTuple

from ..engine.dataset import Item, Scope, Video
from ..engine.demand import PENDING, Upstream


class VideoKeys(NamedTuple):
    features: str
    subtitles: str | None = None
    text: str | None = None
    """The vectors of `subtitles`."""
    screen: str | None = None
    """The lines of on-screen text, which no network reads."""
    screen_text: str | None = None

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
