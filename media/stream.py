"""A video from any time on as fragmented MP4, which a browser plays while it is made.

Its timestamps are the film's own. The picture is repackaged if the browser can decode it, and otherwise converted.
"""

import collections
import heapq
import io
import itertools
from collections.abc import Collection, Generator, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.container import OutputContainer

from .clips import AUDIO_RATE, MILLISECOND, add_h264, clip_frames
from .containers import FrameTimes, open_video, promised_seconds, start_seconds
from .decoding import Decoder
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
"""What can be repackaged, each with a name by which a browser can be asked about it."""
DEPTHS = {"yuv420p": "", "yuvj420p": "", "yuv420p10le": "-10"}
CONVERTED_SIDE = 540
MUXER = {
    "movflags": "empty_moov+default_base_moof+frag_discont+negative_cts_offsets+skip_trailer",
    "frag_duration": "250000",
    "use_editlist": "0",
    "avoid_negative_ts": "disabled",
    "flush_packets": "1",
}


class Stream:
    """`accepted` are those of `CODECS` that the browser decodes. `duration_s` is the video's as it was indexed."""

    def __init__(self, path: Path, duration_s: float, accepted: Collection[str]) -> None:
        self.path, self.duration_s, self.sound = path, duration_s, Sound(path)
        with open_video(path) as container:
            codec = _repackaged_as(Decoder(container))
            self._end_s = max(duration_s, promised_seconds(container))
        self.converts = codec not in accepted
        codecs = [CODECS["h264" if self.converts else codec], *["mp4a.40.2"] * bool(self.sound.tracks)]
        self.media_type = f'video/mp4; codecs="{", ".join(codecs)}"'

    def chunks(self, start_s: float) -> Generator[bytes, None, None]:
        """From `start_s`, or the key frame before it. Nothing is done until the next chunk is asked for."""
        with open_video(self.path) as container, av.open(sink := _Sink(), "w", "mp4", MUXER) as out:
            decoder = Decoder(container, self.duration_s, rough=True)
            packets = (_converted if self.converts else _copied)(decoder, out, start_s)
            pictures = _in_order(packets, 1 if self.converts else REORDER)
            first = list(itertools.islice(pictures, 1))  # It adds the stream, which must come before the sound's.
            sounds = self._sounds(out, _seconds(first[0])) if first and self.sound.tracks else ()
            for packet in heapq.merge(first, pictures, sounds, key=_seconds):
                out.mux(packet)
                if sink.tell():
                    yield sink.take()
        yield sink.take()

    def _sounds(self, out: OutputContainer, start_s: float) -> Iterator[av.Packet]:
        audio = out.add_stream("aac", AUDIO_RATE, {"aac_coder": "fast"}, layout="stereo")
        frames = self.sound.frames(start_s, max(self._end_s, start_s + 0.1), AUDIO_RATE)
        for packet in itertools.chain.from_iterable(map(audio.encode, itertools.chain(frames, [None]))):
            if packet.pts is not None and packet.pts >= 0:  # The encoder's run-up has no place in the film.
                packet.pts = packet.dts = packet.pts + round(start_s * AUDIO_RATE)
                yield packet


class _Sink(io.BytesIO):
    def seekable(self) -> bool:
        """So that the muxer only ever appends."""
        return False

    def take(self) -> bytes:
        taken = self.getvalue()
        self.seek(self.truncate(0))
        return taken


def _repackaged_as(decoder: Decoder) -> str:
    """Its name as in `CODECS`, or nothing if its packets would not play as they are."""
    stream, context = decoder.stream, decoder.stream.codec_context
    first = next(decoder.packets_from(0), None)
    # A file that was trimmed without encoding hides its first frames, which a browser would not decode.
    is_trimmed = first is None or first.is_discard or first.pts is None
    if is_trimmed or FrameTimes(decoder.container).by_order or context.field_order > 1 or stream.pix_fmt not in DEPTHS:
        return ""
    return context.codec.canonical_name + DEPTHS[stream.pix_fmt]


def _copied(decoder: Decoder, out: OutputContainer, start_s: float) -> Iterator[av.Packet]:
    video = out.add_stream_from_template(decoder.stream, opaque=True)
    if video.codec_context.codec.canonical_name == "hevc":
        video.codec_context.codec_tag = "hvc1"
    origin, key = int(start_seconds(decoder.container) / cast(Fraction, decoder.stream.time_base)), None
    for packet in decoder.packets_from(start_s):
        key = packet.pts if key is None and packet.is_keyframe else key
        # Frames that are shown before the first key frame refer to what came before it.
        if key is not None and packet.pts is not None and packet.pts >= key:
            packet.pts, packet.stream = max(0, packet.pts - origin), video
            yield packet


def _converted(decoder: Decoder, out: OutputContainer, start_s: float) -> Iterator[av.Packet]:
    frames = clip_frames(decoder, start_s, float("inf"), CONVERTED_SIDE)
    options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "g": "50", "threads": "1"}
    video = add_h264(out, decoder, first := next(frames), options)
    for frame in itertools.chain([first], frames):
        frame.pts = (frame.pts or 0) + int(start_s / MILLISECOND)
        yield from video.encode(frame)
    yield from video.encode(None)


def _in_order(packets: Iterable[av.Packet], reorder: int) -> Iterator[av.Packet]:
    """Gives the packets decoding times and durations that leave no gap, where a browser would wait for ever."""
    waiting: collections.deque[av.Packet] = collections.deque()
    times: list[int] = []
    last = -1
    for packet in itertools.chain(packets, [None]):
        if packet is not None:
            waiting.append(packet)
            heapq.heappush(times, packet.pts or 0)
        while len(waiting) > (0 if packet is None else reorder):
            oldest, last = waiting.popleft(), max(last + 1, heapq.heappop(times))
            oldest.duration = max(1, times[0] - last if times else oldest.duration or 0)
            oldest.dts = last - _lead(oldest)
            yield oldest


def _lead(packet: av.Packet) -> int:
    """No frame may be shown before it is decoded. The muxer takes this out again."""
    return int(600 / packet.time_base) if packet.stream.type == "video" else 0


def _seconds(packet: av.Packet) -> float:
    return float(((packet.dts or 0) + _lead(packet)) * packet.time_base)
