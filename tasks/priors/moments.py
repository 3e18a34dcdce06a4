"""Annotated moments of real videos, and their stored vectors. `retrieved` and the controls take their samples here."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...model.retrieval.footage import Frames
from ...storage.arrow import to_cells
from ...storage.keys import digest
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.dataset import Item
from ..engine.demand import PENDING, Demand


class Moment(NamedTuple):
    caption: str
    video_id: str
    features_key: str
    """The key of its video's vectors. A copy of the video under another name has the same one."""
    spans_s: tuple[tuple[float, float], ...]


class RetrievedMoment(NamedTuple):
    """A sample as its prior's row records it."""

    caption: str
    video_id: str
    start_s: float
    end_s: float
    duration_s: float
    """Of the whole video."""
    event: int
    """The position of the event that it was retrieved for."""
    weight: float


@dataclass(frozen=True, eq=False)
class Bank:
    """The moments that samples are taken from."""

    moments: Sequence[Moment]

    @functools.cached_property
    def key(self) -> str:
        return digest([tuple(moment) for moment in self.moments])

    @functools.cached_property
    def features_keys(self) -> frozenset[str]:
        return frozenset(moment.features_key for moment in self.moments)


def with_true_moments(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.video and item.status == "ok" and item.query.spans]


def moment_of(item: Item, features: Demand) -> Moment:
    assert item.video is not None
    features_key = features.keys.get(item.video, PENDING)
    return Moment(item.query.text, item.video.id, features_key, tuple(item.query.valid_spans))


def stored_bank(items: Iterable[Item], features: Demand) -> Bank | None:
    """The moments of `items`, but for those whose video failed. None while any video is still to be embedded."""
    moments = [moment_of(item, features) for item in items]
    states = [features.ledger.state(moment.features_key) for moment in moments]
    if PENDING in states:
        return None
    return Bank([moment for moment, state in zip(moments, states, strict=True) if state is None])


def with_videos(workspace: Workspace, moments: Iterable[Moment]) -> Iterator[tuple[Moment, Frames]]:
    """Each distinct moment with its video's vectors, in any order. Only one file of the table is held at a time."""
    by_video: dict[str, set[Moment]] = defaultdict(set)
    for moment in moments:
        by_video[moment.features_key].add(moment)
    columns = ["key", "vectors", "clip_seconds", "duration_s", "starts_s"]
    for part in open_table(workspace, "embed-videos").scan(by_video, columns):
        rows = zip(*(to_cells(part[name]) for name in columns), strict=True)
        for key, vectors, clip_seconds, duration_s, starts_s in rows:
            video = Frames.even(vectors.astype(np.float32), clip_seconds, duration_s)
            if starts_s is not None:
                video = Frames(video.vectors, np.r_[starts_s, duration_s], video.blank)
            for moment in by_video[key]:
                yield moment, video


def frames_of(moment: Moment, video: Frames, count: int) -> np.ndarray:
    """(count, width): evenly spaced frames of the moment's first span."""
    start_s, end_s = np.clip(moment.spans_s[0], 0, video.end_s)
    times_s = start_s + (end_s - start_s) * (np.arange(count) + 0.5) / count
    return video.vectors[video.at(times_s)]


def scene_of(video: Frames) -> np.ndarray:
    """The video's mean vector: the place and the people, which all of its moments share."""
    return np.diff(video.edges_s) @ video.vectors / video.end_s


def without_scene(moment: Moment, video: Frames) -> np.ndarray:
    """What sets the moment apart from its own video. It is zero for a moment that lies past the video's end."""
    seconds_inside = sum(np.diff(video.edges_s.clip(start_s, end_s)) for start_s, end_s in moment.spans_s)
    if not np.any(seconds_inside):
        return np.zeros(video.vectors.shape[1])
    return np.average(video.vectors, axis=0, weights=seconds_inside) - scene_of(video)
