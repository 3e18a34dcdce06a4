"""No feature file records its clip length, so `dataset.clip_seconds` is tested against the annotations."""

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...base.errors import UserError
from ...media.features import FeatureSource
from ..engine.dataset import Item

SAMPLED_VIDEOS = 100


class Estimate(NamedTuple):
    """The clip length that the annotations suggest, and what that says of the configured one."""

    clip_seconds: float
    evidence: str
    may_be_wrong: bool
    is_wrong: bool


def check_clip_length(items: Iterable[Item], clip_seconds: float) -> str | None:
    """Raises `UserError` if `clip_seconds` is wrong, and returns a note if it only may be."""
    durations_s, last_ends_s = _annotated_times(items)
    times_s, row_counts = _sample(durations_s or last_ends_s)
    if len(row_counts) == 0:
        return None
    if durations_s:
        estimate = _estimate_from_durations(times_s, row_counts, clip_seconds)
    else:
        estimate = _estimate_from_last_moments(times_s, row_counts, clip_seconds)

    finding = f"the annotations fit rows of about {estimate.clip_seconds:.3g} s: {estimate.evidence}"
    if estimate.is_wrong:
        advice = "" if durations_s else "; if it is right, annotate the videos' durations"
        raise UserError(f"dataset.clip_seconds is {clip_seconds:g}, but {finding}{advice}")
    if estimate.may_be_wrong:
        return f"check that dataset.clip_seconds is {clip_seconds:g}, since {finding}"
    return None


def _annotated_times(items: Iterable[Item]) -> tuple[dict[FeatureSource, float], dict[FeatureSource, float]]:
    """Each video's annotated duration and, in case none has one, the end of its last moment."""
    durations_s: dict[FeatureSource, float] = {}
    last_ends_s: dict[FeatureSource, float] = {}
    for item in items:
        source = item.video.source if item.video else None
        if not isinstance(source, FeatureSource):
            continue
        if item.query.duration_s:
            durations_s[source] = item.query.duration_s
        elif not durations_s:
            for _, end_s in item.query.valid_spans:
                last_ends_s[source] = max(last_ends_s.get(source, 0), end_s)
    return durations_s, last_ends_s


def _sample(times_s: dict[FeatureSource, float]) -> tuple[np.ndarray, np.ndarray]:
    """The times of evenly spaced videos, and their numbers of feature rows."""
    sources = list(times_s)
    sampled_times_s = []
    row_counts = []
    for index in np.linspace(0, len(sources) - 1, min(SAMPLED_VIDEOS, len(sources)), dtype=int):
        source = sources[index]
        with contextlib.suppress(UserError):  # An unreadable file is reported later, as a failed row.
            row_counts.append(source.rows())
            sampled_times_s.append(times_s[source])
    return np.array(sampled_times_s, float), np.array(row_counts, float)


def _estimate_from_durations(durations_s: np.ndarray, row_counts: np.ndarray, clip_seconds: float) -> Estimate:
    estimate_s = float(np.median(durations_s / row_counts))
    evidence = f"that is the median of {len(row_counts)} videos' durations over their rows"
    tolerance = max(0.1, 2 / float(np.median(row_counts)))  # A tenth, or two rows of a typical video.
    is_wrong = abs(estimate_s / clip_seconds - 1) > tolerance
    return Estimate(estimate_s, evidence, may_be_wrong=is_wrong, is_wrong=is_wrong)


def _estimate_from_last_moments(last_ends_s: np.ndarray, row_counts: np.ndarray, clip_seconds: float) -> Estimate:
    """With too short a clip length, moments end after their video. With too long a one, they all end early."""
    seconds_per_row = last_ends_s / row_counts
    overruns = last_ends_s > 1.1 * (row_counts + 2) * clip_seconds
    overrun_count = int(overruns.sum())
    if overruns.mean() > 0.2:  # Typing mistakes do not explain so many.
        estimate_s = float(np.quantile(seconds_per_row, 0.9, method="higher"))
        evidence = f"in {overrun_count} of {len(row_counts)} videos, a moment ends well after the last row"
        return Estimate(estimate_s, evidence, may_be_wrong=True, is_wrong=overrun_count >= 6)

    video_count = len(row_counts) - overrun_count
    estimate_s = float(seconds_per_row[~overruns].max())
    share_reached = estimate_s / clip_seconds
    evidence = f"in {video_count} videos, no moment reaches the last {1 - share_reached:.0%} of the rows"
    # The probability that all would end this early, if a video's last moment may end anywhere in it.
    p_value = min(share_reached, 1) ** video_count
    # Every video may end with credits, so a small unreached share proves nothing.
    may_be_wrong = share_reached < 0.85 and p_value <= 0.05
    is_wrong = share_reached < 0.75 and p_value <= 1e-4
    return Estimate(estimate_s, evidence, may_be_wrong, is_wrong)
