"""Videos whose pixels say which frame they are."""

import subprocess

import numpy as np
from PIL import Image

from .servers import program

RATE, BITS = 10, 8


def frame(number, width=160, height=96):
    """Eight bars across the middle square hold the number. The top of the square is white, so a rotation shows."""
    square = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], height // BITS)[None].repeat(height, 0)
    square[: height // 4] = 255
    return np.pad(square, ((0, 0), ((width - height) // 2,) * 2))[..., None].repeat(3, 2).astype(np.uint8)


def number(picture):
    """The inverse of `frame`, for a square crop."""
    size = len(picture)
    assert picture[2 : size // 5].mean() > 200, "not upright"
    return sum(
        1 << bit for bit in range(BITS) if picture[size * 2 // 3, size * (2 * bit + 1) // (2 * BITS)].mean() > 128
    )


def ffmpeg(*arguments, input=None):
    subprocess.run(
        [program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)],
        input=input or b"",
        check=True,
        capture_output=True,
    )


def encode(path, *options, frames=80):
    """Frame `n` is on screen from `n / RATE` seconds."""
    raw = b"".join(frame(index).tobytes() for index in range(frames))
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "160x96", "-r", RATE, "-i", "-"]
    ffmpeg(*source, "-pix_fmt", "yuv420p", *options, f"file:{path}", input=raw)
    return path


def scene(seed, frames=1, speed=1):
    """A camera that pans over coloured blobs by `speed` pixels a frame."""
    chance = np.random.default_rng(seed)
    blobs = chance.uniform(40, 200, 3) + chance.normal(0, 40, (6, 60, 1)) + chance.normal(0, 12, (6, 60, 3))
    world = np.asarray(Image.fromarray(blobs.clip(0, 255).astype(np.uint8)).resize((960, 96), Image.Resampling.BICUBIC))
    return [np.roll(world, -speed * index, 1)[:, :160] for index in range(frames)]


def write(path, frames, *options):
    """At 25 frames a second."""
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "160x96", "-r", 25, "-i", "-"]
    codec = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
    ffmpeg(*source, *codec, *options, f"file:{path}", input=np.stack(frames).astype(np.uint8).tobytes())
    return path
