"""A data set as the stages see it: its queries, its videos and the corpus of each split. It never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...media.features import FeatureSource


@dataclass(frozen=True, slots=True)
class Query:
    id: int | str
    text: str
    video: str | None = None
    spans: tuple[tuple[float, float], ...] = ()
    """The true moments as annotated, in seconds."""
    duration_s: float | None = None
    type: str | None = None
    ratings: Sequence[Sequence[int]] | None = None
    """For highlight detection: the number of a two-second clip, and then each person's rating of it."""

    @property
    def valid_spans(self) -> list[tuple[float, float]]:
        return [(start, end) for start, end in self.spans if max(start, 0) < end]


class Extracted(NamedTuple):
    """Subtitles that are made from what is said or shown in a video."""

    video: Path


@dataclass(frozen=True, slots=True, eq=False)
class Video:
    id: str
    source: Path | FeatureSource | None = None
    """None if it is missing, or if the data set has no videos."""
    subtitles: Path | list[tuple[str, float, float]] | Extracted | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """A query in its split."""

    query: Query
    split: str
    video: Video | None
    status: str = "ok"
    """Or `missing video`, or `invalid span`."""

    @property
    def subject(self) -> str:
        return f"{self.split} query {self.query.id}"


class Scope(NamedTuple):
    """What a prompt and a prior are made from: a query, with the subtitles of its own `video` or with none."""

    item: Item
    video: Video | None = None


@dataclass(frozen=True)
class Dataset:
    annotated: Sequence[Item] = ()
    """Every query, in annotation order."""
    items: Sequence[Item] = ()
    """Those that the stages work on."""
    scopes: Sequence[Scope] = ()
    """An item has two if it has subtitles and is also sought in the corpus, where its video must stay unknown."""
    videos: Sequence[Video] = ()
    corpus: Mapping[str, Sequence[Video]] = field(default_factory=dict)
    """The videos that each evaluated split's queries are sought in."""
    notes: Sequence[str] = ()
    reads_videos: bool = True
    """False when no chosen stage needs the videos. They are then bound only if their hashes are remembered."""
    bank: Sequence[Item] = ()
    """The moments of `prior.bank`, which the `retrieved` prior takes from."""

    @property
    def has_subtitles(self) -> bool:
        return any(video.subtitles for video in self.videos)
