"""Which of a shot's pictures are worth encoding, and which show nothing."""

import numpy as np
from PIL import Image

from .shots import BLANK

SIDE = 32
NOISE = 0.04
"""The change that compression makes, in units of a picture's contrast."""
CLEAR_CHANGE = 0.6
"""A change that always counts, in the same units."""


def thumbnail(picture: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(picture).resize((SIDE, SIDE), Image.Resampling.BOX))


def is_blank(thumbnail: np.ndarray) -> bool:
    return bool(np.ptp(thumbnail, (0, 1)).max() <= BLANK)


def stand_ins(thumbnails: np.ndarray) -> np.ndarray:
    """For each of a shot's thumbnails, the index of the one to encode in its place.

    Pictures are alike if they differ no more than neighbours in this shot usually do. So a gesture counts under a
    fixed camera, and the shake of a hand-held one does not.
    """
    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    pixels = (pixels - pixels.mean(1, keepdims=True)) / (pixels.std(1, keepdims=True) + 4)
    distances = np.stack([np.sqrt(np.square(pixels - row).mean(1)) for row in pixels])
    usual_change = np.median(np.diag(distances, 1)) if len(pixels) > 1 else 0
    threshold = np.clip(usual_change, NOISE, CLEAR_CHANGE)
    # How well each picture stands for each other one: from 2 down to 1 if they are alike, and otherwise 0.
    coverage = np.where(distances <= threshold, 2 - distances / threshold, 0)

    chosen = []
    is_uncovered = np.ones(len(pixels), bool)
    while is_uncovered.any():  # A greedy set cover.
        best = coverage[:, is_uncovered].sum(1).argmax()
        chosen.append(best)
        is_uncovered &= coverage[best] == 0
    return np.array(chosen)[distances[:, chosen].argmin(1)]
