"""CLIP's view of a frame: upright, with square pixels, the short side scaled, and the middle square cut out."""

from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from ..base import limits
from ..base.errors import RowError


class Cropper:
    """FFmpeg could scale while it converts the colours, but that moved some frames' vectors to a cosine of 0.90."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._converter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> np.ndarray:
        plane = self._converter.reformat(frame, format="rgb0", threads=1).planes[0]
        image = Image.frombuffer("RGBX", (frame.width, frame.height), plane, "raw", "RGBX", plane.line_size, 1)  # pyright: ignore[reportArgumentType]
        return upright(middle_square(image, self.size, pixel_aspect), frame)


def upright(picture: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))


def middle_square(image: Image.Image, size: int, pixel_aspect: float = 1.0) -> np.ndarray:
    """The pixels of open_clip's resize and crop, without scaling the part that is cut away."""
    shown = (image.width * pixel_aspect, image.height)
    width, height = (max(size, int(size * side / min(shown))) for side in shown)
    left, top = round((width - size) / 2), round((height - size) / 2)
    across, down = image.width / width, image.height / height
    box = (left * across, top * down, min((left + size) * across, image.width), min((top + size) * down, image.height))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, box))[..., :3]


def read_picture(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path, formats=["JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF"]) as image:
            if image.width * image.height > limits.FRAME_PIXELS:
                raise RowError("over a limit", f"{path.name} is over the limit of 8192x8192 pixels")
            return middle_square(ImageOps.exif_transpose(image).convert("RGB"), size)
    except (OSError, Image.DecompressionBombError) as error:
        raise RowError("undecodable", f"{path.name} is not a picture that can be decoded") from error
