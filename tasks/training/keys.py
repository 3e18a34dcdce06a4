"""The keys of the rows that the model reads for one video or one query. Tasks pass these, never tensors."""

from typing import NamedTuple

from ..engine.build import Item, Scope, Video
from ..engine.stage import PENDING


class VideoKeys(NamedTuple):
    features: str
    subtitles: str | None
    text: str | None

    @staticmethod
    def of(video: Video) -> "VideoKeys":
        return VideoKeys(video.features_key or PENDING, video.subtitles_key, video.text_key)


class QueryKeys(NamedTuple):
    text: str
    prior: str | None

    @staticmethod
    def of(item: Item, scope: Scope) -> "QueryKeys":
        return QueryKeys(item.text_key or PENDING, scope.prior_key)


class Example(NamedTuple):
    query: QueryKeys
    video: VideoKeys
    spans_s: list[tuple[float, float]]
