"""The user's own choices: the remembered folders and settings. Unlike the catalog, they cannot be rebuilt."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from ...storage.files import is_disk_full, write_atomically
from ...storage.keys import digest
from ...storage.workspace import Workspace, WorkspaceError
from .database import Catalog, DamagedCatalogError

RESERVE_BYTES = 2**18
"""A file of this size is deleted when the disk is full, so that `forget` can still write."""


@dataclass
class Preferences:
    folders: list[Path] = field(default_factory=list)
    settings: dict[str, Any] | None = None
    """Those that decide what is indexed, as `section.key`. None until the library is first used."""
    checkpoint: str | None = None


def home_of(workspace: Workspace) -> Path:
    """The local folder for a library's preferences. It is in the workspace, unless a cache cleaner may wipe that."""
    if workspace.is_local and not Path(workspace.location).is_relative_to(platformdirs.user_cache_path().resolve()):
        return Path(workspace.path("libraries"))
    return platformdirs.user_data_path("mamba-vmr", appauthor=False, roaming=True) / digest(workspace.location)


class PreferencesFile:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._home = home_of(catalog.workspace)
        self.file = self._home / "library.json"

    def read(self) -> Preferences:
        """The catalog has a copy of the list of folders. It serves if this file is lost, or was never written."""
        try:
            stored = json.loads(self.file.read_bytes())
            settings = None if stored["settings"] is None else dict(stored["settings"])
            return Preferences([Path(folder) for folder in stored["folders"]], settings, stored["checkpoint"])
        except FileNotFoundError:
            with contextlib.suppress(DamagedCatalogError):  # `index` must get far enough to replace it.
                return Preferences(list(self._catalog.roots(remembered=True)))
            return Preferences()
        except (ValueError, KeyError, TypeError) as error:
            raise WorkspaceError(f"{self.file} is damaged ({error}); mend it, or delete it") from error

    @contextlib.contextmanager
    def changing(self) -> Iterator[Preferences]:
        """The preferences, which are saved as the block leaves them. Other processes wait meanwhile."""
        self._catalog.workspace.make_private()
        is_in_workspace = self._home == self._catalog.file.parent  # Then the workspace decides who may read it.
        self._home.mkdir(mode=0o777 if is_in_workspace else 0o700, parents=True, exist_ok=True)
        with FileLock(self._home / "library.lock"):
            preferences = self.read()
            yield preferences
            self._write(json.dumps(dataclasses.asdict(preferences), default=str, indent=2).encode())

    def _write(self, data: bytes) -> None:
        reserve = self._home / "reserved-space"
        try:
            write_atomically(self.file, data)
        except OSError as error:
            if not is_disk_full(error):
                raise
            reserve.unlink(missing_ok=True)
            write_atomically(self.file, data)
            return
        if not reserve.exists():
            with contextlib.suppress(OSError):
                write_atomically(reserve, bytes(RESERVE_BYTES))
