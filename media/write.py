"""Writes frames as an MP4 that any player opens."""

import io
from collections.abc import Iterable

import av
import numpy as np


def to_mp4(frames: Iterable[np.ndarray], rate: int) -> bytes:
    """`frames` are (height, width, 3), RGB bytes."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        # One thread, because the encoder's output depends on their number.
        stream = container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast", "threads": "1"})
        stream.codec_context.pix_fmt = "yuv420p"
        for index, picture in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()
