"""Decodes a video's frames from any time on, each with the time at which a player shows it."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av
from av.container import InputContainer

from ..base.errors import RowError
from .containers import (
    FrameTimes,
    check_duration,
    main_stream,
    may_jump,
    packet_end,
    shortfall,
    start_seconds,
)

REORDER = 16
"""H.264 shows a frame at most this many packets away from where it is stored."""

Wanted = Callable[[float, float], bool]
"""Whether the frame that is on screen between two times is of use."""


class Frame(NamedTuple):
    time_s: float
    pixels: av.VideoFrame
    cut: bool = False
    contrast: int = 0


class Decoder:
    """It passes over what is damaged. Its attributes tell of what it has read so far."""

    def __init__(self, container: InputContainer) -> None:
        self.container, self.stream = container, main_stream(container)
        self.stream.thread_type = "AUTO"
        self.pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self.end_s = 0.0
        self.damaged_s: list[float] = []
        """The times of the frames that could not be decoded."""
        self._origin, self._times, self._others_end_s = start_seconds(container), FrameTimes(container), 0.0

    def frames(self, from_s: float = 0.0, wanted: Wanted | None = None) -> Iterator[Frame]:
        """They begin with the frame on screen at `from_s`, or an earlier one. Unwanted ones may be left out."""
        packets, context, frame = self._packets_from(from_s), self.stream.codec_context, None
        # Other codecs may refer to a frame that is marked as no reference from a higher temporal layer.
        skips = wanted if context.name == "h264" and not self._times.by_order else None
        for packet, shown in itertools.chain(self._marked(packets, skips), [(None, True)]):
            context.skip_frame = "DEFAULT" if shown else "NONREF"
            try:
                decoded = self.stream.decode(packet)
            except av.FFmpegError as error:
                if isinstance(error, MemoryError):
                    raise
                self.damaged_s.append(packet_end(packet) - self._origin if packet else self.end_s)
                continue
            for pixels in decoded:
                frame = Frame(self._times.of(pixels), pixels)
                check_duration(frame.time_s)
                self.end_s = max(self.end_s, frame.time_s + 1e-3)
                yield frame
        if frame is None and not from_s:
            raise RowError("undecodable", "no frame could be decoded")

    def skim(self) -> float:
        """The video's duration, from reading the rest of it without decoding."""
        collections.deque(self._packets(), 0)
        return self.end_s

    def shortfall(self) -> str | None:
        """Ask it after the last frame."""
        return None if self._times.joined else shortfall(self.container, max(self.end_s, self._others_end_s))

    def _packets_from(self, from_s: float) -> Iterator[av.Packet]:
        """From the last key frame at or before `from_s`."""
        # Where MPEG recordings were joined, a timestamp occurs in several places, so nobody can seek.
        earlier = [from_s - back for back in (0, 2, 10, 60, 600) if from_s > back and not may_jump(self.container)]
        for seek_s in [*earlier, None]:
            if seek_s is not None or earlier:
                self.container.seek(int((self._origin + (seek_s or 0)) / self.stream.time_base), stream=self.stream)
            self._times, packets, group = FrameTimes(self.container), self._packets(), []
            for packet in packets:
                late = packet_end(packet) - float((packet.duration or 0) * packet.time_base) - self._origin > from_s
                if packet.is_keyframe and not late and from_s:
                    group.clear()
                group.append(packet)
                if late:
                    break
            if seek_s is None or (len(group) > 1 and group[0].is_keyframe):
                self._times.begin_with(group)
                yield from itertools.chain(group, packets)
                return

    def _packets(self) -> Iterator[av.Packet]:
        for packet in self.container.demux():
            if packet.size and packet.stream is not self.stream:
                self._others_end_s = max(self._others_end_s, packet_end(packet) - self._origin)
            elif packet.size:
                self._times.note(packet)
                self.end_s = max(self.end_s, packet_end(packet) - self._origin)
                yield packet

    def _marked(self, packets: Iterable[av.Packet], wanted: Wanted | None) -> Iterator[tuple[av.Packet, bool]]:
        """Each packet, and whether its frame may be wanted."""
        if wanted is None:
            yield from ((packet, True) for packet in packets)
            return
        times: collections.deque[float] = collections.deque(maxlen=2 * REORDER + 1)
        waiting: collections.deque[tuple[av.Packet, float]] = collections.deque()
        for packet in itertools.chain(packets, [None]):
            if packet is not None:
                times.append(math.nan if packet.pts is None else float(packet.pts * packet.time_base) - self._origin)
                waiting.append((packet, times[-1]))
            while len(waiting) > (0 if packet is None else REORDER):
                oldest, start = waiting.popleft()
                end = min((time for time in times if time > start), default=None)
                yield oldest, end is None or start <= 0 or wanted(start, end)
