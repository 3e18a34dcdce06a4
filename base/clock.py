"""The one place where seconds become clips and clips become seconds."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


def clip_count(duration_s: float, clip_seconds: float) -> int:
    """The nearest whole number of clips, and at least one. So the middle of every further clip lies in the video."""
    return max(1, math.floor(duration_s / clip_seconds + 0.5))


@dataclass(frozen=True)
class Clock:
    """Clip `i` starts at `i * clip_seconds`. The last clip is stretched or cut to end at the duration."""

    clips: int
    clip_seconds: float
    duration_s: float

    def to_seconds(self, clips: ArrayLike) -> np.ndarray:
        in_clips, in_seconds = self._knots
        return np.interp(np.asarray(clips, float), in_clips, in_seconds)

    def to_report(self, clips: ArrayLike) -> np.ndarray:
        """Seconds to the millisecond, never past the duration."""
        return self.to_seconds(clips).round(3).clip(max=self.duration_s)

    def to_clips(self, seconds: ArrayLike) -> np.ndarray:
        """Times outside the video are clamped to it."""
        in_clips, in_seconds = self._knots
        return np.interp(np.asarray(seconds, float), in_seconds, in_clips)

    @property
    def _knots(self) -> tuple[list[float], list[float]]:
        # Imported features may have a row or two more than the annotated duration allows.
        whole = min(self.clips, clip_count(self.duration_s, self.clip_seconds)) - 1
        return [0, whole, self.clips], [0, whole * self.clip_seconds, self.duration_s]
