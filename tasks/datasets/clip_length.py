"""No feature file records its clip length, so `dataset.clip_seconds` is tested against the annotations."""

import contextlib
from collections.abc import Iterable

import numpy as np

from ...base.errors import UserError
from ...media.features import FeatureSource
from ..engine.dataset import Item

SAMPLED_VIDEOS = 100


def check_clip_length(items: Iterable[Item], clip_seconds: float) -> str | None:
    """Raises `UserError` if `clip_seconds` is wrong, and returns a note if it only may be."""
    durations: dict[FeatureSource, float] = {}
    last_ends: dict[FeatureSource, float] = {}
    for item in items:
        if item.video and isinstance(source := item.video.source, FeatureSource):
            if item.query.duration_s:
                durations[source] = item.query.duration_s
            elif not durations and item.query.valid_spans:
                last_ends[source] = max(last_ends.get(source, 0), *(end for _, end in item.query.valid_spans))
    seconds, rows = _sample(durations or last_ends)
    if not len(rows):
        return None
    fits, late = seconds / rows, seconds > 1.1 * (rows + 2) * clip_seconds
    if durations:
        fit, evidence = np.median(fits), f"that is the median of {len(rows)} videos' durations over their rows"
        doubted = sure = abs(fit / clip_seconds - 1) > max(0.1, 2 / np.median(rows))
    elif late.mean() > 0.2:  # More than are ever mistyped.
        fit, doubted, sure = np.quantile(fits, 0.9, method="higher"), True, late.sum() >= 6
        evidence = f"in {late.sum()} of {len(rows)} videos, a moment ends well after the last row"
    else:
        reach = (fit := fits[~late].max()) / clip_seconds
        evidence = f"in {(~late).sum()} videos, no moment reaches the last {1 - reach:.0%} of the rows"
        # A video's last moment is no likelier to end early than late, but all the videos may end with credits.
        chance = min(reach, 1) ** (~late).sum()
        doubted, sure = reach < 0.85 and chance <= 0.05, reach < 0.75 and chance <= 1e-4
    found = f"the annotations fit rows of about {fit:.3g} s: {evidence}"
    if sure:
        way_out = "" if durations else "; if it is right, annotate the videos' durations"
        raise UserError(f"dataset.clip_seconds is {clip_seconds:g}, but {found}{way_out}")
    return f"check that dataset.clip_seconds is {clip_seconds:g}, since {found}" if doubted else None


def _sample(times: dict[FeatureSource, float]) -> np.ndarray:
    """The times of evenly spaced videos, and their numbers of rows."""
    sources, found = list(times), []
    for index in np.linspace(0, len(sources) - 1, min(SAMPLED_VIDEOS, len(sources)), dtype=int):
        with contextlib.suppress(UserError):  # It becomes a failed row.
            found.append((times[sources[index]], sources[index].rows()))
    return np.reshape(found, (-1, 2)).T
