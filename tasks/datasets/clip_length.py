"""No feature file records its clip length, so `dataset.clip_seconds` is tested against the annotations."""

import contextlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...base.errors import UserError
from ...media.features import FeatureSource
from ..engine.dataset import Item

SAMPLES = (20, 300)
"""How many videos' lengths are read: a few, and many only if those leave a doubt."""
REFUSED, NOTED = 1e-4, 0.05
"""The chance that a right setting gives such annotations."""
MISTYPED = 0.05
"""The share of videos that may have a moment far past their end, even so."""


class Doubt(NamedTuple):
    chance: float
    fitting_s: float
    evidence: str


def check_clip_length(items: Iterable[Item], clip_seconds: float) -> str | None:
    """Raises `UserError` if `clip_seconds` is wrong, and returns a note if it only may be."""
    durations: dict[FeatureSource, float] = {}
    last_ends: dict[FeatureSource, float] = {}
    for item in items:
        if item.video and isinstance(source := item.video.source, FeatureSource):
            if item.query.duration_s:
                durations[source] = item.query.duration_s
            elif not durations:
                for start, end in item.query.spans:
                    if end > start and end > last_ends.get(source, 0):
                        last_ends[source] = end
    times, test = (durations, _against_durations) if durations else (last_ends, _against_ends)
    doubt = None
    for count in SAMPLES:
        seconds, rows = _sample(times, count)
        if not len(rows) or not (doubt := test(seconds, rows, clip_seconds)):
            return None
    assert doubt is not None
    fit = f"the annotations fit rows of about {doubt.fitting_s:.3g} s: {doubt.evidence}"
    if doubt.chance > REFUSED:
        return f"check that dataset.clip_seconds is {clip_seconds:g}, since {fit}"
    way_out = "" if durations else "; if it is right, annotate the videos' durations"
    raise UserError(f"dataset.clip_seconds is {clip_seconds:g}, but {fit}{way_out}")


def _sample(times: dict[FeatureSource, float], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The times of up to `count` evenly spaced videos, and their numbers of rows."""
    sources, found = list(times), []
    for index in np.linspace(0, len(sources) - 1, min(count, len(sources)), dtype=int):
        with contextlib.suppress(UserError):  # It becomes a failed row.
            found.append((times[sources[index]], sources[index].rows()))
    seconds, rows = np.reshape(found, (-1, 2)).T
    return seconds, rows


def _against_durations(durations: np.ndarray, rows: np.ndarray, clip_seconds: float) -> Doubt | None:
    fitting_s = float(np.median(durations / rows))
    if abs(fitting_s / clip_seconds - 1) > max(0.1, 2 / float(np.median(rows))):
        return Doubt(0, fitting_s, f"that is the median of {len(rows)} videos' durations over their rows")
    return None


def _against_ends(ends: np.ndarray, rows: np.ndarray, clip_seconds: float) -> Doubt | None:
    """Few moments end far past their video. And a video's last moment is no likelier to end early than late."""
    past = ends > 1.1 * (rows + 2) * clip_seconds
    videos, late = len(rows), int(past.sum())
    chance = sum(math.comb(videos, n) * MISTYPED**n * (1 - MISTYPED) ** (videos - n) for n in range(late, videos + 1))
    if chance <= NOTED:
        evidence = f"in {late} of {videos} videos, a moment ends well after the last row"
        return Doubt(chance, float(np.quantile(ends / rows, 0.9, method="higher")), evidence)
    fitting_s = float((ends / rows)[~past].max())
    reach = fitting_s / clip_seconds
    if reach < 0.85 and (chance := reach ** (videos - late)) <= NOTED:
        evidence = f"in {videos - late} videos, no moment reaches the last {1 - reach:.0%} of the rows"
        # However many videos there are, they may all end with credits.
        return Doubt(chance if reach < 0.75 else NOTED, fitting_s, evidence)
    return None
