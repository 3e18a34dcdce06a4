"""Names and writes that no reader sees half done."""

import contextlib
import errno
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..base import platform
from ..base.platform import UNFINISHED


def unique_name() -> str:
    """A name that no other writer takes, and that sorts by the time it was made."""
    return f"{time.time_ns() // 1000:016d}-{uuid.uuid4().hex[:8]}"


def write_atomically(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that gets the name `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{unique_name()}{UNFINISHED}")
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        platform.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
