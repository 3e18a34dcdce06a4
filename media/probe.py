"""What a recording's header says of it."""

import itertools
import re
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from ..base.errors import RowError
from .containers import main_stream, open_video, promised_seconds, start_seconds
from .dates import date_in_header
from .decoding import Decoder
from .pictures import shown_size
from .timecodes import StartTimecode, read_timecode

LIVE_PHOTO_TAG = "com.apple.quicktime.content.identifier"
"""It ties the video to its photo."""
LONGEST_LIVE_PHOTO_S = 10
"""One lasts about 3 s. A longer video has only inherited the tag, in an edit."""
DEFAULT_FRAME_RATE = Fraction(25)
MEASURED_FRAMES = 600
"""How many frames show the rate of a video whose rate varies."""


class Description(NamedTuple):
    """The fields with a default are missing from the headers that release 0.2 stored."""

    duration_s: float
    frame_rate: Fraction
    timecode: str | None
    """Of the first frame, as `01:00:00:00`, or with `;` before the frames if it is drop-frame."""
    recorded: datetime | None
    """Aware, if the file states a time zone."""
    width: int
    """As shown: upright, with square pixels. It is 0 if the recording has only sound."""
    height: int
    has_sound: bool
    start_timecode: StartTimecode | None = None
    picture_start_s: float = 0.0
    picture_end_s: float | None = None
    """The sound may begin before the picture and end after it."""
    rotation: int = 0
    """The degrees by which a player turns the stored picture clockwise."""
    channels: tuple[int, ...] = ()
    """How many each sound track has."""
    sample_rate: int = 48000
    is_live_photo: bool = False
    """Whether it is the few seconds that an iPhone records around a photo."""

    @property
    def has_picture(self) -> bool:
        return self.width > 0


def describe(path: Path) -> Description:
    """Raises `RowError` if no picture can be decoded."""
    with open_video(path) as container:
        stream = main_stream(container)
        decoder = Decoder(container)
        stream.codec_context.thread_type = "SLICE"  # Threads for whole frames would decode several to give one.
        frames = decoder.frames()
        first = next(frames)
        duration_s = promised_seconds(container) or decoder.skim()  # A browser's recording states no duration.
        width, height = shown_size(first.pixels, decoder.pixel_aspect)
        tags = _tags([*container.streams, stream, container])
        frame_rate = nominal_frame_rate(path, stream)
        sounds = _sound_tracks(container)
        return Description(
            duration_s=duration_s,
            frame_rate=frame_rate,
            timecode=tags.get("timecode"),
            recorded=date_in_header(path, tags),
            width=width,
            height=height,
            has_sound=bool(sounds),
            start_timecode=read_timecode(path, container, tags.get("timecode"), frame_rate),
            picture_start_s=max(0.0, first.time_s),
            picture_end_s=_picture_end_s(container, stream),
            rotation=-90 * round(first.pixels.rotation / 90) % 360,
            channels=tuple(sound.channels for sound in sounds),
            sample_rate=sounds[0].sample_rate if sounds else 48000,
            is_live_photo=LIVE_PHOTO_TAG in tags and duration_s <= LONGEST_LIVE_PHOTO_S,
        )


def describe_sound(path: Path) -> Description:
    """The recording as if it had no picture. Raises `RowError` if it has no sound."""
    with open_video(path) as container:
        sounds = _sound_tracks(container)
        duration_s = promised_seconds(container)
        if not sounds or not duration_s:
            raise RowError("undecodable", "holds no picture or sound that can be decoded")
        tags = _tags([*container.streams, container])
        sample_rate = sounds[0].sample_rate
        # A Broadcast WAV file states its start in samples since midnight.
        samples = tags.get("time_reference", "")
        return Description(
            duration_s=duration_s,
            frame_rate=DEFAULT_FRAME_RATE,
            timecode=None,
            recorded=date_in_header(path, tags),
            width=0,
            height=0,
            has_sound=True,
            start_timecode=StartTimecode(int(samples), sample_rate) if samples.isdecimal() and sample_rate else None,
            channels=tuple(sound.channels for sound in sounds),
            sample_rate=sample_rate,
        )


def describe_recording(path: Path) -> Description:
    """A video, or only its sound if it has no picture that can be decoded."""
    try:
        return describe(path)
    except RowError as error:
        if error.reason != "undecodable":
            raise
        return describe_sound(path)


def nominal_frame_rate(path: Path, stream: av.VideoStream) -> Fraction:
    """The rate that the camera was set to.

    Where the rate varies, FFmpeg guesses one that fits every frame's time: 120 for a mix of 30 and 24.
    """
    guessed = Fraction(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
    if stream.average_rate and guessed < 1.05 * float(stream.average_rate):
        return guessed
    with open_video(path) as container:
        packets = itertools.islice(container.demux(container.streams[stream.index]), MEASURED_FRAMES)
        times = sorted({packet.pts * Fraction(packet.time_base) for packet in packets if packet.pts is not None})
    intervals = sorted(later - earlier for earlier, later in itertools.pairwise(times))
    if not intervals:
        return guessed
    # The shortest tenth is left out, since a frame that comes late is followed by one that seems early.
    fastest = 1 / intervals[len(intervals) // 10]
    return guessed if guessed < 1.2 * fastest else Fraction(max(1, round(fastest)))


def _picture_end_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(((stream.start_time or 0) + stream.duration) * stream.time_base) - start_seconds(container)
    # Matroska has only a tag, which counts from timestamp 0.
    match = re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))
    if not match:
        return None
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) - start_seconds(container)


def _sound_tracks(container: InputContainer) -> list[av.AudioCodecContext]:
    return [stream.codec_context for stream in container.streams.audio if stream.codec_context]


def _tags(holders: list) -> dict[str, str]:
    """A later holder's tag replaces an earlier one's."""
    return {name.lower(): value for holder in holders for name, value in holder.metadata.items()}
