"""Leases tell other processes that a workspace is in use. One ends with its process, so a dead run blocks nobody.

A lease is a file whose name says who holds it and what for. On a disk it is live while its holder keeps it locked.
On S3, which has no locks, it is live while its holder keeps writing it anew.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..base import platform
from .files import unique_name
from .workspace import Workspace

LIFETIME_S = 180.0
EXCLUSIVE = "gc"
"""The purpose of a lease that everyone else waits for."""


class Lease(NamedTuple):
    name: str
    """It is unique, and sorts by the time at which the lease was taken."""
    purpose: str
    host: str
    pid: str

    @property
    def file(self) -> str:
        return "leases/" + ",".join(quote(part, safe="") for part in self)


def others(workspace: Workspace, ours: Lease | None = None) -> list[Lease]:
    """The live leases but `ours`, the oldest first."""
    leases = []
    for name in _file_names(workspace):
        fields = [unquote(field) for field in name.split(",")]
        if len(fields) == len(Lease._fields):
            leases.append(Lease(*fields))
    return [lease for lease in leases if lease != ours and _is_live(workspace, lease)]


def remove_dead(workspace: Workspace) -> None:
    files = {f"leases/{name}" for name in _file_names(workspace)}
    live_files = {lease.file for lease in others(workspace)}
    for file in files - live_files:
        with contextlib.suppress(PermissionError):  # On Windows, its holder or a reader has it open.
            workspace.remove(file)


@contextlib.contextmanager
def announce(workspace: Workspace, purpose: str, keys: Collection[str] = ()) -> Iterator[Lease]:
    """Hold a lease, whoever else does. Its file lists `keys`, and so takes no space without them."""
    if purpose != EXCLUSIVE:
        workspace.create()
    lease = Lease(unique_name(), purpose, socket.gethostname(), str(os.getpid()))
    content = " ".join(keys).encode()
    lock_file = _lock_file(workspace, lease)
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        if workspace.is_local:
            with platform.new_locked_file(lock_file, content):
                yield lease
        else:
            with platform.new_locked_file(lock_file), _renewing(workspace, lease, content):
                yield lease
    finally:
        with contextlib.suppress(OSError):  # It is no longer live anyway.
            workspace.remove(lease.file)


@contextlib.contextmanager
def hold(
    workspace: Workspace, purpose: str, on_wait: Callable[[Lease], None] = lambda _: None, keys: Collection[str] = ()
) -> Iterator[Lease]:
    """Hold a lease, once earlier holders with the same `purpose` have finished.

    With `keys`, it waits only for those that hold one of them too, and its caller must hold a plain lease already.
    A plain one also waits for `gc`.
    """
    with announce(workspace, purpose, keys) as lease:

        def goes_first(other: Lease) -> bool:
            if other.purpose != purpose:
                return other.purpose == EXCLUSIVE and not keys
            if other.name > lease.name:
                return False
            return not keys or not _keys(workspace, other).isdisjoint(keys)

        for other in filter(goes_first, others(workspace, lease)):
            on_wait(other)
            while _is_live(workspace, other):
                time.sleep(0.5)
        yield lease


def _file_names(workspace: Workspace) -> list[str]:
    return [name for name in workspace.list("leases") if not name.endswith(platform.UNFINISHED)]


def _keys(workspace: Workspace, lease: Lease) -> set[str]:
    try:
        return set(workspace.read(lease.file).decode().split())
    except FileNotFoundError:
        return set()


def _lock_file(workspace: Workspace, lease: Lease) -> Path:
    """For S3 it stays in the local cache, so this machine knows at once when its own lease has ended."""
    return Path(workspace.path(lease.file)) if workspace.is_local else workspace.cache / lease.file


def _is_live(workspace: Workspace, lease: Lease) -> bool:
    try:
        return platform.is_locked(_lock_file(workspace, lease))
    except FileNotFoundError:  # It has just ended, or is another machine's on S3.
        return time.time() < workspace.modified(lease.file) + LIFETIME_S


@contextlib.contextmanager
def _renewing(workspace: Workspace, lease: Lease, content: bytes) -> Iterator[None]:
    released = threading.Event()

    def keep_renewing() -> None:
        while not released.wait(LIFETIME_S / 6):
            with contextlib.suppress(OSError):
                workspace.write(lease.file, content)

    workspace.write(lease.file, content)
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
