"""A row that takes minutes, such as a long video's, is computed in pieces that outlast a kill."""

import io
import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...storage.files import write_atomically
from ...storage.keys import digest, state_of
from .stage import Stage

SAVE_EVERY_S = 10.0

Piece = dict[str, Any]
"""Its values are NumPy arrays, or anything that JSON can hold."""


def in_pieces(
    stage: Stage,
    source: Path | IO[bytes],
    produce: Callable[[float], Iterable[tuple[float, Piece]]],
    duration_s: float = 0.0,
) -> list[Piece]:
    """All pieces of `source`. `produce(from_s)` yields those from that time on, each with the time where it ends.

    `stage.on_share` hears after each piece how much of `duration_s` is done, and may raise to interrupt the row.
    """
    folder = _folder(stage, source)
    done = list(_load(folder))
    saved, due = len(done), time.monotonic() + SAVE_EVERY_S

    def save() -> None:
        nonlocal saved, due
        if len(done) > saved:
            write_atomically(folder / f"{saved:08}.npz", _to_bytes(done[saved:]))
        saved, due = len(done), time.monotonic() + SAVE_EVERY_S

    try:
        for until_s, piece in produce(done[-1][0] if done else 0.0):
            done.append((until_s, piece))
            if time.monotonic() > due:
                save()
            if stage.on_share:
                stage.on_share(min(1.0, until_s / duration_s) if duration_s else 0.0)
    except BaseException:
        save()
        raise
    # The row is not committed yet, so its pieces stay until a later row of this stage is finished.
    for marker in folder.parent.glob("*/finished"):
        shutil.rmtree(marker.parent, ignore_errors=True)
    if folder.exists():
        (folder / "finished").touch()
    return [piece for _, piece in done]


def saved_pieces(stage: Stage, source: Path) -> list[Piece]:
    """What an interrupted row has so far."""
    return [piece for _, piece in _load(_folder(stage, source))]


def _folder(stage: Stage, source: Path | IO[bytes]) -> Path:
    """Named by the file's state, which never comes back. So pieces of a file that changed meanwhile are never used."""
    path = source if isinstance(source, Path) else Path(source.name)
    rate = path.is_dir() and stage.settings.dataset.frame_rate
    return stage.workspace.cache / "pieces" / stage.variant / digest(bytes(path).hex(), state_of(path), rate)


def _to_bytes(pieces: list[tuple[float, Piece]]) -> bytes:
    arrays: dict[str, Any] = {}

    def set_apart(value: np.ndarray | np.generic) -> dict[str, str]:
        arrays[name := str(len(arrays))] = value
        return {"$array": name}

    text = json.dumps(pieces, default=set_apart)
    np.savez(buffer := io.BytesIO(), json=np.array(text), **arrays)
    return buffer.getvalue()


def _load(folder: Path) -> Iterator[tuple[float, Piece]]:
    count = 0
    while (file := folder / f"{count:08}.npz").exists():
        with np.load(file) as arrays:
            pieces = json.loads(
                str(arrays["json"]), object_hook=lambda v: arrays[v["$array"]][()] if "$array" in v else v
            )
        count += len(pieces)
        yield from pieces
