"""Lays cuts end to end. From here on, every time is a whole number of frames or an exact fraction.

`timelines.py` passes the `Sequence` to a format's writer. A master's facts come from `media/probe.py`.
"""

import collections
import enum
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from ...media.timecodes import Timebase
from .cuts import Cut
from .programs import Program

if TYPE_CHECKING:
    from ...media.probe import Description

DROP_FRAME_RATES = (Fraction(30000, 1001), Fraction(60000, 1001))
STANDARD_RATES = (Fraction(24000, 1001), *DROP_FRAME_RATES, *map(Fraction, (24, 25, 30, 48, 50, 60)))
"""The rates at which timecode exists."""
DEFAULT_TIMEBASE = Timebase(Fraction(30))
DEFAULT_SIZE = (1920, 1080)
NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
"""What breaks a line, or cannot stand in XML."""


class Counting(enum.Enum):
    """The frames in which a format states where a clip begins and ends in its master."""

    MASTER = enum.auto()
    SEQUENCE = enum.auto()
    TIMECODE = enum.auto()
    """The master's if it has a standard rate, and otherwise the sequence's."""


@dataclass(frozen=True)
class Master:
    """An original file. One with only sound is counted in the sequence's frames."""

    path: Path
    description: "Description"
    timebase: Timebase
    origin_s: Fraction
    """The time of its start timecode."""
    frame_count: int

    @property
    def duration_s(self) -> Fraction:
        return self.frame_count / self.timebase.rate

    def first_frame(self, timebase: Timebase) -> int:
        """Its start timecode as a count of frames."""
        if timebase.rate == self.timebase.rate:
            return round(self.origin_s * timebase.rate)
        # At another rate the timecode keeps its hours, minutes and seconds.
        seconds = self.first_frame(self.timebase) // self.timebase.nominal_rate
        return seconds * timebase.nominal_rate


@dataclass(frozen=True)
class Clip:
    name: str
    master: Master
    timebase: Timebase
    """What `source` is counted in."""
    source: range
    """Its frames, from the start of the master."""
    record: range
    """Its frames, from the start of the sequence."""


@dataclass(frozen=True)
class Sequence:
    name: str
    program: Program
    timebase: Timebase
    width: int
    height: int
    clips: list[Clip]

    @property
    def first_frame(self) -> int:
        return self.timebase.to_frames("01:00:00:00")

    @property
    def frame_count(self) -> int:
        return self.clips[-1].record.stop


def most_common_timebase(descriptions: list["Description"]) -> Timebase:
    timebases = _sequence_timebases(descriptions)
    return collections.Counter(timebases).most_common(1)[0][0]


def fastest_timebase(descriptions: list["Description"]) -> Timebase:
    return max(_sequence_timebases(descriptions), key=lambda timebase: timebase.rate)


def lay_out(
    cuts: list[tuple[Cut, "Description"]],
    name: str,
    program: Program,
    timebase: Timebase,
    counting: Counting,
    handles_s: float,
) -> Sequence:
    """Each cut is `handles_s` longer at both ends, where its master allows."""
    clips = []
    position = 0
    for cut, description in cuts:
        master = _master(cut.video, description, program, timebase)
        frames = _nearest_frames(master, cut.start_s - handles_s, cut.end_s + handles_s)
        has_timecode = master.timebase.rate in STANDARD_RATES
        if counting is Counting.MASTER or (counting is Counting.TIMECODE and has_timecode):
            counted_in = master.timebase
        else:
            counted_in = timebase
        source = _frames_within(frames, master.timebase.rate, counted_in.rate, counting)
        length = max(1, len(source) * timebase.rate // counted_in.rate)
        record = range(position, position + length)
        clips.append(Clip(as_text(cut.name or cut.video.name), master, counted_in, source, record))
        position = record.stop
    sizes = [(description.width, description.height) for _, description in cuts if description.has_picture]
    width, height = collections.Counter(sizes or [DEFAULT_SIZE]).most_common(1)[0][0]
    return Sequence(as_text(name), program, timebase, width, height, clips)


def as_text(name: str | Path) -> str:
    """As one line that every format can hold."""
    return NOT_TEXT.sub(" ", str(name))


def _timebase(description: "Description") -> Timebase:
    # Matroska's millisecond timestamps make 30000/1001 read as 2997/100.
    nearest = min(STANDARD_RATES, key=lambda rate: abs(rate - description.frame_rate))
    is_standard = abs(nearest / description.frame_rate - 1) < 3e-4
    timebase = Timebase(nearest if is_standard else description.frame_rate)
    timecode = description.start_timecode
    if timecode and timecode.drop_frame and timebase.nominal_rate % 30 == 0:
        return timebase._replace(drop_frame=True)
    return timebase


def _sequence_timebases(descriptions: list["Description"]) -> list[Timebase]:
    """The standard timebases among the pictures. A phone may number 30 fps as drop-frame, but a sequence may not."""
    timebases = [_timebase(description) for description in descriptions if description.has_picture]
    standard = [
        Timebase(rate, drop_frame and rate in DROP_FRAME_RATES)
        for rate, drop_frame in timebases
        if rate in STANDARD_RATES
    ]
    return standard or [DEFAULT_TIMEBASE]


def _master(path: Path, description: "Description", program: Program, sequence_timebase: Timebase) -> Master:
    timebase = _timebase(description) if description.has_picture else sequence_timebase
    timecode = description.start_timecode
    if timecode is None or (timecode.is_sony_metadata and not program.reads_sony_timecode):
        origin_s = Fraction(0)
    elif description.has_picture:
        # A second of timecode is 30 frames at 29.97 too, and so lasts a little longer than a second.
        first_frame = timecode.since_midnight * timebase.nominal_rate // timecode.per_second
        origin_s = first_frame / timebase.rate
    else:
        origin_s = Fraction(timecode.since_midnight, timecode.per_second)

    if description.has_picture:
        length_s = (description.picture_end_s or description.duration_s) - description.picture_start_s
        frame_count = round(length_s * timebase.rate)
    else:
        frame_count = math.floor(description.duration_s * timebase.rate + 1e-6)
    return Master(path.absolute(), description, timebase, origin_s, max(1, frame_count))


def _nearest_frames(master: Master, start_s: float, end_s: float) -> range:
    """At least one frame, and none outside the master."""

    def nearest(time_s: float) -> int:
        return math.floor((time_s - master.description.picture_start_s) * master.timebase.rate + 0.5)

    start = min(max(0, nearest(start_s)), master.frame_count - 1)
    end = min(max(start + 1, nearest(end_s)), master.frame_count)
    return range(start, end)


def _frames_within(frames: range, rate: Fraction, new_rate: Fraction, counting: Counting) -> range:
    """The frames at `new_rate` that show only `frames`, so that none comes from the shot before or after."""
    scale = new_rate / rate
    start = math.ceil(frames.start * scale)
    end = math.floor(frames.stop * scale)
    if counting is Counting.SEQUENCE:  # MLT shows a master's nearest frame, so each one comes half a frame early.
        end = min(end, math.ceil((frames.stop - Fraction(1, 2)) * scale))
    if end <= start:  # The cut is shorter than one frame at the new rate.
        start = math.floor(frames.start * scale)
        end = start + 1
    return range(start, end)
