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
        if self.is_local:
            self.location = str(Path(location).expanduser().resolve())
            protocol = "file"
        else:
            self.location = str(location).rstrip("/")
            protocol = self.location.partition("://")[0]
        try:
            self.fs: Any = fsspec.filesystem(protocol, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise WorkspaceError(f"cannot open {self.location}: {error}. S3 needs the `s3` extra") from error
        if self.is_local and Path(self.location).is_file():
            raise WorkspaceError(f"the workspace {self.location} is a file, not a folder")
        self._is_older = self._checked_format() not in (None, FORMAT)

    def _checked_format(self) -> int | None:
        """The stored format, or None where a workspace is yet to be created. Raises if the place cannot be used."""
        try:
            names_in_use = OWN_NAMES & set(self.list(""))
            stored_format = json.loads(self.read(MARKER))["format"] if self.exists(MARKER) else None
        except (ValueError, KeyError, TypeError) as error:
            raise WorkspaceError(f"{self.path(MARKER)} is not a workspace's marker: {error}") from error
        except Exception as error:  # Each storage service's client has error classes of its own.
            raise WorkspaceError(f"cannot open {self.location}: {error}") from error
        if stored_format is None and names_in_use:
            raise WorkspaceError(
                f"{self.location} is no workspace, and has its own `{min(names_in_use)}`; choose another"
            )
        if stored_format is not None and stored_format not in range(1, FORMAT + 1):
            raise WorkspaceError(
                f"{self.location} has format {stored_format} and this release reads {FORMAT}; upgrade it"
            )
        return stored_format

    @staticmethod
    def chosen(location: str | Path | None, default: str | Path = "workspace") -> "Workspace":
        return Workspace(location or os.environ.get("MAMBA_VMR_WORKSPACE") or default)

    def __reduce__(self) -> tuple:
        return _shared, (self.location,)

    def create(self) -> None:
        """Call it before writing. It records today's format, which keeps out older releases and their `gc`."""
        if self._is_older or not self.exists(MARKER):
            self.write(MARKER, json.dumps({"format": FORMAT}).encode())
            self._is_older = False

    def make_private(self) -> None:
        """Shut other users out. If the root also holds files that are not ours, only our subfolders are closed."""
        self.create()
        root = Path(self.location) if self.is_local else self.cache
        root.mkdir(parents=True, exist_ok=True)
        other_files = {entry.name for entry in root.iterdir()} - OWN_NAMES - {MARKER}
        folders = [root]
        if self.is_local and other_files:
            folders = [root / name for name in ("tables", "media", "libraries", "cache")]
        for folder in folders:
            folder.mkdir(exist_ok=True)
            _close_to_others(folder)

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
            sizes = _local_sizes(self.path(folder)) if self.is_local else self._remote_sizes(folder)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        return dict(sorted(sizes.items()))

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """Every file below `folder`, with its size."""
        for name, size in self.list(folder).items():
            if size < 0:
                yield from self.walk(f"{folder}/{name}")
            else:
                yield f"{folder}/{name}", size

    def _remote_sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        for entry in self._ask(self.fs.ls, folder, detail=True):
            name = entry["name"].rstrip("/").rpartition("/")[2]
            sizes[name] = -1 if entry["type"] == "directory" else entry["size"]
        return sizes

    def _ask(self, operation: Callable[..., Any], name: str, *arguments: Any, **options: Any) -> Any:
        with reaching(self.location):
            return operation(self.path(name), *arguments, **options)


def _local_sizes(folder: str) -> dict[str, int]:
    sizes = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                sizes[entry.name] = -1 if entry.is_dir() else entry.stat().st_size
            except FileNotFoundError:  # It was removed just now. Whoever opens it gets the error.
                sizes[entry.name] = 0
    return sizes


def _close_to_others(folder: Path) -> None:
    """A setgid folder that its group can write to is shared on purpose, so the group keeps its access."""
    mode = folder.stat().st_mode
    is_shared_with_group = mode & stat.S_ISGID and mode & stat.S_IWGRP
    removed = stat.S_IRWXO if is_shared_with_group else stat.S_IRWXO | stat.S_IRWXG
    with contextlib.suppress(PermissionError):  # The folder belongs to another user.
        folder.chmod(mode & ~removed)


@functools.cache
def _shared(location: str) -> Workspace:
    """A worker keeps one workspace object, and so its tables' indexes, between shards."""
    return Workspace(location)
