"""Pictures that a user gives as right or wrong examples, and how frames compare with them."""

from dataclasses import dataclass

import numpy as np

SAME_SET_UP = 0.9
"""Frames with a higher cosine mostly show the same subject from the same place."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Each is (examples, width), from the picture encoder. One of them may be empty."""

    right: np.ndarray
    wrong: np.ndarray

    def likeness(self, frames: np.ndarray) -> np.ndarray:
        """Each frame's mean cosine to the right examples, which favours what they have in common.

        However much they differ, a near copy of any one of them is a match.
        """
        cosines = frames @ self.right.T
        return np.maximum(cosines.mean(axis=1), cosines.max(axis=1) - (1 - SAME_SET_UP))

    def wrongness(self, frames: np.ndarray) -> np.ndarray:
        """From 0 to 1: how nearly each frame is a copy of a wrong example, unless it is nearer to a right one.

        Wrong hits mostly share their place and people with right ones, so a looser likeness to them says nothing.
        """
        nearest_wrong = (frames @ self.wrong.T).max(axis=1, initial=0)
        nearest_right = (frames @ self.right.T).max(axis=1, initial=0)
        nearness = (nearest_wrong - SAME_SET_UP).clip(0) / (1 - SAME_SET_UP)
        return np.where(nearest_wrong > nearest_right, nearness, 0)
