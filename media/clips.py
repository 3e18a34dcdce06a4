"""Pictures and clips from a video, as a player shows them: upright, progressive, with square pixels, at its times.

`duration_s` is the video's as it was indexed. Without it an MPEG file is read from its start, as it may be joined.
"""

import contextlib
import heapq
import io
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import av.filter
from av.container import OutputContainer
from av.video.reformatter import Colorspace, VideoReformatter

from ..base.errors import RowError
from .containers import main_stream, open_video, start_seconds
from .decoding import Decoder, Frame
from .pictures import Painter, shown_size
from .sound import Sound

MILLISECOND = Fraction(1, 1000)
AUDIO_RATE = 48000
AAC = {"b": "256k", "aac_pns": "0"}
"""By default, FFmpeg spends 128 kb/s and replaces wind and hiss with noise of its own."""
BT709 = 1


def thumbnail(path: Path, time_s: float, side: int = 180, duration_s: float | None = None) -> bytes:
    """A JPEG of the frame on screen at `time_s`, whose short side is at most `side`."""
    with open_video(path) as container:
        decoder = Decoder(container, duration_s, rough=True)
        frame = next(_deinterlaced(itertools.islice(_shown(decoder, time_s, time_s), 1))).pixels
        picture = Painter().paint(frame, *_size(frame, decoder.pixel_aspect, side))
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()


def write_clip(
    path: Path, start_s: float, end_s: float, target: Path | IO[bytes], duration_s: float | None = None
) -> None:
    """H.264 and AAC in an MP4, in constant memory."""
    sound, name = Sound(path), f"file:{target.absolute()}" if isinstance(target, Path) else target
    with open_video(path) as container, av.open(name, "w", format="mp4") as out:
        decoder = Decoder(container, duration_s)
        pictures = clip_frames(decoder, start_s, end_s, 8192)
        first = next(pictures)
        video = add_h264(out, decoder, first, {"preset": "veryfast", "crf": "18"})
        audio = out.add_stream("aac", AUDIO_RATE, AAC, layout="stereo") if sound.tracks else None
        sounds = sound.frames(start_s, end_s, AUDIO_RATE) if audio else ()
        for frame in heapq.merge([first], pictures, sounds, key=lambda frame: frame.time or 0):
            out.mux(video.encode(frame) if isinstance(frame, av.VideoFrame) else audio.encode(frame) if audio else [])
        out.mux([*video.encode(None), *(audio.encode(None) if audio else [])])


def add_h264(out: OutputContainer, decoder: Decoder, first: av.VideoFrame, options: dict[str, str]) -> av.VideoStream:
    """A stream for what `clip_frames` gives."""
    video = out.add_stream("libx264", decoder.stream.guessed_rate or 25, options)
    video.width, video.height, video.pix_fmt = first.width, first.height, "yuv420p"
    context = video.codec_context
    context.time_base, context.colorspace, context.color_primaries, context.color_trc = MILLISECOND, *[BT709] * 3
    return video


def clip_frames(decoder: Decoder, start_s: float, end_s: float, side: int) -> Iterator[av.VideoFrame]:
    """For an encoder: BT.709, of one even size whose short side is at most `side`, timed in milliseconds from 0."""
    painter, converter, size, last = Painter(), VideoReformatter(), None, -1
    for frame in _held_to_the_end(_deinterlaced(_shown(decoder, start_s, end_s)), decoder, end_s):
        if (pts := round(1000 * (frame.time_s - start_s))) > last:
            size = size or _size(frame.pixels, decoder.pixel_aspect, side)
            painted = av.VideoFrame.from_bytes(painter.paint(frame.pixels, *size).tobytes(), *size, "rgba")
            shown = converter.reformat(
                painted, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range="MPEG"
            )
            shown.pts, shown.time_base, last = pts, MILLISECOND, pts
            yield shown


def plays_in_browsers(path: Path) -> bool:
    sound = Sound(path)
    with open_video(path) as container:
        stream, first_sound = main_stream(container), container.streams.audio[:1]
        if [s.index for s in first_sound] != sound.tracks[:1]:
            return False
        codecs = {s.codec_context.codec.canonical_name for s in (stream, *first_sound)}
        playable = {".mp4": {"h264", "vp9", "av1", "aac", "mp3"}, ".webm": {"vp8", "vp9", "av1", "opus", "vorbis"}}
        is_plain = stream.pix_fmt in ("yuv420p", "yuvj420p") and abs(start_seconds(container)) < 0.1
        is_progressive = stream.codec_context.field_order < 2
        return is_plain and is_progressive and codecs <= playable.get(path.suffix.lower(), set())


def _size(frame: av.VideoFrame, pixel_aspect: float, side: int) -> tuple[int, int]:
    shown = shown_size(frame, pixel_aspect)
    width, height = (max(2, round(length * min(1, side / min(shown))) // 2 * 2) for length in shown)
    return width, height


def _shown(decoder: Decoder, start_s: float, end_s: float) -> Iterator[Frame]:
    """The frame on screen at `start_s`, as of that time, and the others before `end_s`."""
    frames, before, begun = decoder.frames(start_s, lambda _, until_s: until_s > start_s), None, False
    for frame in frames:
        if frame.time_s <= start_s + 1e-6:
            before = frame
            continue
        if not begun:
            begun = True
            yield (before or frame)._replace(time_s=start_s)
        if frame.time_s >= end_s:
            return
        yield frame
    if not begun:
        if before is None:
            raise RowError("undecodable", f"no frame at {start_s:.1f} s")
        yield before._replace(time_s=start_s)


def _held_to_the_end(frames: Iterable[Frame], decoder: Decoder, end_s: float) -> Iterator[Frame]:
    """A screen recording has no frames while nothing changes, and a clip would end with its last one."""
    frame = None
    for frame in frames:
        yield frame
    last_s = min(end_s, decoder.end_s) - 1 / (decoder.stream.guessed_rate or 25)
    if frame and last_s > frame.time_s + 0.1:
        yield frame._replace(time_s=last_s)


def _deinterlaced(frames: Iterable[Frame]) -> Iterator[Frame]:
    """A broadcast may change its size, or between interlaced and progressive, at any frame."""

    def kind(frame: Frame) -> tuple[bool, int, int, str]:
        return frame.pixels.interlaced_frame, frame.pixels.width, frame.pixels.height, frame.pixels.format.name

    for (interlaced, width, height, pixel_format), alike in itertools.groupby(frames, kind):
        if not interlaced:
            yield from alike
            continue
        graph, waiting = av.filter.Graph(), []
        graph.threads = 1  # Its threads would live until Python collects the graph, which refers to itself.
        source = graph.add_buffer(width=width, height=height, format=pixel_format, time_base=MILLISECOND)
        graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        for frame in itertools.chain(alike, [None]):
            waiting += [frame] if frame else []
            graph.vpush(frame.pixels if frame else None)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                while waiting:
                    pixels = graph.vpull()
                    yield waiting.pop(0)._replace(pixels=pixels)
