"""The frame that a player shows at the middle of each clip, streamed in constant memory."""

import collections
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np

from ..base.clock import clip_count
from ..base.errors import RowError
from .containers import FrameTimes, check_complete, check_duration, main_stream, open_video, packet_end, start_seconds
from .files import FRAME_SUFFIXES
from .pictures import Cropper, read_picture

REORDER = 16
"""H.264 shows a frame at most this many packets away from where it is stored."""


class Sample(NamedTuple):
    picture: np.ndarray
    """(size, size, 3), RGB bytes."""
    clips: int
    """How many clips in a row show this frame."""
    until_s: float
    """How far the video has been read. In the last sample, its duration."""


def sample_video(source: Path | IO[bytes], clip_seconds: float, size: int) -> Iterator[Sample]:
    crop = Cropper(size)
    with open_video(source) as container:
        stream = main_stream(container)
        stream.thread_type = "AUTO"
        origin, aspect = start_seconds(container), float(stream.sample_aspect_ratio or 1)
        times = FrameTimes(container)
        video_end = other_end = 0.0

        def packets() -> Iterator[av.Packet]:
            nonlocal video_end, other_end
            for packet in container.demux():
                if packet.size and packet.stream is not stream:
                    other_end = max(other_end, packet_end(packet) - origin)
                elif packet.size:
                    times.note(packet)
                    video_end = max(video_end, packet_end(packet) - origin)
                    yield packet

        def decoded() -> Iterator[av.VideoFrame]:
            # Other codecs may refer to a frame that is marked as no reference from a higher temporal layer.
            skips = stream.codec_context.name == "h264" and not times.by_order
            for packet, shown in _marked(packets(), origin, clip_seconds):
                stream.codec_context.skip_frame = "NONREF" if skips and not shown else "DEFAULT"
                try:
                    yield from stream.decode(packet)
                except av.InvalidDataError:
                    damaged.append(packet_end(packet) - origin)
            yield from stream.decode(None)

        damaged: list[float] = []
        done, current, current_s = 0, None, 0.0
        for frame in decoded():
            time_s = times.of(frame)
            check_duration(time_s)
            if current is not None and (due := _middles_before(time_s, clip_seconds)) > done:
                yield Sample(crop(current, aspect), due - done, time_s)
                done = due
            current, current_s = frame, time_s
        if current is None:
            raise RowError("undecodable", "no frame could be decoded")
        if not times.joined:
            check_complete(container, max(video_end, other_end))
        if len({int(time_s) for time_s in damaged if time_s > 0}) > 2:
            raise RowError("undecodable", f"{len(damaged)} frames are damaged, the first at {damaged[0]:.1f} s")
        duration_s = max(video_end, current_s + 1e-3)
        yield Sample(crop(current, aspect), max(0, clip_count(duration_s, clip_seconds) - done), duration_s)


def _middles_before(time_s: float, clip_seconds: float) -> int:
    """How many clips have their middle before `time_s`. A frame that starts right at a middle is the one shown."""
    return max(0, math.ceil(time_s / clip_seconds - 0.5 - 1e-6))


def _marked(packets: Iterable[av.Packet], origin: float, clip_seconds: float) -> Iterator[tuple[av.Packet, bool]]:
    """Each packet, and whether its frame may be on screen at the middle of a clip."""
    times: collections.deque[float] = collections.deque(maxlen=2 * REORDER + 1)
    waiting: collections.deque[tuple[av.Packet, float]] = collections.deque()
    for packet in itertools.chain(packets, [None]):
        if packet is not None:
            times.append(math.nan if packet.pts is None else float(packet.pts * packet.time_base) - origin)
            waiting.append((packet, times[-1]))
        while len(waiting) > (0 if packet is None else REORDER):
            oldest, start = waiting.popleft()
            end = min((time for time in times if time > start), default=None)
            shown = end is None or _middles_before(end, clip_seconds) > _middles_before(start, clip_seconds)
            yield oldest, shown or start <= 0


def sample_frames(folder: Path, frame_rate: float, clip_seconds: float, size: int) -> Iterator[Sample]:
    """The same samples from a folder of numbered JPEG frames."""
    files = frame_files(folder)
    duration_s = len(files) / frame_rate
    check_duration(duration_s)
    for clip in range(clip_count(duration_s, clip_seconds)):
        file = files[min(len(files) - 1, int((clip + 0.5) * clip_seconds * frame_rate + 1e-6))]
        yield Sample(read_picture(file, size), 1, duration_s)


def frame_files(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if f.suffix.lower() in FRAME_SUFFIXES and not f.name.startswith(".")]
    return sorted(files, key=lambda file: ([int(number) for number in re.findall(r"\d+", file.stem)], file.name))
