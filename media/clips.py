"""Pictures and clips from a video, as a player shows them: upright, progressive, with square pixels, at its times.

`duration_s` is the video's as it was indexed. Without it an MPEG file is read from its start, as it may be joined.
"""

import collections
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
from PIL import Image

from ..base.errors import RowError
from .containers import main_stream, open_video, start_seconds
from .decoding import Decoder, Frame
from .pictures import Painter, shown_size
from .probe import nominal_frame_rate
from .sound import Sound

TICK = Fraction(1, 120_000)
"""The unit of the timestamps that we write. A frame at any standard rate is a whole number of ticks."""
ROUNDING_S = 0.001
"""Hits and Matroska files round times to milliseconds, so a time that is this near a frame's means that frame."""
AUDIO_RATE = 48000
AAC = {"b": "256k", "aac_pns": "0"}
"""By default, FFmpeg spends 128 kb/s and replaces wind and hiss with noise of its own."""
BT709 = 1
FULL_SIZE = 8192
BROWSER_CODECS = {".mp4": {"h264", "vp9", "av1", "aac", "mp3"}, ".webm": {"vp8", "vp9", "av1", "opus", "vorbis"}}


def thumbnail(path: Path, time_s: float, side: int = 180, duration_s: float | None = None) -> bytes:
    """A JPEG of the frame on screen at `time_s`, whose short side is at most `side`."""
    with open_video(path) as container:
        decoder = Decoder(container, duration_s, rough=True)
        on_screen = next(frames_between(decoder, time_s, time_s))
        pixels = next(_deinterlaced([on_screen])).pixels
        picture = Painter().paint(pixels, *_reduced_size(pixels, decoder.pixel_aspect, side))
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


def write_clip(
    path: Path, start_s: float, end_s: float, target: Path | IO[bytes], duration_s: float | None = None
) -> None:
    """H.264 and AAC in an MP4, in constant memory. As in a timeline, each end moves to the nearest frame."""
    sound = Sound(path)
    with open_video(path) as container, _open_mp4(target) as output:
        decoder = Decoder(container, duration_s)
        rate = nominal_frame_rate(path, decoder.stream)
        frames = frames_between(decoder, start_s, end_s, tolerance_s=float(0.5 / rate))
        first = next(frames)
        frames = _held_to_the_end(itertools.chain([first], frames), decoder, end_s, rate)
        pictures = for_encoder(frames, decoder.pixel_aspect, FULL_SIZE, origin_s=first.time_s)
        first_picture = next(pictures)

        video = add_h264(output, first_picture, rate, {"preset": "veryfast", "crf": "18"})
        packets = [_encoded(video, itertools.chain([first_picture], pictures))]
        if sound.tracks:
            audio = output.add_stream("aac", AUDIO_RATE, AAC, layout="stereo")
            length_s = float(max(1, round((end_s - first.time_s) * rate)) / rate)
            packets.append(_encoded(audio, sound.frames(first.time_s, first.time_s + length_s, AUDIO_RATE)))
        for packet in heapq.merge(*packets, key=lambda packet: float((packet.dts or 0) * packet.time_base)):
            output.mux(packet)


def write_sound(path: Path, start_s: float, end_s: float, target: Path | IO[bytes]) -> None:
    """AAC in an MP4, for a recording without a picture."""
    sound = Sound(path)
    with _open_mp4(target) as output:
        audio = output.add_stream("aac", AUDIO_RATE, AAC, layout="stereo")
        for packet in _encoded(audio, sound.frames(start_s, end_s, AUDIO_RATE)):
            output.mux(packet)


def plays_in_browsers(path: Path) -> bool:
    """Whether every browser plays the file as it is, with the sound and the times that we use."""
    default_sound = Sound(path).tracks[:1]
    with open_video(path) as container:
        picture = main_stream(container).codec_context
        first_sound = container.streams.audio[:1]
        if [stream.index for stream in first_sound] != default_sound:
            return False
        codecs = {picture.codec.canonical_name, *(stream.codec_context.codec.canonical_name for stream in first_sound)}
        return (
            codecs <= BROWSER_CODECS.get(path.suffix.lower(), set())
            and picture.pix_fmt in ("yuv420p", "yuvj420p")
            and not is_interlaced(picture)
            and abs(start_seconds(container)) < 0.1
        )


def is_interlaced(picture: av.VideoCodecContext) -> bool:
    return picture.field_order > 1  # 0 is unknown, and 1 is progressive.


def add_h264(output: OutputContainer, first: av.VideoFrame, rate: Fraction, options: dict[str, str]) -> av.VideoStream:
    """A stream for what `for_encoder` gives."""
    video = output.add_stream("libx264", rate, options)
    context = video.codec_context
    context.width = first.width
    context.height = first.height
    context.pix_fmt = "yuv420p"
    context.time_base = TICK
    context.colorspace = context.color_primaries = context.color_trc = BT709
    return video


