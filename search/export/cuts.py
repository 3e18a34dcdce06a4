"""A cut is a span of one file that is to be exported. A cut that cannot be used is left out, and the others go on."""

import json
import logging
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ...base.errors import RowError, UserError
from ...media.timecodes import StartTimecode, parse_timecode
from ..catalog.records import HEADER_VERSION

if TYPE_CHECKING:
    from ...media.probe import Description
    from ..results import Hit

log = logging.getLogger(__name__)


class Cut(NamedTuple):
    video: Path
    start_s: float
    end_s: float
    name: str = ""
    """Its name in a timeline. By default the file's."""
    description: "Description | None" = None
    """The header that the library stored, which serves while the file is offline."""
    duration_s: float | None = None
    """Of the whole video, as it was indexed."""


class Choice(Protocol):
    """A span of a library's video that a user wants: a hit, or a select."""

    @property
    def video_id(self) -> str: ...
    @property
    def video(self) -> Path | None: ...
    @property
    def start_s(self) -> float: ...
    @property
    def end_s(self) -> float: ...


FindCut = Callable[[str, float, float, str, Path | None], Cut]
"""`Library.cut`: from a video's id, a span, a name and the preferred copy of the file."""


class LeftOut(NamedTuple):
    number: int
    """Its place among the choices, from 1."""
    reason: str
    is_gone: bool = False
    """Whether its video is no longer in the library."""


def worth_keeping(hits: Sequence["Hit"]) -> list["Hit"]:
    """The good hits or, if there is none, all."""
    return [hit for hit in hits if not hit.weak] or list(hits)


def find_cuts(choices: Sequence[Choice], find_cut: FindCut) -> tuple[dict[int, Cut], list[LeftOut]]:
    """The cut of each choice whose video is still in the library, by the choice's number."""
    cuts, left_out = {}, []
    for number, choice in enumerate(choices, 1):
        try:
            cuts[number] = find_cut(choice.video_id, choice.start_s, choice.end_s, _name_of(choice), choice.video)
        except UserError as error:
            if isinstance(error, OSError):  # The library itself cannot be read.
                raise
            reason = f"{choice.video.name}: {error}" if choice.video else str(error)
            left_out.append(LeftOut(number, reason, is_gone=True))
    return cuts, left_out


def _name_of(choice: Choice) -> str:
    """A select has a name, and a hit is named by its query."""
    events = getattr(choice, "events", [])
    return getattr(choice, "name", "") or ", then ".join(event.text for event in events)


def describe_cut(cut: Cut) -> "Description":
    """The file is read again if it can be, since an older release stored less of its header."""
    from ...media.probe import describe_recording

    try:
        return describe_recording(cut.video)
    except RowError as error:
        if cut.description is None:
            raise UserError(f"{cut.video}: {error}") from error
        return cut.description


def report_left_out(left_out: Sequence[LeftOut], total: int) -> None:
    """Warn of each. It is an error only if nothing else remains."""
    left_out = sorted(left_out)
    if left_out and len(left_out) == total:
        raise UserError(f"nothing could be exported; {left_out[0].reason}")
    for cut in left_out:
        log.warning("left out number %d: %s", cut.number, cut.reason)


def to_header(description: "Description") -> str:
    """The description as the catalog stores it."""
    return json.dumps(description._replace(recorded=None)._asdict() | {"version": HEADER_VERSION}, default=str)


def from_header(header: str) -> "Description":
    from ...media.probe import Description

    fields = json.loads(header)
    fields.pop("version", None)
    stored = Description(**fields)
    frame_rate = Fraction(stored.frame_rate)
    if stored.start_timecode:
        start_timecode = StartTimecode(*stored.start_timecode)
    else:
        start_timecode = parse_timecode(stored.timecode, frame_rate)
    # Release 0.2 stored only whether there is sound.
    channels = tuple(stored.channels) or ((2,) if stored.has_sound else ())
    return stored._replace(frame_rate=frame_rate, start_timecode=start_timecode, channels=channels)
