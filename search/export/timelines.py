"""The timeline formats. One is chosen by a file's name, and written for one editing program.

`cuts.py` finds each choice's file, `sequence.py` lays the cuts out in frames, and a format's own module writes that.
"""

import math
from collections import abc
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...base import limits
from ...base.errors import UserError
from ...media.timecodes import Timebase
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from .cuts import Choice, Cut, FindCut, LeftOut, describe_cut, find_cuts, report_left_out
from .edl import write_edl
from .fcpxml import write_fcpxml
from .mlt import write_mlt
from .otio import write_otio
from .programs import PROGRAMS, Program
from .sequence import NOT_TEXT, Counting, Sequence, fastest_timebase, lay_out, most_common_timebase
from .spreadsheet import write_csv
from .xmeml import write_xmeml

if TYPE_CHECKING:
    from ...media.probe import Description


class Format(NamedTuple):
    write: abc.Callable[[Sequence], str]
    usual_program: str
    counting: Counting
    choose_timebase: abc.Callable[[list["Description"]], Timebase] = most_common_timebase
    has_urls: bool = True
    """Whether it can name a file whose path is not plain text."""


FORMATS = {
    "otio": Format(write_otio, "resolve", Counting.MASTER),
    "fcpxml": Format(write_fcpxml, "final-cut", Counting.MASTER),
    "xml": Format(write_xmeml, "premiere", Counting.SEQUENCE),
    "mlt": Format(write_mlt, "shotcut", Counting.SEQUENCE, has_urls=False),
    # An EDL is read at one rate, at which every timecode in it must be valid.
    "edl": Format(write_edl, "avid", Counting.TIMECODE, fastest_timebase),
    "csv": Format(write_csv, "resolve", Counting.TIMECODE),
}


class Rendered(NamedTuple):
    content: bytes
    """It is empty if every cut was left out."""
    left_out: list[LeftOut]


def check_timeline(path: Path, workspace: Workspace, program: str | None = None) -> None:
    """Refuse a name that cannot be written, before any work is done."""
    _format_and_program(path, program)
    Outputs(workspace, "a timeline").check(path)


def export_timeline(
    choices: abc.Sequence[Choice],
    find_cut: FindCut,
    path: Path,
    workspace: Workspace,
    handles_s: float = 0.0,
    program: str | None = None,
) -> int:
    """Write the choices that can be used to `path`, and return how many they are."""
    content, left_out = render_timeline(choices, find_cut, path, handles_s, program)
    report_left_out(left_out, len(choices))
    Outputs(workspace, "a timeline").write(path, content)
    return len(choices) - len(left_out)


def render_timeline(
    choices: abc.Sequence[Choice], find_cut: FindCut, path: Path, handles_s: float = 0.0, program: str | None = None
) -> Rendered:
    """What `export_timeline` puts in `path`."""
    file_format, reader = _format_and_program(path, program)
    if not 0 <= handles_s < math.inf:
        raise UserError(f"handles must be 0 or more seconds, not {handles_s}")
    if not 0 < len(choices) <= limits.TIMELINE_CUTS:
        raise UserError(f"a timeline holds 1 to {limits.TIMELINE_CUTS} moments, not {len(choices)}")

    cuts, left_out = find_cuts(choices, find_cut)
    descriptions: dict[Path, Description] = {}
    usable = []
    for number, cut in cuts.items():
        try:
            if cut.video not in descriptions:
                descriptions[cut.video] = describe_cut(cut)
            _check_cut(cut, descriptions[cut.video], file_format)
            usable.append((cut, descriptions[cut.video]))
        except UserError as error:
            left_out.append(LeftOut(number, str(error)))
    if not usable:
        return Rendered(b"", sorted(left_out))

    timebase = file_format.choose_timebase([description for _, description in usable])
    sequence = lay_out(usable, path.stem, reader, timebase, file_format.counting, handles_s)
    return Rendered(file_format.write(sequence).encode(), sorted(left_out))


def _check_cut(cut: Cut, description: "Description", file_format: Format) -> None:
    if cut.start_s >= max(description.duration_s, cut.duration_s or 0):
        raise UserError(f"`start_s` is past the end of {cut.video.name}")
    if not file_format.has_urls and NOT_TEXT.search(str(cut.video)):
        raise UserError(f"{cut.video}: this format cannot hold its name; rename the file")


def _format_and_program(path: Path, program: str | None) -> tuple[Format, Program]:
    suffix = path.suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise UserError(f"{path}: a timeline's name ends in one of .{', .'.join(FORMATS)}")
    file_format = FORMATS[suffix]
    if program is None:
        return file_format, PROGRAMS[file_format.usual_program]
    if program not in PROGRAMS:
        raise UserError(f"program: give one of {', '.join(PROGRAMS)}, not `{program[:40]}`")
    reader = PROGRAMS[program]
    if suffix not in reader.formats:
        raise UserError(f"program: {reader.title} does not open .{suffix}; use .{' or .'.join(reader.formats)}")
    return file_format, reader
