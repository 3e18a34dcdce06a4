"""The commit of each hub model that a workspace first used. Keys name only the revision, which may move on the hub."""

import contextlib
import json
import re
from typing import NamedTuple

from .keys import digest
from .workspace import Workspace, WorkspaceError

FOLDER = "model-commits"


class Pin(NamedTuple):
    name: str
    revision: str
    commit: str


def find(workspace: Workspace, name: str, revision: str) -> Pin | None:
    return _read(workspace, _file(name, revision))


def every(workspace: Workspace) -> list[Pin]:
    files = (f"{FOLDER}/{file}" for file in workspace.list(FOLDER) if file.endswith(".json"))
    return [pin for file in files if (pin := _read(workspace, file))]


def record(workspace: Workspace, pin: Pin) -> Pin:
    """The pin that holds: of several machines that record one at once, the first wins."""
    file = _file(pin.name, pin.revision)
    data = json.dumps(pin._asdict()).encode()
    if workspace.is_local:
        workspace.fs.makedirs(workspace.path(FOLDER), exist_ok=True)
    with contextlib.suppress(FileExistsError):
        workspace.fs.pipe_file(workspace.path(file), data, mode="create")
    if recorded := _read(workspace, file):
        return recorded
    workspace.write(file, data)  # A full disk left it empty.
    return pin


def _file(name: str, revision: str) -> str:
    return f"{FOLDER}/{digest(name, revision)}.json"


def _read(workspace: Workspace, file: str) -> Pin | None:
    try:
        data = workspace.read(file)
        if not data:
            return None
        pin = Pin(**json.loads(data))
        if not re.fullmatch("[0-9a-f]{40}", pin.commit):  # It becomes part of a path.
            raise ValueError(pin.commit)
        return pin
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise WorkspaceError(f"{workspace.path(file)} is damaged; delete it to record the model anew") from error
