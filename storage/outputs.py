"""A file that the user names for output may replace only an earlier output of the same kind, as it was written."""

import contextlib
import hashlib
from pathlib import Path

from ..base.errors import UserError
from .files import write_atomically
from .workspace import Workspace


class Outputs:
    """The workspace remembers the hash of each file that it writes."""

    def __init__(self, workspace: Workspace, kind: str) -> None:
        self.workspace = workspace
        self.kind = kind

    def check(self, path: Path) -> None:
        """Raises `UserError` if `path` cannot be written, or would lose something. Call it before any work."""
        nearest_existing = next((parent for parent in path.absolute().parents if parent.exists()), Path())
        if not nearest_existing.is_dir():
            raise UserError(f"cannot write {path}, since {nearest_existing} is not a folder")
        if not path.exists() or self._wrote(path):
            return
        is_empty_file = path.is_file() and path.stat().st_size == 0
        if not is_empty_file:
            raise UserError(
                f"{path} exists and is not {self.kind} as this workspace wrote it; choose another name, or move it"
            )

    def write(self, path: Path, content: bytes) -> None:
        self.check(path)  # The work may have taken hours.
        with contextlib.suppress(OSError):  # A workspace that can only be read can still be reported on.
            self.workspace.write(self._marker(hashlib.sha256(content).hexdigest()), b"")
        write_atomically(path, content)

    def remove(self, path: Path) -> None:
        """Removes the file only if this workspace wrote it."""
        if self._wrote(path):
            path.unlink()

    def _wrote(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return self.workspace.exists(self._marker(hashlib.file_digest(file, "sha256").hexdigest()))

    def _marker(self, content_hash: str) -> str:
        """The empty file in the workspace that says that an output with this hash was written."""
        name = hashlib.sha256(f"{self.kind} {content_hash}".encode()).hexdigest()[:32]
        return f"outputs/{name}"
