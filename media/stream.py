"""A recording from any time on as fragmented MP4, which a browser plays while it is made.

Its timestamps are the recording's own. The picture is remuxed if the browser can decode it, and otherwise transcoded.
"""

import collections
import heapq
import io
import itertools
import math
from collections.abc import Collection, Generator, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.container import OutputContainer

from .clips import AUDIO_RATE, add_h264, for_encoder, frames_between, is_interlaced
from .containers import FrameTimes, open_video, start_seconds
from .decoding import Decoder
from .probe import describe_recording
from .skipping import REORDER
from .sound import Sound

CODECS = {
    "h264": "avc1.640033",
    "hevc": "hvc1.1.6.L153.B0",
    "hevc-10": "hvc1.2.4.L153.B0",
    "vp9": "vp09.00.51.08",
    "av1": "av01.0.13M.08",
    "av1-10": "av01.0.13M.10",
}
"""What can be remuxed, each with a name by which a browser can be asked about it."""
AAC_CODEC = "mp4a.40.2"
DEPTH_SUFFIXES = {"yuv420p": "", "yuvj420p": "", "yuv420p10le": "-10"}
TRANSCODED_SIDE = 540
QUICK_H264 = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "g": "50", "threads": "1"}
DECODING_LEAD_S = 600
"""No frame may be shown before it is decoded, so decoding times are this much earlier. The muxer takes it out again."""
MUXER = {
    "movflags": "empty_moov+default_base_moof+frag_discont+frag_keyframe+negative_cts_offsets+skip_trailer",
    "min_frag_duration": "200000",
    "frag_size": str(32 * 2**20),
    "use_editlist": "0",
    "avoid_negative_ts": "disabled",
    "flush_packets": "1",
    # The packets are in order already. By default FFmpeg would hold the sound back until it has 10 s of picture.
    "max_interleave_delta": "1",
}
TRANSCODED_FRAGMENT_S = 0.25
REMUXED_FRAGMENT_S = 12
"""The longest that a fragment gets. A remuxed one ends at a key frame if it can, because Firefox shows the wrong
frames where they are reordered across two fragments."""


class Stream:
    def __init__(self, path: Path, duration_s: float, accepted: Collection[str]) -> None:
        """`duration_s` is the recording's as it was indexed. `accepted` are the `CODECS` that the browser decodes."""
        self.path = path
        self.duration_s = duration_s
        self._sound = Sound(path)
        self._description = describe_recording(path)
        self.converts = True
        """Whether the picture is transcoded."""
        if not self._description.has_picture:
            self.media_type = f'audio/mp4; codecs="{AAC_CODEC}"'
            return
        with open_video(path) as container:
            codec = _remuxable_codec(Decoder(container))
        self.converts = codec not in accepted
        codecs = [CODECS["h264" if self.converts else codec]]
        if self._sound.tracks:
            codecs.append(AAC_CODEC)
        self.media_type = f'video/mp4; codecs="{", ".join(codecs)}"'

    def chunks(self, start_s: float) -> Generator[bytes, None, None]:
        """From `start_s`, or the key frame before it. Nothing is done until the next chunk is asked for."""
        sink = _Sink()
        fragment_s = TRANSCODED_FRAGMENT_S if self.converts else REMUXED_FRAGMENT_S
        options = MUXER | {"frag_duration": str(round(fragment_s * av.time_base))}
        with open_video(self.path) as container, av.open(sink, "w", "mp4", options) as output:
            if self._description.has_picture:
                packets = self._picture_and_sound(Decoder(container, self.duration_s, rough=True), output, start_s)
            else:
                packets = self._sound_packets(output, start_s)
            for packet in packets:
                output.mux(packet)
                if sink.tell():
                    yield sink.take()
        yield sink.take()

    def _picture_and_sound(self, decoder: Decoder, output: OutputContainer, start_s: float) -> Iterator[av.Packet]:
        if self.converts:
            pictures = _without_gaps(_transcoded(decoder, output, start_s, self._description.frame_rate), reorder=1)
        else:
            pictures = _without_gaps(_remuxed(decoder, output, start_s), REORDER)
        first = next(pictures, None)  # This adds the picture's stream, which must come before the sound's.
        if first is None:
            return
        sounds = self._sound_packets(output, _due_s(first)) if self._sound.tracks else ()
        yield from heapq.merge([first], pictures, sounds, key=_due_s)

    def _sound_packets(self, output: OutputContainer, start_s: float) -> Iterator[av.Packet]:
        audio = output.add_stream("aac", AUDIO_RATE, {"aac_coder": "fast"}, layout="stereo")
        end_s = max(self.duration_s, self._description.duration_s, start_s + 0.1)
        for frame in itertools.chain(self._sound.frames(start_s, end_s, AUDIO_RATE), [None]):
            for packet in audio.encode(frame):
                if packet.pts is not None and packet.pts >= 0:  # The encoder's run-up has no place in the recording.
                    packet.pts = packet.dts = packet.pts + round(start_s * AUDIO_RATE)
                    yield packet


