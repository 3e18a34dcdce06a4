"""Which of a shot's pictures are worth encoding, and which show nothing."""

import numpy as np
from PIL import Image

from .shots import BLANK

SIDE = 32
NOISE, OTHER = 0.04, 0.6
"""In units of a picture's contrast: the change that compression makes, and the least that always counts."""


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
    threshold = np.clip(np.median(np.diag(distances, 1)) if len(pixels) > 1 else 0, NOISE, OTHER)
    covers = np.where(distances <= threshold, 2 - distances / threshold, 0)
    chosen, left = [], np.ones(len(pixels), bool)
    while left.any():
        chosen.append(covers[:, left].sum(1).argmax())
        left &= covers[chosen[-1]] == 0
    return np.array(chosen)[distances[:, chosen].argmin(1)]
