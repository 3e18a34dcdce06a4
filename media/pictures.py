"""A frame or a picture file as a viewer sees it."""

from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from ..base import limits
from ..base.errors import RowError
from .hdr import HLG, PQ, tone_map

Prepare = Callable[[Image.Image, float], np.ndarray]
"""Fits a picture to an encoder's input, given how many times as wide as high its pixels are."""
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"]


class Painter:
    """Upright RGBX pictures of ordinary dynamic range, whose short side is at most `side`."""

    def __init__(self, side: int | None = None) -> None:
        self.side, self._converter = side, VideoReformatter()

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> tuple[Image.Image, float]:
        """The picture, and the aspect of its pixels."""
        scale = min(1.0, (self.side or frame.height) / min(frame.width, frame.height))
        width, height = round(frame.width * scale), round(frame.height * scale)
        if is_sideways(frame):
            return self.paint(frame, height, width), 1 / pixel_aspect
        return self.paint(frame, width, height), pixel_aspect

    def paint(self, frame: av.VideoFrame, width: int, height: int) -> Image.Image:
        """At this size once it is upright."""
        size = (height, width) if is_sideways(frame) else (width, height)
        kernel = "BILINEAR" if size == (frame.width, frame.height) else "BICUBIC"
        plane = self._converter.reformat(frame, *size, "rgb0", interpolation=kernel, threads=1).planes[0]
        image = Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)  # pyright: ignore[reportArgumentType]
        if frame.color_trc in (PQ, HLG):
            image = image.filter(tone_map(frame.color_trc))
        turns = round(frame.rotation / 90) % 4
        return image.rotate(90 * turns, expand=True) if turns else image


def is_sideways(frame: av.VideoFrame) -> bool:
    return round(frame.rotation / 90) % 2 == 1


def shown_size(frame: av.VideoFrame, pixel_aspect: float) -> tuple[int, int]:
    """Upright, with square pixels."""
    width = min(max(1, round(frame.width * pixel_aspect)), 4 * frame.width)
    return (frame.height, width) if is_sideways(frame) else (width, frame.height)


def read_picture(path: Path, prepare: Prepare) -> np.ndarray:
    import pillow_heif

    pillow_heif.register_heif_opener()
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > limits.FRAME_PIXELS:
                raise RowError("over a limit", f"{path.name} is over the limit of 8192x8192 pixels")
            picture = _opaque(ImageOps.exif_transpose(image))
    # Pillow's readers raise all of these for a damaged file.
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
        raise RowError("undecodable", f"{path.name} is not a picture that can be decoded") from error
    return prepare(picture, 1.0)


def _opaque(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip 16-bit grey to white, and show what lies under transparent pixels."""
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
