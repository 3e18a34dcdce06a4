"""How a picture is fitted to a model's input: the pixels of open_clip's preprocessing, without importing it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Framing:
    """`mode` is open_clip's `resize_mode`: `shortest` cuts the middle out, `squash` stretches, `longest` pads."""

    width: int
    height: int
    mode: str = "shortest"
    interpolation: str = "bicubic"
    fill: int = 0

    def __call__(self, image: Image.Image, pixel_aspect: float = 1.0) -> np.ndarray:
        """(height, width, 3) bytes of an RGB or RGBX `image`, whose pixels are `pixel_aspect` times as wide as high."""
        kernel = Image.Resampling.BILINEAR if self.interpolation == "bilinear" else Image.Resampling.BICUBIC
        size, shown = np.array([self.width, self.height]), np.array([image.width * pixel_aspect, image.height])
        if self.mode == "squash":
            fitted = image.resize((self.width, self.height), kernel)
        elif self.mode == "longest":
            width, height = np.maximum(1, np.round(shown / max(shown / size))).astype(int).tolist()
            fitted = Image.new(image.mode, (self.width, self.height), (self.fill,) * 3)
            fitted.paste(
                image.resize((width, height), kernel), ((self.width - width) // 2, (self.height - height) // 2)
            )
        else:  # Only the part that is kept is scaled.
            side = np.argmin(shown / size)
            scaled = np.maximum(size, np.floor(size[side] * shown / shown[side]))
            corner, scale = np.round((scaled - size) / 2), image.size / scaled
            (left, top), (right, bottom) = corner * scale, np.minimum((corner + size) * scale, image.size)
            fitted = image.resize((self.width, self.height), kernel, (left, top, right, bottom))
        return np.asarray(fitted)[..., :3]
