"""A workspace: one folder or S3 prefix that holds everything computed."""

import contextlib
import functools
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
import platformdirs

from .files import write_atomically
from .keys import FileHashes, digest

FORMAT = 3
"""Tables of every format are read as they are. `tasks/migrations.py` takes in older libraries."""
MARKER = "workspace.json"
OWN_NAMES = {"tables", "media", "builds", "leases", "libraries", "quarantine", "cache", "views.sql"}


class WorkspaceError(OSError):
    """The workspace cannot be used. The message says why."""


@contextlib.contextmanager
def reaching(location: str) -> Iterator[None]:
    """An S3 client reports an outage with errors of its own, which callers that expect an `OSError` would miss."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("botocore", "aiobotocore", "aiohttp"):
            raise
        raise WorkspaceError(f"cannot reach {location}: {error}") from error


class Workspace:
    """Files are named relative to the root, with `/`. Opening a workspace writes nothing; `create` does."""

    def __init__(self, location: str | Path) -> None:
        self.is_local = "://" not in str(location)
        self.location = str(Path(location).expanduser().resolve()) if self.is_local else str(location).rstrip("/")
        try:
            self.fs: Any = fsspec.filesystem(
                "file" if self.is_local else self.location.partition("://")[0], use_listings_cache=False
            )
        except (ImportError, ValueError) as error:
            raise WorkspaceError(f"cannot open {self.location}: {error}. S3 needs the `s3` extra") from error
        if self.is_local and Path(self.location).is_file():
            raise WorkspaceError(f"the workspace {self.location} is a file, not a folder")
        try:
            taken = OWN_NAMES & set(self.list(""))
            found = json.loads(self.read(MARKER))["format"] if self.exists(MARKER) else None
        except (ValueError, KeyError, TypeError) as error:
            raise WorkspaceError(f"{self.path(MARKER)} is not a workspace's marker: {error}") from error
        except Exception as error:  # Each storage service's client has error classes of its own.
            raise WorkspaceError(f"cannot open {self.location}: {error}") from error
        if found is None and taken:
            raise WorkspaceError(f"{self.location} is no workspace, and has its own `{min(taken)}`; choose another")
        if found not in (None, *range(1, FORMAT + 1)):
            raise WorkspaceError(f"{self.location} has format {found} and this release reads {FORMAT}; upgrade it")
        self._is_older = found not in (None, FORMAT)

    @staticmethod
    def chosen(location: str | Path | None, default: str | Path = "workspace") -> "Workspace":
        return Workspace(location or os.environ.get("MAMBA_VMR_WORKSPACE") or default)

    def __reduce__(self) -> tuple:
        return _shared, (self.location,)

    def create(self) -> None:
        """Call it before writing. It also keeps older releases, whose `gc` would misjudge our rows, out."""
        if self._is_older or not self.exists(MARKER):
            self.write(MARKER, json.dumps({"format": FORMAT}).encode())
            self._is_older = False

    def make_private(self) -> None:
        """Shut other users out, but for the group of a setgid folder. A folder with other files keeps its mode."""
        self.create()
        root = Path(self.location) if self.is_local else self.cache
        root.mkdir(parents=True, exist_ok=True)
        shared = self.is_local and {entry.name for entry in root.iterdir()} - OWN_NAMES - {MARKER}
        for folder in [root / name for name in ("tables", "media", "libraries", "cache")] if shared else [root]:
            folder.mkdir(exist_ok=True)
            mode = folder.stat().st_mode
            with contextlib.suppress(PermissionError):  # It is another user's.
                folder.chmod(mode & ~0o007 if mode & stat.S_ISGID and mode & stat.S_IWGRP else mode & ~0o077)

    @property
    def cache(self) -> Path:
        """A local folder for what can be made again at little cost."""
        if self.is_local:
            return Path(self.location, "cache")
        return platformdirs.user_cache_path("mamba-vmr") / digest(self.location)

    @functools.cached_property
    def hashes(self) -> FileHashes:
        return FileHashes(self.cache / "file-hashes.json")

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def exists(self, name: str) -> bool:
        return self._ask(self.fs.exists, name)

    def size(self, name: str) -> int:
        return self._ask(self.fs.size, name)

    def modified(self, name: str) -> float:
        """In seconds since 1970, or 0 if the file is gone."""
        try:
            return self._ask(self.fs.modified, name).timestamp()
        except FileNotFoundError:
            return 0

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with reaching(self.location), self.fs.open(self.path(name), "rb") as file:
            yield file

    def read(self, name: str) -> bytes:
        return self._ask(self.fs.cat_file, name)

    def write(self, name: str, data: bytes) -> None:
        """Readers see all of the file or none: it arrives by a rename, or by one PUT."""
        if self.is_local:
            write_atomically(Path(self.path(name)), data)
        else:
            self._ask(self.fs.pipe_file, name, data)

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._ask(self.fs.rm_file, name)

    def remove_folder(self, name: str) -> None:
        for file, _ in list(self.walk(name)):
            self.remove(file)
        if self.is_local:
            shutil.rmtree(self.path(name), ignore_errors=True)

    def list(self, folder: str) -> dict[str, int]:
        """The names in `folder`, sorted, with each file's size. A subfolder's size is -1."""
        try:
            if self.is_local:
                return dict(sorted(_local_sizes(self.path(folder))))
            entries = self._ask(self.fs.ls, folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        sizes = {
            e["name"].rstrip("/").rpartition("/")[2]: -1 if e["type"] == "directory" else e["size"] for e in entries
        }
        return dict(sorted(sizes.items()))

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """Every file below `folder`, with its size."""
        for name, size in self.list(folder).items():
            yield from self.walk(f"{folder}/{name}") if size < 0 else [(f"{folder}/{name}", size)]

    def _ask(self, operation: Callable[..., Any], name: str, *arguments: Any, **options: Any) -> Any:
        with reaching(self.location):
            return operation(self.path(name), *arguments, **options)


def _local_sizes(folder: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                yield entry.name, -1 if entry.is_dir() else entry.stat().st_size
            except FileNotFoundError:  # It went just now, as whoever opens it will find.
                yield entry.name, 0


@functools.cache
def _shared(location: str) -> Workspace:
    """A worker keeps one workspace object, and so its tables' indexes, between shards."""
    return Workspace(location)
