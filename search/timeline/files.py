"""Chooses a timeline's format by its file's name, and writes it."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...base import limits
from ...base.errors import UserError
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from . import fcpxml, lists, otio
from .sequence import Cut, Edit, lay_out


class Format(NamedTuple):
    write: Callable[[Edit], str]
    smpte: bool
    """Whether it states timecodes, which exist only at the standard rates."""
    fastest: bool = False
    """Whether it is read at one rate, in which every timecode must be valid."""


FORMATS = {
    "otio": Format(otio.otio, smpte=False),
    "fcpxml": Format(fcpxml.fcpxml, smpte=False),
    "xml": Format(otio.premiere, smpte=True),
    "edl": Format(lists.edl, smpte=True, fastest=True),
    "csv": Format(lists.table, smpte=True),
}


def check_timeline(path: Path, workspace: Workspace) -> None:
    """Call it before any work."""
    _format(path)
    Outputs(workspace, "a timeline").check(path)


def write_timeline(cuts: Sequence[Cut], path: Path, workspace: Workspace, handles_s: float = 0.0) -> None:
    Outputs(workspace, "a timeline").write(path, render_timeline(cuts, path, handles_s))


def render_timeline(cuts: Sequence[Cut], path: Path, handles_s: float = 0.0) -> bytes:
    """What `write_timeline` puts in `path`. Each cut is `handles_s` longer at both ends, where its master allows."""
    format = _format(path)
    if not 0 <= handles_s < math.inf:
        raise UserError(f"handles must be 0 or more seconds, not {handles_s}")
    if not 0 < len(cuts) <= limits.TIMELINE_CUTS:
        raise UserError(f"a timeline holds 1 to {limits.TIMELINE_CUTS} moments, not {len(cuts)}")
    return format.write(lay_out(cuts, path.stem, handles_s, format.smpte, format.fastest)).encode()


def _format(path: Path) -> Format:
    if (format := FORMATS.get(path.suffix.lower()[1:])) is None:
        raise UserError(f"{path}: a timeline's name ends in one of .{', .'.join(FORMATS)}")
    return format
