"""A training example, as the keys of its rows."""

from typing import NamedTuple

from ..retrieval.keys import QueryKeys, VideoKeys


class Example(NamedTuple):
    query: QueryKeys
    video: VideoKeys
    spans_s: list[tuple[float, float]]

    def content(self) -> tuple:
        """All that training reads of it."""
        return (*self.query, self.video.features, self.video.subtitles, self.video.text, self.spans_s)