class _Sink(io.BytesIO):
    def seekable(self) -> bool:
        """So that the muxer only ever appends."""
        return False

    def take(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written


def _remuxable_codec(decoder: Decoder) -> str:
    """Its name as in `CODECS`, or nothing if its packets would not play as they are."""
    picture = decoder.stream.codec_context
    first = next(decoder.packets_from(0), None)
    # A file that was trimmed without encoding hides its first frames, which a browser would not decode.
    is_trimmed = first is None or first.is_discard or first.pts is None
    lacks_timestamps = FrameTimes(decoder.container).by_order
    if is_trimmed or lacks_timestamps or is_interlaced(picture) or picture.pix_fmt not in DEPTH_SUFFIXES:
        return ""
    return picture.codec.canonical_name + DEPTH_SUFFIXES[picture.pix_fmt]


def _remuxed(decoder: Decoder, output: OutputContainer, start_s: float) -> Iterator[av.Packet]:
    video = output.add_stream_from_template(decoder.stream, opaque=True)
    if video.codec_context.codec.canonical_name == "hevc":
        video.codec_context.codec_tag = "hvc1"
    origin = int(start_seconds(decoder.container) / Fraction(cast(Fraction, decoder.stream.time_base)))
    first_key_pts = None
    for packet in decoder.packets_from(start_s):
        if first_key_pts is None and packet.is_keyframe:
            first_key_pts = packet.pts
        # Frames that are shown before the first key frame refer to what came before it.
        if first_key_pts is not None and packet.pts is not None and packet.pts >= first_key_pts:
            packet.pts = max(0, packet.pts - origin)
            packet.stream = video
            yield packet


def _transcoded(decoder: Decoder, output: OutputContainer, start_s: float, rate: Fraction) -> Iterator[av.Packet]:
    frames = frames_between(decoder, start_s, math.inf)
    pictures = for_encoder(frames, decoder.pixel_aspect, TRANSCODED_SIDE, origin_s=0)
    first = next(pictures)
    video = add_h264(output, first, rate, QUICK_H264)
    for picture in itertools.chain([first], pictures, [None]):
        yield from video.encode(picture)


def _without_gaps(packets: Iterable[av.Packet], reorder: int) -> Iterator[av.Packet]:
    """Give the packets decoding times and durations that leave no gap, at which a browser would wait for ever.

    The decoding times are the presentation times, sorted. A packet lies at most `reorder` places from its time.
    """
    waiting: collections.deque[av.Packet] = collections.deque()
    times: list[int] = []
    last_time = -1

    def release_oldest() -> av.Packet:
        nonlocal last_time
        packet = waiting.popleft()
        last_time = max(last_time + 1, heapq.heappop(times))
        packet.duration = max(1, times[0] - last_time if times else packet.duration or 0)
        packet.dts = last_time - _lead(packet)
        return packet

    for packet in packets:
        waiting.append(packet)
        heapq.heappush(times, packet.pts or 0)
        if len(waiting) > reorder:
            yield release_oldest()
    while waiting:
        yield release_oldest()


def _lead(packet: av.Packet) -> int:
    return int(DECODING_LEAD_S / float(packet.time_base)) if packet.stream.type == "video" else 0


def _due_s(packet: av.Packet) -> float:
    return float(((packet.dts or 0) + _lead(packet)) * packet.time_base)
