"""Hits as clips, and what a timeline needs to know of their videos."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from ..base.errors import RowError, UserError
from ..storage.files import writing
from .results import Hit

if TYPE_CHECKING:
    from ..media.probe import Description


def worth_keeping(hits: Sequence[Hit]) -> list[Hit]:
    """The good hits or, if there is none, all."""
    return [hit for hit in hits if not hit.weak] or list(hits)


def export_clips(hits: Sequence[Hit], folder: Path) -> list[Path]:
    """No existing file is replaced."""
    from ..media.clips import write_clip

    if away := [hit.video for hit in hits if not hit.video.is_file()]:
        raise UserError(f"{away[0]} is offline or gone, so no clip was written")
    files = []
    for rank, hit in enumerate(hits, 1):
        name = f"{rank:02}-{clip_name(hit.video, hit.start_s, hit.end_s)}"
        names = (folder / f"{name}{f'-{n}' * (n > 1)}.mp4" for n in itertools.count(1))
        files.append(next(file for file in names if not os.path.lexists(file)))
        try:
            with writing(files[-1]) as file:
                write_clip(hit.video, hit.start_s, hit.end_s, file, duration_s=hit.duration_s)
        except RowError as error:
            raise UserError(f"{hit.video}: {error}") from error
    return files


def clip_name(video: Path, start_s: float, end_s: float) -> str:
    stem = re.sub(r"[^\w.-]+", "_", video.stem).encode(errors="replace")[:120].decode(errors="ignore")
    return f"{stem}-{start_s:.1f}s-{end_s:.1f}s"


def to_header(about: "Description") -> str:
    return json.dumps(about._replace(recorded=None)._asdict(), default=str)


def from_header(header: str) -> "Description":
    from ..media.probe import Description

    values = json.loads(header)
    return Description(**values | {"frame_rate": Fraction(values["frame_rate"])})
