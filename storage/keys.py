"""Keys: hashes of content, never of where it lies."""

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import orjson

from ..base import platform

CATCH_UP_BYTES = 2**24


def digest(*content: Any) -> str:
    """A key for any JSON-like content."""
    return hashlib.blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()


class FileHashes:
    """The hashes of files and folders, remembered by size and time so that each version is read once."""

    def __init__(self, memory: Path) -> None:
        """Each line of `memory` is a JSON object of paths, each with its state and hash. Saving adds a line."""
        self._memory = memory
        self._known: dict[str, list[str]] = {}
        self._unsaved: dict[str, list[str]] = {}
        for line in memory.read_bytes().splitlines() if memory.exists() else ():
            with contextlib.suppress(ValueError):  # A kill may have cut it short.
                self._known.update(json.loads(line))

    def remembered(self, path: Path) -> str | None:
        """The hash of `path` if it is known without reading the file."""
        state, value = self._known.get(str(path), (None, None))
        return value if state and state == state_of(path) else None

    def last_seen(self, path: Path) -> str | None:
        """The hash that `path` had when it was last read."""
        return self._known.get(str(path), (None, None))[1]

    def of(self, path: Path) -> str:
        value = self.remembered(path)
        if value is None:
            state = state_of(path)
            if path.is_dir():
                value = digest([(os.fsencode(file.relative_to(path)).hex(), _hash(file)) for file in _files(path)])
            else:
                value = _hash(path)
            self.note(path, state, value)
        return value

    def note(self, path: Path, state: str, value: str) -> None:
        """`state` is the file's from before it was read."""
        self._known[str(path)] = self._unsaved[str(path)] = [state, value]

    def drop(self, is_unwanted: Callable[[str, str], bool]) -> None:
        """Write the memory anew, without the files for whose path and hash `is_unwanted` holds."""
        self._known = {path: known for path, known in self._known.items() if not is_unwanted(path, known[1])}
        self._memory.unlink(missing_ok=True)
        self._unsaved = dict(self._known)
        self.save()

    def save(self) -> None:
        if self._unsaved:
            self._memory.parent.mkdir(parents=True, exist_ok=True)
            with self._memory.open("ab", buffering=0) as file:
                file.write(b"\n" + json.dumps(self._unsaved).encode())
            self._unsaved = {}


class HashingReader(io.FileIO):
    """A file that works out its hash from what a decoder reads anyway."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._sum = hashlib.sha256()
        self._hashed_bytes = 0

    def read(self, size: int | None = -1) -> bytes:
        start = self.tell()
        data = super().read(size)
        if start - self._hashed_bytes <= CATCH_UP_BYTES:  # A longer jump is to an index at the file's end.
            self._hash_up_to(start)
            self._add(data[self._hashed_bytes - start :])
        return data

    def finish(self) -> str:
        """The same as `FileHashes.of`. It reads only what was passed over."""
        self._hash_up_to(os.fstat(self.fileno()).st_size)
        return self._sum.hexdigest()[:32]

    def hash_more(self, size: int) -> bool:
        """Hash up to `size` more bytes, and say whether there were any."""
        before = self._hashed_bytes
        self._hash_up_to(before + size)
        return self._hashed_bytes > before

    def _hash_up_to(self, end: int) -> None:
        while self._hashed_bytes < end:
            data = platform.read_at(self.fileno(), min(2**20, end - self._hashed_bytes), self._hashed_bytes)
            if not data:
                return
            self._add(data)

    def _add(self, data: bytes) -> None:
        self._sum.update(data)
        self._hashed_bytes += len(data)


def state_of(path: Path) -> str:
    """It changes whenever the file, or a file in the folder, is written."""
    stats = [file.stat() for file in _files(path)] if path.is_dir() else [path.stat()]
    return state_of_versions([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def state_of_versions(versions: list[tuple[int, int, int]]) -> str:
    """Each version is a file's size, modification time and change time."""
    return digest(versions)


def _files(folder: Path) -> list[Path]:
    inside = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in inside if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
