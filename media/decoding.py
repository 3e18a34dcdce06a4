"""Decodes a video's frames from any time on, each with the time at which a player shows it.

`containers.py` opens the file and works out those times, and `skipping.py` chooses the frames that need no decoding.
"""

import contextlib
import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import av
from av.container import InputContainer

from ..base import platform
from ..base.errors import RowError
from .containers import (
    LONGEST_GAP_S,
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
from .skipping import Plan, Wanted, skip_nothing, unless

MEDIUM_PIXELS = 1280 * 528
"""From here on, decoding takes about as long as encoding a frame a second."""
LARGE_PIXELS = 1920 * 800
"""From here on, it takes several times as long."""

SEEK_BACK_S = (0, 2, 10, 60, 600)
"""A seek may land after the key frame that it should. It is then tried again, this much earlier."""

SETTLING_S = 2
"""Where frames are timed by their order, the times are right only this long after a seek."""


class Frame(NamedTuple):
    time_s: float
    pixels: av.VideoFrame
    leap: bool = False
    """Whether all frames since the last key frame were skipped."""
    cut: bool = False
    """Whether a shot begins with it. `shots.with_cuts` sets this and `contrast`."""
    contrast: int = 0


class Decoder:
    """It passes over what is damaged. Its attributes tell of what it has read so far.

    `duration_s` is the video's, if an earlier pass has found it. `rough` is for previews: its pictures drift a little.
    """

    def __init__(self, container: InputContainer, duration_s: float | None = None, rough: bool = False) -> None:
        self.container = container
        self.stream = main_stream(container)
        self.pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self.end_s = 0.0

        codec = self.stream.codec_context
        codec.thread_type = "AUTO"
        self.is_small = codec.width * codec.height < MEDIUM_PIXELS
        self.is_large = codec.width * codec.height >= LARGE_PIXELS
        if not self.is_large:  # Threads cost a fifth more CPU time, which is lost where each core has a worker.
            codec.thread_count = platform.threads_set_by_user() or 0
        if rough and self.is_large:
            codec.options["skip_loop_filter"] = "all"

        # Where MPEG recordings were joined, a timestamp occurs in several places, and the header's duration is wrong.
        is_one_recording = duration_s is not None and abs(duration_s - promised_seconds(container)) < 1
        self._can_seek = not is_bare(container) and (is_one_recording or not may_jump(container))
        self._origin_s = start_seconds(container)
        self._times = FrameTimes(container)
        self._other_streams_end_s = 0.0
        self._damaged_s: list[float] = []
        """A heap."""

    def frames(self, from_s: float = 0.0, wanted: Wanted | None = None, plan: Plan | None = None) -> Iterator[Frame]:
        """They begin with the frame on screen at `from_s`, or an earlier one. `wanted` or `plan` lets it skip some."""
        if wanted:
            plan = unless(wanted)
        if plan is None or not self._can_skip():
            plan = skip_nothing
        seek_s = from_s - SETTLING_S if self._times.by_order else from_s
        planned = plan(self.packets_from(max(0.0, seek_s)), self._origin_s)

        codec = self.stream.codec_context
        leaps = set()
        previous_skip = "DEFAULT"
        has_frames = False
        for packet, skip in itertools.chain(planned, [(None, "DEFAULT")]):  # None drains the decoder.
            decoded = []
            if packet and packet.is_keyframe and previous_skip == "NONKEY":
                leaps.add(packet.pts)
                if codec.name == "h264":  # It would lose count of the frames, and put them out of order.
                    decoded = self._decode(None)
                    codec.flush_buffers()
            codec.skip_frame = previous_skip = skip
            for pixels in decoded + self._decode(packet):
                time_s = self._times.of(pixels)
                check_duration(time_s)
                self.end_s = max(self.end_s, time_s + 1e-3)
                has_frames = True
                yield Frame(time_s, pixels, leap=pixels.pts in leaps)
        if not has_frames and from_s == 0:
            raise RowError("undecodable", "no frame could be decoded")

    def packets_from(self, from_s: float) -> Iterator[av.Packet]:
        """From the last key frame at or before `from_s`."""
        seek_times_s = [from_s - back_s for back_s in SEEK_BACK_S if from_s > back_s and self._can_seek]
        for seek_s in seek_times_s:
            self._seek(seek_s)
            group, rest = self._read_up_to(from_s)
            if len(group) > 1 and group[0].is_keyframe:
                break
        else:
            if seek_times_s:
                self._seek(0)
            group, rest = self._read_up_to(from_s)
        self._times.begin_with(group)
        yield from itertools.chain(group, rest)

    def damaged_until(self, time_s: float) -> Iterator[float]:
        """The times of the frames that could not be decoded, each once."""
        while self._damaged_s and self._damaged_s[0] <= time_s:
            yield heapq.heappop(self._damaged_s)

    def skim(self) -> float:
        """The video's duration, from reading the rest of it without decoding."""
        for _ in self._video_packets():
            pass
        return self.end_s

    def shortfall(self) -> str | None:
        """A message if the file was cut short. Ask it after the last frame."""
        if self._times.joined:
            return None
        return shortfall(self.container, max(self.end_s, self._other_streams_end_s))

    def _seek(self, time_s: float) -> None:
        timestamp = int((self._origin_s + time_s) / (self.stream.time_base or 1))
        with contextlib.suppress(av.FFmpegError):  # As in a file without an index. The caller sees where it is.
            self.container.seek(timestamp, stream=self.stream)

    def _read_up_to(self, time_s: float) -> tuple[list[av.Packet], Iterator[av.Packet]]:
        """The packets from the last key frame before `time_s` to the first one after that time, and the rest."""
        self._times = FrameTimes(self.container)
        packets = self._video_packets()
        group = []
        for packet in packets:
            is_late = packet_start(packet) - self._origin_s > time_s
            if packet.is_keyframe and not is_late and time_s > 0:
                group.clear()
            group.append(packet)
            if is_late:
                break
        return group, packets

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self.stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            heapq.heappush(self._damaged_s, packet_end(packet) - self._origin_s if packet else self.end_s)
            return []

    def _can_skip(self) -> bool:
        codec = self.stream.codec_context
        if self._times.by_order:
            return False
        if codec.name == "hevc":
            # With several temporal layers, a higher one may refer to a frame that is marked as no reference.
            return _temporal_layers(codec.extradata or b"") == 1
        return codec.name == "h264"

    def _video_packets(self) -> Iterator[av.Packet]:
        for packet in self._all_packets():
            if not packet.size:
                continue
            if packet.stream is self.stream:
                self._times.note(packet)
                self.end_s = max(self.end_s, packet_end(packet) - self._origin_s)
                yield packet
            else:
                self._other_streams_end_s = max(self._other_streams_end_s, packet_end(packet) - self._origin_s)

    def _all_packets(self) -> Iterator[av.Packet]:
        """Up to where the file can be read."""
        packets = self.container.demux()
        reached_byte = 0
        reached_s = 0.0
        while (packet := self._next_packet(packets, reached_byte)) is not None:
            position = packet.pos or 0
            if packet.size and packet.stream.type in ("video", "audio"):
                if reached_s > 0 and position > reached_byte + 4096:
                    self._note_gap(reached_s, packet_start(packet) - self._origin_s)
                reached_s = max(reached_s, packet_end(packet) - self._origin_s)
            reached_byte = max(reached_byte, position + packet.size)
            yield packet

    def _next_packet(self, packets: Iterator[av.Packet], reached_byte: int) -> av.Packet | None:
        try:
            return next(packets, None)
        except IndexError:  # PyAV's, after the last packet, if a stream began later than the header.
            return None
        except av.FFmpegError as error:
            # Several formats report the end of a file that was cut short as an input error, as a failing disk does.
            is_near_end = reached_byte >= (self.container.size or 0) - 2**20
            if isinstance(error, OSError | MemoryError) and not is_near_end:
                raise
            return None

    def _note_gap(self, start_s: float, end_s: float) -> None:
        """Formats that are read without an index pass over what they cannot parse, and say nothing."""
        if "mov" in self.container.format.name:
            return
        longest_gap_s = LONGEST_GAP_S if may_jump(self.container) else 3600
        if 1 < end_s - start_s < longest_gap_s:
            for second in range(int(end_s - start_s)):
                heapq.heappush(self._damaged_s, start_s + second + 1)


def _temporal_layers(header: bytes) -> int | None:
    """`numTemporalLayers` of an HEVC stream's configuration record, if it has such a record."""
    if len(header) <= 22 or header[0] != 1:
        return None
    return (header[21] >> 3) & 0b111
