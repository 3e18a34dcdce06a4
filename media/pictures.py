"""A frame or a picture file as a viewer sees it."""

from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from ..base import limits
from ..base.errors import RowError

Prepare = Callable[[Image.Image, float], np.ndarray]
"""Fits a picture to an encoder's input, given how many times as wide as high its pixels are."""


class Painter:
    """Upright RGBX pictures, whose short side is at most `side`."""

    def __init__(self, side: int | None = None) -> None:
        self.side, self._converter = side, VideoReformatter()

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> tuple[Image.Image, float]:
        """The picture, and the aspect of its pixels."""
        scale = min(1.0, (self.side or frame.height) / min(frame.width, frame.height))
        size = round(frame.width * scale), round(frame.height * scale)
        plane = self._converter.reformat(frame, *size, "rgb0", threads=1).planes[0]
        image = Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)  # pyright: ignore[reportArgumentType]
        turns = round(frame.rotation / 90) % 4
        return image.rotate(90 * turns, expand=True) if turns else image, pixel_aspect ** (-1 if turns % 2 else 1)


def upright(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))


def read_picture(path: Path, prepare: Prepare) -> np.ndarray:
    try:
        with Image.open(path, formats=["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF"]) as image:
            if image.width * image.height > limits.FRAME_PIXELS:
                raise RowError("over a limit", f"{path.name} is over the limit of 8192x8192 pixels")
            return prepare(ImageOps.exif_transpose(image).convert("RGB"), 1.0)
    except (OSError, Image.DecompressionBombError) as error:
        raise RowError("undecodable", f"{path.name} is not a picture that can be decoded") from error
