"""Decodes a video's frames from any time on, each with the time at which a player shows it."""

import collections
import contextlib
import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import av
from av.container import InputContainer

from ..base.errors import RowError
from .containers import (
    FrameTimes,
    check_duration,
    is_bare,
    main_stream,
    may_jump,
    packet_end,
    packet_start,
    promised_seconds,
    shortfall,
    start_seconds,
)
from .skipping import Plan, Wanted, unless

LARGE_PIXELS = 1920 * 800
"""From here on, decoding takes longer than encoding a frame a second."""


class Frame(NamedTuple):
    time_s: float
    pixels: av.VideoFrame
    leap: bool = False
    """Whether all frames since the last key frame were skipped."""
    cut: bool = False
    contrast: int = 0


class Decoder:
    """It passes over what is damaged. Its attributes tell of what it has read so far.

    `duration_s` is the video's, if an earlier pass has found it. `rough` is for previews: its pictures drift a little.
    """

    def __init__(self, container: InputContainer, duration_s: float | None = None, rough: bool = False) -> None:
        self.container, self.stream = container, main_stream(container)
        self.stream.codec_context.thread_type = "AUTO"
        self.is_large = self.stream.codec_context.width * self.stream.codec_context.height >= LARGE_PIXELS
        if rough and self.is_large:
            self.stream.codec_context.options["skip_loop_filter"] = "all"
        # Where MPEG recordings were joined, a timestamp occurs in several places, and the header's duration is wrong.
        is_whole = duration_s is not None and abs(duration_s - promised_seconds(container)) < 1
        self._seeks = not is_bare(container) and (is_whole or not may_jump(container))
        self.pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self.end_s = 0.0
        self._damaged_s: list[float] = []
        self._origin, self._times, self._others_end_s = start_seconds(container), FrameTimes(container), 0.0

    def frames(self, from_s: float = 0.0, wanted: Wanted | None = None, plan: Plan | None = None) -> Iterator[Frame]:
        """They begin with the frame on screen at `from_s`, or an earlier one. `wanted` or `plan` lets it skip some."""
        plan = unless(wanted) if wanted else plan
        lead_s = 2 * self._times.by_order  # Times that go by order settle a second after a seek.
        packets, frame = self.packets_from(max(0.0, from_s - lead_s)), None
        planned = plan(packets, self._origin) if plan and self._can_skip() else ((p, "DEFAULT") for p in packets)
        context, leaps, last_skip = self.stream.codec_context, set(), "DEFAULT"
        for packet, skip in itertools.chain(planned, [(None, "DEFAULT")]):
            decoded = []
            if packet and packet.is_keyframe and last_skip == "NONKEY":
                leaps.add(packet.pts)
                if context.name == "h264":  # It would lose count of the frames, and put them out of order.
                    decoded = self._decode(None)
                    context.flush_buffers()
            context.skip_frame = last_skip = skip
            for pixels in decoded + self._decode(packet):
                frame = Frame(self._times.of(pixels), pixels, pixels.pts in leaps)
                check_duration(frame.time_s)
                self.end_s = max(self.end_s, frame.time_s + 1e-3)
                yield frame
        if frame is None and not from_s:
            raise RowError("undecodable", "no frame could be decoded")

    def damaged_until(self, time_s: float) -> Iterator[float]:
        """The times of the frames that could not be decoded, each once."""
        while self._damaged_s and self._damaged_s[0] <= time_s:
            yield heapq.heappop(self._damaged_s)

    def skim(self) -> float:
        """The video's duration, from reading the rest of it without decoding."""
        collections.deque(self._packets(), 0)
        return self.end_s

    def shortfall(self) -> str | None:
        """Ask it after the last frame."""
        return None if self._times.joined else shortfall(self.container, max(self.end_s, self._others_end_s))

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self.stream.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            heapq.heappush(self._damaged_s, packet_end(packet) - self._origin if packet else self.end_s)
            return []

    def _can_skip(self) -> bool:
        """With several temporal layers, a higher one may refer to a frame that is marked as no reference."""
        context = self.stream.codec_context
        header = context.extradata or b""
        one_layer = context.name == "hevc" and len(header) > 22 and header[0] == 1 and header[21] >> 3 & 7 == 1
        return (context.name == "h264" or one_layer) and not self._times.by_order

    def packets_from(self, from_s: float) -> Iterator[av.Packet]:
        """From the last key frame at or before `from_s`."""
        earlier = [from_s - back for back in (0, 2, 10, 60, 600) if from_s > back and self._seeks]
        for seek_s in [*earlier, None]:
            if seek_s is not None or earlier:
                with contextlib.suppress(av.FFmpegError):  # As in a file without an index. Where it is shows below.
                    self.container.seek(
                        int((self._origin + (seek_s or 0)) / (self.stream.time_base or 1)), stream=self.stream
                    )
            self._times, packets, group = FrameTimes(self.container), self._packets(), []
            for packet in packets:
                late = packet_start(packet) - self._origin > from_s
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
        for packet in self._demuxed():
            if packet.size and packet.stream is not self.stream:
                self._others_end_s = max(self._others_end_s, packet_end(packet) - self._origin)
            elif packet.size:
                self._times.note(packet)
                self.end_s = max(self.end_s, packet_end(packet) - self._origin)
                yield packet

    def _demuxed(self) -> Iterator[av.Packet]:
        """Up to where the file can be read."""
        place, reached_s = 0, 0.0
        longest_gap_s = 10 if may_jump(self.container) else 0 if "mov" in self.container.format.name else 3600
        try:
            for packet in self.container.demux():
                if packet.size and packet.stream.type in ("video", "audio"):
                    # Formats that are read without an index pass over what they cannot parse, and say nothing.
                    time_s = packet_start(packet) - self._origin
                    if reached_s > 0 and 1 < time_s - reached_s < longest_gap_s and (packet.pos or 0) > place + 4096:
                        for second in range(int(time_s - reached_s)):
                            heapq.heappush(self._damaged_s, reached_s + second + 1)
                    reached_s = max(reached_s, packet_end(packet) - self._origin)
                place = max(place, (packet.pos or 0) + packet.size)
                yield packet
        except IndexError:  # PyAV's, after the last packet, if a stream began later than the header.
            return
        except av.FFmpegError as error:
            # Several formats report the end of a file that was cut short as an input error, as a failing disk does.
            if isinstance(error, OSError | MemoryError) and place < (self.container.size or 0) - 2**20:
                raise
