"""A file that the user names for output may replace only an earlier output of the same kind."""

import re
from pathlib import Path

from .errors import UserError

HEAD_BYTES = 2**16


def check_output(path: Path, kind: str, opening: bytes) -> None:
    """`opening` is a pattern for how every file of that `kind` begins. An empty file has nothing to lose."""
    if not (folder := next((p for p in path.absolute().parents if p.exists()), Path())).is_dir():
        raise UserError(f"cannot write {path}, since {folder} is not a folder")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if not (head := file.read(HEAD_BYTES)) or re.match(opening, head):
                return
    raise UserError(f"{path} exists and is not {kind} that Mamba-VMR wrote; choose another name, or move it")
