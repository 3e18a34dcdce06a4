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
        self.workspace, self.kind = workspace, kind

    def check(self, path: Path) -> None:
        """Call it before any work. An empty file has nothing to lose."""
        if not (folder := next((p for p in path.absolute().parents if p.exists()), Path())).is_dir():
            raise UserError(f"cannot write {path}, since {folder} is not a folder")
        if path.exists() and not (self._wrote(path) or (path.is_file() and not path.stat().st_size)):
            raise UserError(
                f"{path} exists and is not {self.kind} as this workspace wrote it; choose another name, or move it"
            )

    def write(self, path: Path, content: bytes) -> None:
        self.check(path)  # The work may have taken hours.
        with contextlib.suppress(OSError):  # A workspace that can only be read can still be reported on.
            self.workspace.write(self._marker(hashlib.sha256(content).hexdigest()), b"")
        write_atomically(path, content)

    def remove(self, path: Path) -> None:
        """If it is ours."""
        if self._wrote(path):
            path.unlink()

    def _wrote(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return self.workspace.exists(self._marker(hashlib.file_digest(file, "sha256").hexdigest()))

    def _marker(self, content: str) -> str:
        return f"outputs/{hashlib.sha256(f'{self.kind} {content}'.encode()).hexdigest()[:32]}"
