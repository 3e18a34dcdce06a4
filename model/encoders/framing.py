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
        shown = np.array([image.width * pixel_aspect, image.height])
        if self.mode == "squash":
            fitted = image.resize((self.width, self.height), self._kernel)
        elif self.mode == "longest":
            fitted = self._padded(image, shown)
        else:
            fitted = self._cropped(image, shown)
        return np.asarray(fitted)[..., :3]

    @property
    def _kernel(self) -> Image.Resampling:
        return Image.Resampling.BILINEAR if self.interpolation == "bilinear" else Image.Resampling.BICUBIC

    def _padded(self, image: Image.Image, shown: np.ndarray) -> Image.Image:
        """`shown` is the picture's width and height with square pixels."""
        shrink = max(shown / [self.width, self.height])
        width, height = np.maximum(1, np.round(shown / shrink)).astype(int).tolist()
        corner = ((self.width - width) // 2, (self.height - height) // 2)
        padded = Image.new(image.mode, (self.width, self.height), (self.fill,) * 3)
        padded.paste(image.resize((width, height), self._kernel), corner)
        return padded

    def _cropped(self, image: Image.Image, shown: np.ndarray) -> Image.Image:
        """Only the part that is kept is scaled."""
        size = np.array([self.width, self.height])
        short_side = np.argmin(shown / size)
        scaled_size = np.maximum(size, np.floor(size[short_side] * shown / shown[short_side]))
        corner = np.round((scaled_size - size) / 2)
        to_original = image.size / scaled_size
        left, top = corner * to_original
        right, bottom = np.minimum((corner + size) * to_original, image.size)
        return image.resize((self.width, self.height), self._kernel, (left, top, right, bottom))
