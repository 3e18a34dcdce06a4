"""Keys: hashes of content, never of where it lies."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import orjson

from .files import write_atomically


def digest(*content: Any) -> str:
    """A key for any JSON-like content."""
    return hashlib.blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()


class FileHashes:
    """The hashes of files and folders, remembered by size and time so that each version is read once."""

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self._known: dict[str, list[str]] = json.loads(memory.read_bytes()) if memory.exists() else {}
        self._changed = False

    def remembered(self, path: Path) -> str | None:
        """The hash of `path` if it is known without reading the file."""
        state, value = self._known.get(str(path), (None, None))
        return value if state and state == state_of(path) else None

    def of(self, path: Path) -> str:
        if (value := self.remembered(path)) is None:
            state = state_of(path)
            if path.is_dir():
                value = digest([(os.fsencode(file.relative_to(path)).hex(), _hash(file)) for file in _files(path)])
            else:
                value = _hash(path)
            self._known[str(path)] = [state, value]
            self._changed = True
        return value

    def save(self) -> None:
        if self._changed:
            write_atomically(self._memory, json.dumps(self._known).encode())
            self._changed = False


def _files(folder: Path) -> list[Path]:
    inside = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in inside if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def state_of(path: Path) -> str:
    stats = [file.stat() for file in _files(path)] if path.is_dir() else [path.stat()]
    return digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
