"""The one place that reads a workspace's Parquet files, and so the one that tells when a file is damaged."""

from collections.abc import Sequence

import pyarrow as pa

from .arrow import from_parquet
from .workspace import Workspace, WorkspaceError


class DamagedError(WorkspaceError):
    def __init__(self, workspace: Workspace, name: str, command: str = "run") -> None:
        super().__init__(f"{workspace.path(name)} is damaged; `mamba-vmr {command}` on its config repairs it")


def read_parquet(workspace: Workspace, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with workspace.open(name) as file:
            return from_parquet(file, columns)
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow reports a broken page as a bare OSError. A failing disk or network gives a number or a subclass.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        raise DamagedError(workspace, name) from error


def is_damaged(workspace: Workspace, name: str) -> bool:
    """Whether the file is there, but its footer cannot be read."""
    try:
        read_parquet(workspace, name, [])
    except (FileNotFoundError, NotADirectoryError, DamagedError) as error:
        return isinstance(error, DamagedError)
    return False


def quarantine(workspace: Workspace, name: str) -> None:
    workspace.write(f"quarantine/{name.removeprefix('tables/')}", workspace.read(name))
    workspace.remove(name)
