"""Pictures and clips from a video, as a player shows them: upright, with square pixels, at the player's times."""

import functools
import io
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from ..base.errors import RowError
from .containers import FrameTimes, main_stream, may_jump, open_video, packet_end, start_seconds
from .pictures import upright

MILLISECOND = Fraction(1, 1000)
AUDIO_RATE = 48000


def thumbnail(path: Path, time_s: float) -> bytes:
    """A JPEG of the frame on screen at `time_s`."""
    with open_video(path) as container:
        stream = main_stream(container)
        _, frame = next(_frames(path, container, [stream], time_s, time_s))
        picture = _scaled(frame, 180, float(stream.sample_aspect_ratio or 1), VideoReformatter())
    Image.fromarray(picture).save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()


def cut(path: Path, start_s: float, end_s: float, preview: bool = False) -> bytes:
    """H.264 and AAC in an MP4. A `preview` is at most 480 lines high, and quick to make."""
    buffer, scaler = io.BytesIO(), VideoReformatter()
    with open_video(path) as container, av.open(buffer, "w", format="mp4") as out:
        source, sounds = main_stream(container), [s for s in container.streams.audio if s.codec_context][:1]
        aspect = float(source.sample_aspect_ratio or 1)
        side = min(round(source.width * aspect), source.height, 480 if preview else 8192)
        options = {"preset": "ultrafast" if preview else "veryfast", "crf": "23" if preview else "18"}
        video = out.add_stream("libx264", source.guessed_rate or 25, options)
        video.pix_fmt, video.codec_context.time_base = "yuv420p", MILLISECOND
        audio = out.add_stream("aac", AUDIO_RATE, layout="stereo") if sounds else None
        last = -1
        for time_s, frame in _frames(path, container, [source, *sounds], start_s, end_s):
            if isinstance(frame, av.AudioFrame) and audio:
                frame.pts, frame.time_base = round((time_s - start_s) * frame.rate), Fraction(1, frame.rate)
                out.mux(audio.encode(frame) if last >= 0 else [])  # The first picture sets the file's size.
            elif isinstance(frame, av.VideoFrame) and (pts := max(0, round(1000 * (time_s - start_s)))) > last:
                picture = _scaled(frame, side, aspect, scaler)
                picture = np.ascontiguousarray(picture[: len(picture) // 2 * 2, : picture.shape[1] // 2 * 2])
                if last < 0:
                    video.height, video.width = picture.shape[:2]
                shown = av.VideoFrame.from_ndarray(picture, "rgb24")
                shown.pts, shown.time_base, last = pts, MILLISECOND, pts
                out.mux(video.encode(shown))
        out.mux([*video.encode(None), *(audio.encode(None) if audio else [])])
    return buffer.getvalue()


def plays_in_browsers(path: Path) -> bool:
    with open_video(path) as container:
        stream, kind = main_stream(container), path.suffix.lower()
        codecs = {stream.codec_context.codec.canonical_name}
        codecs |= {s.codec_context.codec.canonical_name if s.codec_context else "" for s in container.streams.audio[:1]}
        playable = {".mp4": {"h264", "vp9", "av1", "aac", "mp3"}, ".webm": {"vp8", "vp9", "av1", "opus", "vorbis"}}
        is_plain = stream.pix_fmt in ("yuv420p", "yuvj420p") and abs(start_seconds(container)) < 0.1
        return is_plain and codecs <= playable.get(kind, set())


def _scaled(frame: av.VideoFrame, short_side: int, pixel_aspect: float, scaler: VideoReformatter) -> np.ndarray:
    shown = (frame.width * pixel_aspect, frame.height)
    width, height = (min(round(side * short_side / min(shown)), 16 * short_side) for side in shown)
    return upright(scaler.reformat(frame, width, height, "rgb24", interpolation="BICUBIC").to_ndarray(), frame)


@functools.lru_cache(maxsize=1024)
def _is_joined(path: Path, _version: int) -> bool:
    """Such a file has the same timestamp in several places, so nobody can seek in it."""
    with open_video(path) as container:
        times = FrameTimes(container)
        for packet in container.demux(main_stream(container)):
            times.note(packet)
            if times.joined:
                break
        return times.joined


def _frames(
    path: Path, container: InputContainer, streams: list[Any], start_s: float, end_s: float
) -> Iterator[tuple[float, Any]]:
    """The picture on screen at `start_s`, then every frame of `streams` up to `end_s`, each with its time."""
    origin, video, before, begun = start_seconds(container), streams[0], None, False
    video.thread_type = "AUTO"
    # Formats without an index land near the time asked for, not on the key frame before it.
    margin = 30 if may_jump(container) else 5 * (container.format.name == "avi")
    from_the_top = start_s > margin and may_jump(container) and _is_joined(path, path.stat().st_mtime_ns)
    if start_s > margin and not from_the_top:
        container.seek(int((origin + start_s - margin) / video.time_base), stream=video)
    times = FrameTimes(container)

    def decoded() -> Iterator[Any]:
        wanted, first_s = not from_the_top, origin + start_s - margin
        for packet in container.demux(*streams):
            times.note(packet)
            wanted = wanted or (packet.stream is video and packet.is_keyframe and packet_end(packet) > first_s)
            yield from packet.decode() if wanted else ()

    for frame in decoded():
        time_s = (frame.time or 0) - origin if isinstance(frame, av.AudioFrame) else times.of(frame)
        if isinstance(frame, av.AudioFrame):
            if start_s <= time_s < end_s:
                if not begun and before is not None:
                    begun = True
                    yield start_s, before
                yield time_s, frame
        elif time_s <= start_s:
            before = frame
        else:
            if not begun:
                begun = True
                yield start_s, before or frame
            if time_s >= end_s + len(streams) - 1:  # Sound may be stored a little after its picture.
                return
            if time_s < end_s:
                yield time_s, frame
    if not begun:
        if before is None:
            raise RowError("undecodable", f"no frame at {start_s:.1f} s")
        yield start_s, before
