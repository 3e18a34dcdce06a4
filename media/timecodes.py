"""Timecodes: how frames are numbered, and where a file's numbering starts."""

import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from .boxes import boxes

if TYPE_CHECKING:
    from av.container import InputContainer

SAMPLE_DESCRIPTION = (b"mdia", b"minf", b"stbl", b"stsd")
"""The nested boxes of an MP4 or MOV track that say what its samples are."""
TMCD_FIELDS = struct.Struct(">28xIIIB")
"""In a timecode track's `stsd` box: the flags, the time scale, a frame's duration and the frames in a second."""
DROP_FRAME_FLAG = 1


class Timebase(NamedTuple):
    """A frame rate, and the way in which its frames are numbered."""

    rate: Fraction
    drop_frame: bool = False

    @property
    def nominal_rate(self) -> int:
        """The frames in one second of timecode: 30 at 29.97."""
        return max(1, round(self.rate))

    @property
    def _dropped_per_minute(self) -> int:
        """Drop-frame timecode skips this many numbers at the start of each minute, except every tenth."""
        return self.nominal_rate // 15 if self.drop_frame else 0

    @property
    def frames_per_day(self) -> int:
        return self.to_frames("24:00:00:00")

    def to_frames(self, label: str) -> int:
        hours, minutes, seconds, frames = map(int, re.findall(r"\d+", label))
        minutes += 60 * hours
        dropped = self._dropped_per_minute * (minutes - minutes // 10)
        return (60 * minutes + seconds) * self.nominal_rate + frames - dropped

    def to_label(self, frames: int) -> str:
        """The hours go on past 23."""
        full_minute = 60 * self.nominal_rate
        short_minute = full_minute - self._dropped_per_minute
        ten_minute_blocks, rest = divmod(frames, full_minute + 9 * short_minute)
        short_minutes = 9 * ten_minute_blocks + max(0, rest - self._dropped_per_minute) // short_minute
        seconds, frame = divmod(frames + short_minutes * self._dropped_per_minute, self.nominal_rate)
        minutes, second = divmod(seconds, 60)
        hour, minute = divmod(minutes, 60)
        separator = ";" if self.drop_frame else ":"
        return f"{hour:02}:{minute:02}:{second:02}{separator}{frame:02}"


class StartTimecode(NamedTuple):
    """The timecode of a file's first frame, in frames or samples since midnight."""

    since_midnight: int
    per_second: int
    """How many of these make a second. It need not be the picture's rate: 50p often has timecode at 25."""
    drop_frame: bool = False
    is_sony_metadata: bool = False
    """Whether it is stored only in Sony's `rtmd` track, which some editing programs do not read."""


def parse_timecode(label: str | None, frame_rate: Fraction) -> StartTimecode | None:
    """From a label such as `01:00:00;02` that counts the picture's frames."""
    match = re.fullmatch(r"\d\d:\d\d:\d\d([:;.])\d+", label or "")
    if not match:
        return None
    per_second = Timebase(frame_rate).nominal_rate
    drop_frame = match[1] != ":" and _can_drop_frames(per_second)
    return StartTimecode(Timebase(frame_rate, drop_frame).to_frames(match[0]), per_second, drop_frame)


def read_timecode(
    path: Path, container: "InputContainer", label: str | None, frame_rate: Fraction
) -> StartTimecode | None:
    """`label` is FFmpeg's `timecode` tag.

    A timecode track is read directly, because the tag does not state its rate, and is missing if a flag is invalid.
    """
    labelled = parse_timecode(label, frame_rate)
    if "mov" not in container.format.name or not container.streams.data:
        return labelled
    with path.open("rb") as file:
        descriptions = list(_sample_descriptions(file))
        for stream, description in zip(container.streams, descriptions, strict=False):
            if _sample_type(description) == b"tmcd" and len(description) >= TMCD_FIELDS.size and stream.index_entries:
                file.seek(stream.index_entries[0].pos)
                return _from_timecode_track(description, int.from_bytes(file.read(4))) or labelled
    if labelled and b"rtmd" in map(_sample_type, descriptions):
        return labelled._replace(is_sony_metadata=True)
    return labelled


def _can_drop_frames(per_second: int) -> bool:
    return per_second % 30 == 0


def _from_timecode_track(description: bytes, count: int) -> StartTimecode | None:
    flags, time_scale, frame_duration, per_second = TMCD_FIELDS.unpack_from(description)
    if not per_second and frame_duration:
        per_second = round(time_scale / frame_duration)
    if not per_second:
        return None
    return StartTimecode(count, per_second, bool(flags & DROP_FRAME_FLAG) and _can_drop_frames(per_second))


def _sample_type(description: bytes) -> bytes:
    return description[12:16]


def _sample_descriptions(file: IO[bytes]) -> Iterator[bytes]:
    """The start of each track's `stsd` box, in the order of FFmpeg's streams."""
    whole_file = range(file.seek(0, 2))
    for track in boxes(file, whole_file, (b"moov", b"trak")):
        box = next(boxes(file, track, SAMPLE_DESCRIPTION), range(0))
        file.seek(box.start)
        yield file.read(min(len(box), TMCD_FIELDS.size))
