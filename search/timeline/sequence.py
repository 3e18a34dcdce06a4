"""Lays cuts end to end, and counts them in their masters' own frames and timecodes."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...base.errors import RowError, UserError

if TYPE_CHECKING:
    from ...media.probe import Description

DROP_RATES = (Fraction(30000, 1001), Fraction(60000, 1001))
SMPTE_RATES = (Fraction(24000, 1001), *DROP_RATES, *map(Fraction, (24, 25, 30, 48, 50, 60)))


class Cut(NamedTuple):
    video: Path
    start_s: float
    end_s: float
    name: str = ""
    """By default the file's."""
    description: "Description | None" = None
    """With it the file is not opened, so it may be offline."""


class Timebase(NamedTuple):
    rate: Fraction
    drop: bool

    def frames(self, timecode: str) -> int:
        """OpenTimelineIO's own parser refuses rates such as a phone's 120."""
        hours, minutes, seconds, frames = map(int, re.findall(r"\d+", timecode))
        minutes, nominal = 60 * hours + minutes, round(self.rate)
        return (60 * minutes + seconds) * nominal + frames - self.drop * nominal // 15 * (minutes - minutes // 10)

    def timecode(self, frames: int) -> str:
        from opentimelineio.opentime import RationalTime

        return RationalTime(frames, float(self.rate)).to_timecode(float(self.rate), self.drop)


@dataclass(frozen=True)
class Master:
    path: Path
    base: Timebase
    first: int
    """The frame count of its start timecode."""
    length: int
    width: int
    height: int
    has_sound: bool


@dataclass(frozen=True)
class Event:
    """`source` counts in the master's frames from timecode 0, and `record` in the edit's from its start."""

    name: str
    master: Master
    source: range
    record: range


@dataclass(frozen=True)
class Edit:
    name: str
    base: Timebase
    width: int
    height: int
    events: list[Event]

    @property
    def first(self) -> int:
        return self.base.frames("01:00:00:00")


def lay_out(cuts: Sequence[Cut], name: str, handles_s: float, smpte: bool, fastest: bool) -> Edit:
    """The edit has the rate of most cuts, or the `fastest`. With `smpte`, a master at an odd rate counts in it too."""
    described = {path: _describe(path, known) for path, known in {c.video: c.description for c in cuts}.items()}
    own = {path: _master(path, description) for path, description in described.items()}
    bases = collections.Counter(base for cut in cuts if (base := own[cut.video].base).rate in SMPTE_RATES)
    base = max(bases, key=lambda b: b.rate if fastest else bases[b], default=Timebase(Fraction(30), False))
    events: list[Event] = []
    for cut in cuts:
        master = own[cut.video]
        if smpte and master.base.rate not in SMPTE_RATES:
            master = _counted_in(base, master)
        rate = master.base.rate
        start = min(max(0, round((cut.start_s - handles_s) * rate)), master.length - 1)
        end = min(max(start + 1, round((cut.end_s + handles_s) * rate)), master.length)
        at = events[-1].record.stop if events else 0
        record = range(at, at + max(1, (end - start) * base.rate // rate))
        source = range(master.first + start, master.first + end)
        events.append(Event(as_text(cut.name or cut.video.name), master, source, record))
    width, height = collections.Counter((e.master.width, e.master.height) for e in events).most_common(1)[0][0]
    return Edit(as_text(name), base, width, height, events)


def as_text(name: str | Path) -> str:
    """One line, without what XML cannot hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", str(name))


def _describe(path: Path, known: "Description | None") -> "Description":
    from ...media.probe import describe

    try:
        return known or describe(path)
    except RowError as error:
        raise UserError(f"{path}: {error}; a timeline needs its frame rate and timecode") from error


def _master(path: Path, description: "Description") -> Master:
    # Matroska's millisecond timestamps make 30000/1001 read as 2997/100.
    nearest = min(SMPTE_RATES, key=lambda rate: abs(rate - description.frame_rate))
    rate = nearest if abs(nearest / description.frame_rate - 1) < 3e-4 else description.frame_rate
    stated = re.fullmatch(r"\d\d:\d\d:\d\d([:;.])\d+", description.timecode or "")
    base = Timebase(rate, bool(stated and stated[1] != ":" and rate in DROP_RATES))
    first, length = base.frames(stated[0]) if stated else 0, max(1, round(description.duration_s * rate))
    return Master(path.absolute(), base, first, length, description.width, description.height, description.has_sound)


def _counted_in(base: Timebase, master: Master) -> Master:
    first = master.first // round(master.base.rate) * round(base.rate)
    length = max(1, master.length * base.rate // master.base.rate)
    return Master(master.path, Timebase(base.rate, False), first, length, master.width, master.height, master.has_sound)
