"""A row that takes minutes, such as a long video's, is computed in pieces that outlast a kill.

The pieces of one row lie in one folder, `cache/pieces/VARIANT/NAME`, until the row is committed.
"""

import contextlib
import io
import json
import shutil
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...storage.files import write_atomically
from ...storage.keys import digest, state_of
from ...storage.workspace import Workspace
from .stage import Stage, file_state

SAVE_EVERY_S = 10.0
SOURCE = "source.json"
"""Names the file and the data set that a folder's pieces were made for."""
FINISHED = "finished"
"""Marks a folder whose row is complete, and is about to be committed."""

Piece = dict[str, Any]
"""Its values are NumPy arrays, or anything that JSON can hold."""
TimedPiece = tuple[float, Piece]
"""A piece, after the time in the video where it ends."""


def in_pieces(
    stage: Stage,
    source: Path | IO[bytes],
    produce: Callable[[float], Iterable[TimedPiece]],
    duration_s: float = 0.0,
) -> list[Piece]:
    """All pieces of `source`. `produce(from_s)` yields those from that time on.

    `stage.on_share` hears after each piece how much of `duration_s` is done, and may raise to interrupt the row.
    """
    path = source if isinstance(source, Path) else Path(source.name)
    folder = _folder(stage, path)
    about = {"path": str(path), "state": state_of(path), "dataset": stage.settings.dataset.name}
    pieces = list(_load(folder))
    saved = len(pieces)
    next_save = time.monotonic() + SAVE_EVERY_S

    def save() -> None:
        nonlocal saved
        if len(pieces) > saved:
            write_atomically(folder / SOURCE, json.dumps(about).encode())
            write_atomically(folder / f"{saved:08}.npz", _to_bytes(pieces[saved:]))
            saved = len(pieces)

    try:
        for until_s, piece in produce(pieces[-1][0] if pieces else 0.0):
            pieces.append((until_s, piece))
            if time.monotonic() > next_save:
                with contextlib.suppress(OSError):  # A full disk is reported by the commit, and not as a bad video.
                    save()
                next_save = time.monotonic() + SAVE_EVERY_S
            if stage.on_share:
                stage.on_share(min(1.0, until_s / duration_s) if duration_s else 0.0)
    except BaseException:
        with contextlib.suppress(OSError):
            save()
        raise
    with contextlib.suppress(OSError):  # A quick row has no folder.
        (folder / FINISHED).touch()
    return [piece for _, piece in pieces]


def saved_pieces(stage: Stage, source: Path) -> list[Piece]:
    """What an interrupted row has so far."""
    return [piece for _, piece in _load(_folder(stage, source))]


def discard_finished(workspace: Workspace) -> None:
    for marker in workspace.cache.glob(f"pieces/*/*/{FINISHED}"):
        shutil.rmtree(marker.parent, ignore_errors=True)


def abandoned(workspace: Workspace, is_wanted: Callable[[str, Path], bool]) -> Iterator[Path]:
    """The folders from which no row will go on. `is_wanted` is asked about a data set's name and a file."""
    for folder in workspace.cache.glob("pieces/*/*"):
        try:
            about = json.loads((folder / SOURCE).read_bytes())
        except (OSError, ValueError):
            yield folder
            continue
        path = Path(about["path"])
        if (folder / FINISHED).exists() or file_state(path) != about["state"] or not is_wanted(about["dataset"], path):
            yield folder


def _folder(stage: Stage, path: Path) -> Path:
    """Named by the file's state, which never comes back. So pieces of a file that changed meanwhile are never used."""
    frame_rate = path.is_dir() and stage.settings.dataset.frame_rate
    return stage.workspace.cache / "pieces" / stage.variant / digest(bytes(path).hex(), state_of(path), frame_rate)


def _to_bytes(pieces: list[TimedPiece]) -> bytes:
    """An `.npz` file with the pieces as JSON, in which each array is replaced by its name in the file."""
    arrays: dict[str, Any] = {}

    def set_apart(array: np.ndarray | np.generic) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = array
        return {"$array": name}

    text = json.dumps(pieces, default=set_apart)
    buffer = io.BytesIO()
    np.savez(buffer, json=np.array(text), **arrays)
    return buffer.getvalue()


def _from_file(file: Path) -> list[TimedPiece]:
    with np.load(file) as arrays:

        def put_back(value: dict[str, Any]) -> Any:
            return arrays[value["$array"]][()] if "$array" in value else value

        return json.loads(str(arrays["json"]), object_hook=put_back)


def _load(folder: Path) -> Iterator[TimedPiece]:
    """Each file is named by the number of pieces before it. The first that is missing or damaged ends them."""
    count = 0
    while True:
        try:
            pieces = _from_file(folder / f"{count:08}.npz")
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return
        count += len(pieces)
        yield from pieces
