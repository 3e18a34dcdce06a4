"""A frame or a picture file as a viewer sees it."""

import struct
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from ..base import limits
from ..base.errors import OVER_A_LIMIT, RowError
from .hdr import HLG, PQ, tone_map

Prepare = Callable[[Image.Image, float], np.ndarray]
"""Fits a picture to an encoder's input, given how many times as wide as high its pixels are."""
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"]
BACKDROP = (128, 128, 128, 255)
"""What shows through a transparent frame. Both black and white titles can be read on grey."""


class Painter:
    """Paints the frames of one video as RGBX pictures: upright, opaque and of ordinary dynamic range."""

    def __init__(self, side: int | None = None) -> None:
        """Calling it reduces a picture's short side to `side`."""
        self.side = side
        self._converter = VideoReformatter()
        self._is_mirrored: bool | None = None

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> tuple[Image.Image, float]:
        """The picture, and the aspect of its pixels."""
        scale = min(1.0, (self.side or frame.height) / min(frame.width, frame.height))
        width, height = round(frame.width * scale), round(frame.height * scale)
        if is_sideways(frame):
            return self.paint(frame, height, width), 1 / pixel_aspect
        return self.paint(frame, width, height), pixel_aspect

    def paint(self, frame: av.VideoFrame, width: int, height: int) -> Image.Image:
        """At this size once it is upright."""
        image = self._opaque_rgb(frame, (height, width) if is_sideways(frame) else (width, height))
        if frame.color_trc in (PQ, HLG):
            image = image.filter(tone_map(frame.color_trc))
        if self._is_mirrored is None:  # Reading side data keeps a frame in memory until Python's collector runs.
            self._is_mirrored = _is_mirrored(frame)
        if self._is_mirrored:
            image = ImageOps.flip(image)
        turns = round(frame.rotation / 90) % 4
        return image.rotate(90 * turns, expand=True) if turns else image

    def _opaque_rgb(self, frame: av.VideoFrame, size: tuple[int, int]) -> Image.Image:
        has_alpha = any(component.is_alpha for component in frame.format.components)
        pixel_format, mode = ("rgba", "RGBA") if has_alpha else ("rgb0", "RGBX")
        kernel = "BILINEAR" if size == (frame.width, frame.height) else "BICUBIC"
        plane = self._converter.reformat(frame, *size, pixel_format, interpolation=kernel, threads=1).planes[0]
        image = Image.frombuffer(mode, size, plane, "raw", mode, plane.line_size, 1)  # pyright: ignore[reportArgumentType]
        if has_alpha:
            return Image.alpha_composite(Image.new("RGBA", size, BACKDROP), image).convert("RGBX")
        return image


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """Such a display matrix turns the picture over from top to bottom, and then rotates it by `frame.rotation`."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    return a * d - b * c < 0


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
                raise RowError(OVER_A_LIMIT, f"{path.name} is over the limit of 8192x8192 pixels")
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