def frames_between(decoder: Decoder, start_s: float, end_s: float, tolerance_s: float = ROUNDING_S) -> Iterator[Frame]:
    """The frame on screen at `start_s`, and the others before `end_s`.

    A frame that begins up to `tolerance_s` from either time counts as beginning at it.
    """
    frames = decoder.frames(start_s, lambda _, until_s: until_s > start_s)
    on_screen = None
    later: list[Frame] = []
    for frame in frames:
        if frame.time_s > start_s + tolerance_s:
            later.append(frame)
            break
        on_screen = frame
    if on_screen is None and not later:
        raise RowError("undecodable", f"no frame at {start_s:.1f} s")

    # A picture that begins late stands in for the time before it.
    first = on_screen or later[0]
    yield first if abs(first.time_s - start_s) <= tolerance_s else first._replace(time_s=start_s)
    yield from itertools.takewhile(lambda frame: frame.time_s < end_s - tolerance_s, itertools.chain(later, frames))


def for_encoder(frames: Iterable[Frame], pixel_aspect: float, side: int, origin_s: float) -> Iterator[av.VideoFrame]:
    """BT.709 frames of one even size, whose short side is at most `side`, timed in ticks from `origin_s`."""
    painter = Painter()
    converter = VideoReformatter()
    size = None
    last_pts = -1
    for frame in _deinterlaced(frames):
        pts = round((frame.time_s - origin_s) / TICK)
        if pts <= last_pts:
            continue
        size = size or _reduced_size(frame.pixels, pixel_aspect, side)
        picture = _padded(painter, frame.pixels, pixel_aspect, size)
        rgb = av.VideoFrame.from_bytes(picture.tobytes(), *size, "rgba")
        yuv = converter.reformat(rgb, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range="MPEG")
        yuv.pts = last_pts = pts
        yuv.time_base = TICK
        yield yuv


def _open_mp4(target: Path | IO[bytes]) -> OutputContainer:
    return av.open(f"file:{target.absolute()}" if isinstance(target, Path) else target, "w", format="mp4")


def _encoded(stream: av.VideoStream | av.AudioStream, frames: Iterable) -> Iterator[av.Packet]:
    for frame in frames:
        yield from stream.encode(frame)
    yield from stream.encode(None)


def _reduced_size(pixels: av.VideoFrame, pixel_aspect: float, side: int) -> tuple[int, int]:
    width, height = shown_size(pixels, pixel_aspect)
    scale = min(1, side / min(width, height))
    return _even(width * scale), _even(height * scale)


def _even(length: float) -> int:
    return max(2, round(length) // 2 * 2)


def _padded(painter: Painter, pixels: av.VideoFrame, pixel_aspect: float, size: tuple[int, int]) -> Image.Image:
    """A broadcast may change its shape at any frame. The picture then gets black bars, and is not stretched."""
    width, height = shown_size(pixels, pixel_aspect)
    scale = min(size[0] / width, size[1] / height)
    fitted = max(1, round(width * scale)), max(1, round(height * scale))
    if size[0] - fitted[0] <= 4 and size[1] - fitted[1] <= 4:  # The same shape, but for rounding to even sizes.
        return painter.paint(pixels, *size)
    canvas = Image.new("RGBX", size, "black")
    canvas.paste(painter.paint(pixels, *fitted), ((size[0] - fitted[0]) // 2, (size[1] - fitted[1]) // 2))
    return canvas


def _held_to_the_end(frames: Iterable[Frame], decoder: Decoder, end_s: float, rate: Fraction) -> Iterator[Frame]:
    """A screen recording has no frames while nothing changes, and a clip would end with its last one."""
    frame = None
    for frame in frames:
        yield frame
    last_s = min(end_s, decoder.end_s) - float(1 / rate)
    if frame and last_s > frame.time_s + max(0.1, 1 / rate):
        yield frame._replace(time_s=last_s)


def _deinterlaced(frames: Iterable[Frame]) -> Iterator[Frame]:
    """A broadcast may change its size, or between interlaced and progressive, at any frame."""

    def layout(frame: Frame) -> tuple[bool, int, int, str]:
        return frame.pixels.interlaced_frame, frame.pixels.width, frame.pixels.height, frame.pixels.format.name

    for (interlaced, width, height, pixel_format), alike in itertools.groupby(frames, layout):
        if interlaced:
            yield from _through_bwdif(alike, width, height, pixel_format)
        else:
            yield from alike


def _through_bwdif(frames: Iterable[Frame], width: int, height: int, pixel_format: str) -> Iterator[Frame]:
    graph = av.filter.Graph()
    graph.threads = 1  # Its threads would live until Python collects the graph, which refers to itself.
    source = graph.add_buffer(width=width, height=height, format=pixel_format, time_base=TICK)
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    waiting: collections.deque[Frame] = collections.deque()

    def finished() -> Iterator[Frame]:
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while waiting:
                pixels = graph.vpull()
                yield waiting.popleft()._replace(pixels=pixels)

    for frame in frames:
        waiting.append(frame)
        graph.vpush(frame.pixels)
        yield from finished()
    graph.vpush(None)
    yield from finished()
