"""HLG and PQ pictures as an ordinary screen shows them. FFmpeg's own mapping takes seconds to set up."""

import functools

import numpy as np
from PIL import ImageFilter

PQ, HLG = 16, 18
"""Transfer characteristics, numbered as in H.273."""
WHITE_NITS = 203
"""The reference white of BT.2408."""
KNEE = 0.6
"""Light up to this share of white is kept as it is, and all above is bent to fit."""
TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
STEPS = 52


@functools.cache
def tone_map(transfer: int) -> ImageFilter.Color3DLUT:
    """From BT.2100's RGB to BT.709's."""
    signal = np.moveaxis(np.indices((STEPS,) * 3)[::-1], 0, -1) / (STEPS - 1)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        nits = 10000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2  # For each colour alone, as ordinary cameras and screens have it.
    light = (nits @ TO_BT709.T).clip(0) / WHITE_NITS
    brightest = light.max(-1, keepdims=True).clip(KNEE)  # Scaling all three alike keeps the hue.
    excess = (brightest - KNEE) / (1 - KNEE)
    light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / brightest
    return ImageFilter.Color3DLUT(STEPS, (light ** (1 / 2.4)).astype(np.float32))
