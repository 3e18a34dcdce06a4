"""Which files a model's name stands for in a workspace."""

import contextlib
import weakref
from pathlib import Path

from ...model.encoders.hub import Model, current_commit
from ...storage import pins
from ...storage.workspace import MARKER, Workspace

_recorded: weakref.WeakKeyDictionary[Workspace, dict[tuple[str, str], str]] = weakref.WeakKeyDictionary()


def pinned(workspace: Workspace | None, name: str, revision: str = "main") -> Model:
    """The local folder `name`, or that repository at the commit that `workspace` first used for `revision`.

    `name@revision` gives the revision too. Nothing is recorded in a workspace that has not been created.
    """
    if Path(name).exists():
        return Model(name)
    if "@" in name:
        name, _, revision = name.partition("@")
    if workspace is None:
        return Model(name, current_commit(name, revision))
    commits = _recorded.setdefault(workspace, {})
    if (name, revision) not in commits:
        if not workspace.exists(MARKER):
            return Model(name, current_commit(name, revision))
        commits[name, revision] = _find_or_record(workspace, name, revision).commit
    return Model(name, commits[name, revision])


def _find_or_record(workspace: Workspace, name: str, revision: str) -> pins.Pin:
    pin = pins.find(workspace, name, revision)
    if pin is None:
        pin = pins.Pin(name, revision, current_commit(name, revision))
        with contextlib.suppress(OSError):  # A workspace that cannot be written gains no rows either.
            pin = pins.record(workspace, pin)
    return pin
