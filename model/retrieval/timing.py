"""How long moments like a query's last, and where in their videos they lie, as a weight for each span."""

from typing import NamedTuple

import numpy as np

LENGTH_SPREAD = 0.3
"""Standard deviation of the kernel around an example's log length."""
PLACE_SPREAD = 0.1
"""Scale of the Laplace kernel around an example's place, which runs from 0 to 1."""
FLOOR = 0.3
"""The density that every span has, so that a clear picture can overrule the examples."""
TEMPERING = 0.75
"""The spans' earlier weights are raised to this power, since they already hold a guess at lengths and places."""
AT_AN_END = 0.55
"""Those weights also favour each end of the video. The examples tell that better, so this factor takes some back."""


class Timing(NamedTuple):
    """Annotated moments whose captions are like the query. Each array has a value for each of them."""

    weights: np.ndarray
    starts_s: np.ndarray
    ends_s: np.ndarray
    durations_s: np.ndarray
    """Of their whole videos."""

    def weigh(self, weights: np.ndarray, starts_s: np.ndarray, ends_s: np.ndarray, duration_s: float) -> np.ndarray:
        """New weights for spans in a video of `duration_s`, from the `weights` that they have without examples."""
        start_factor = np.where(starts_s <= 0, AT_AN_END, 1)
        end_factor = np.where(np.isclose(ends_s, duration_s), AT_AN_END, 1)
        return weights**TEMPERING * start_factor * end_factor * (FLOOR + self.density(starts_s, ends_s, duration_s))

    def density(self, starts_s: np.ndarray, ends_s: np.ndarray, duration_s: float) -> np.ndarray:
        """At each span, the examples' kernel density over log length and place."""
        lengths_s = (self.ends_s - self.starts_s).clip(1e-3)
        places = _place(self.starts_s, self.ends_s, self.durations_s)
        log_lengths = np.log((ends_s - starts_s).clip(1e-3))[..., None]
        # In some data a moment lasts as long in any video, and in other data it grows with the video. Both count.
        as_long = _normal(log_lengths - np.log(lengths_s))
        as_large_a_share = _normal(log_lengths - np.log(lengths_s * duration_s / self.durations_s))
        near = np.exp(-np.abs(_place(starts_s, ends_s, duration_s)[..., None] - places) / PLACE_SPREAD)
        # What of each kernel lies between 0 and 1.
        area = PLACE_SPREAD * (2 - np.exp(-places / PLACE_SPREAD) - np.exp((places - 1) / PLACE_SPREAD))
        return ((as_long + as_large_a_share) / 2 * near / area) @ (self.weights / self.weights.sum())


def _place(starts_s: np.ndarray, ends_s: np.ndarray, duration_s: np.ndarray | float) -> np.ndarray:
    """The share of the time outside a span that comes before it."""
    return (starts_s / (duration_s - (ends_s - starts_s)).clip(1e-3)).clip(0, 1)


def _normal(offsets: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (offsets / LENGTH_SPREAD) ** 2) / (LENGTH_SPREAD * np.sqrt(2 * np.pi))
