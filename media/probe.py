"""What a video's header says of it."""

import contextlib
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from .containers import main_stream, open_video, promised_seconds
from .decoding import Decoder
from .pictures import shown_size

DATE_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date_recorded", "modification_date", "date")
"""Best first. Apple's keeps the time zone and outlasts an edit."""


class Description(NamedTuple):
    duration_s: float
    frame_rate: Fraction
    timecode: str | None
    """Of the first frame, as `01:00:00:00`, or with `;` before the frames if it is drop-frame."""
    recorded: datetime | None
    """Aware, if the file states a time zone."""
    width: int
    """As shown: upright, with square pixels."""
    height: int
    has_sound: bool


def describe(path: Path) -> Description:
    with open_video(path) as container:
        stream, decoder = main_stream(container), Decoder(container)
        stream.thread_type = "SLICE"  # Threads for whole frames would decode several to give one.
        frames = decoder.frames()
        first = next(frames).pixels
        if not (duration_s := promised_seconds(container)):  # A browser's recording states none.
            duration_s = decoder.skim()
        width, height = shown_size(first, decoder.pixel_aspect)
        holders = [*container.streams, stream, container]
        tags = {name.lower(): value for holder in holders for name, value in holder.metadata.items()}
        rate = Fraction(stream.guessed_rate or stream.average_rate or 25)
        has_sound = any(sound.codec_context for sound in container.streams.audio)
        return Description(duration_s, rate, tags.get("timecode"), _recorded(tags), width, height, has_sound)


def _recorded(tags: dict[str, str]) -> datetime | None:
    for name in DATE_TAGS:
        with contextlib.suppress(KeyError, ValueError):
            # A camera whose clock was never set writes the start of an epoch.
            if 1970 < (date := datetime.fromisoformat(tags[name])).year < 2200:
                return date
    return None
