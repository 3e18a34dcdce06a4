"""Originals at any frame rate whose pixels say which frame they are, and cuts from them without a library."""

from pathlib import Path
from typing import NamedTuple

import av
from mamba_vmr.search.export import Cut

from .videos import ffmpeg, frame, number


class Choice(NamedTuple):
    video: Path
    start_s: float
    end_s: float
    name: str = ""
    video_id: str = ""


def find_cut(_, start_s, end_s, name, video):
    return Cut(video, start_s, end_s, name)


def numbered(path, rate, frames, *options):
    """`options` may begin with further inputs."""
    raw = b"".join(frame(index % 256).tobytes() for index in range(frames))
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "160x96", "-r", rate, "-i", "-"]
    ffmpeg(*source, *options, "-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", path, input=raw)
    return path


def frame_numbers(video):
    with av.open(video) as container:
        return [number(picture.to_ndarray(format="gray")[:, 32:128]) for picture in container.decode(video=0)]
