"""Writes cuts as files of their own."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ...base.errors import RowError, UserError
from ...storage.files import writing
from .cuts import Choice, Cut, FindCut, LeftOut, describe_cut, find_cuts, report_left_out

LONGEST_STEM_BYTES = 120


class ClipFile(NamedTuple):
    """A clip that is yet to be written."""

    cut: Cut
    """With its handles, and within its video."""
    has_picture: bool

    @property
    def name(self) -> str:
        stem = re.sub(r"[^\w.-]+", "_", self.cut.video.stem)
        stem = stem.encode(errors="replace")[:LONGEST_STEM_BYTES].decode(errors="ignore")
        suffix = "mp4" if self.has_picture else "m4a"
        return f"{stem}-{self.cut.start_s:.1f}s-{self.cut.end_s:.1f}s.{suffix}"

    def write(self, file: IO[bytes]) -> None:
        from ...media.clips import write_clip, write_sound

        cut = self.cut
        try:
            if self.has_picture:
                write_clip(cut.video, cut.start_s, cut.end_s, file, duration_s=cut.duration_s)
            else:
                write_sound(cut.video, cut.start_s, cut.end_s, file)
        except RowError as error:
            raise UserError(f"{cut.video}: {error}") from error


def plan_clip(cut: Cut, handles_s: float = 0.0) -> ClipFile:
    if not cut.video.is_file():
        raise UserError(f"{cut.video} is offline or gone")
    description = describe_cut(cut)
    length_s = max(description.duration_s, cut.duration_s or 0)
    if cut.start_s >= length_s:
        raise UserError(f"`start_s` is past the end of {cut.video.name}")
    longer = cut._replace(start_s=max(0.0, cut.start_s - handles_s), end_s=min(cut.end_s + handles_s, length_s))
    return ClipFile(longer, description.has_picture)


def export_clips(choices: Sequence[Choice], find_cut: FindCut, folder: Path, handles_s: float = 0.0) -> list[Path]:
    """Write a clip of each choice that can be used. No existing file is replaced."""
    cuts, left_out = find_cuts(choices, find_cut)
    written = []
    for number, cut in cuts.items():
        try:
            clip = plan_clip(cut, handles_s)
            path = _unused_path(folder / f"{number:02}-{clip.name}")
            with writing(path) as file:
                clip.write(file)
            written.append(path)
        except UserError as error:
            left_out.append(LeftOut(number, str(error)))
    report_left_out(left_out, len(choices))
    return written


def _unused_path(wanted: Path) -> Path:
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))
