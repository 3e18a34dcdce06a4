"""All that differs between Linux, macOS and Windows: locks, processes, signals, files and paths.

No other module asks which system it runs on.
"""

import contextlib
import ctypes
import getpass
import mmap
import os
import shlex
import signal
import subprocess
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

MAY_HAVE_APPLE_GPU = sys.platform == "darwin"

HAS_FAISS = sys.platform != "darwin"
"""On macOS, faiss and PyTorch each bring an OpenMP library, and a process that runs both crashes."""

LOOPBACK_INTERFACE = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}.get(sys.platform, "lo")

SHARED_FOLDER = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp")
"""Where every user may create files. TMPDIR would differ from one user or job to the next."""

OUTPUT_ENCODING = "utf-8" if sys.platform == "win32" else None
"""For standard output and error. None keeps the locale's, which for a pipe on Windows lacks most letters."""

UNFINISHED = ".unfinished"
"""The suffix of a file that is still being written."""

WINDOWS_LOCKED_BYTE = 2**31 - 2
"""Nobody else can read a byte that is locked on Windows, so the lock lies far past the end of the file."""

PR_SET_CHILD_SUBREAPER = 36


# Locks. Each one ends with its process. Where only one user's processes take turns, `filelock` is enough.


@contextlib.contextmanager
def new_locked_file(path: Path, content: bytes = b"") -> Iterator[None]:
    """Create `path` and keep it locked, as a sign of life for `is_locked`. The caller removes it afterwards.

    No other process can take it for an abandoned file and delete it before it is locked.
    """
    # Windows can neither rename nor delete an open file, so there it needs no other name.
    draft = path if sys.platform == "win32" else Path(f"{path}{UNFINISHED}")
    with draft.open("wb", buffering=0) as file:
        file.write(content)
        while not _try_lock(file.fileno()):
            time.sleep(0.01)
        if draft != path:
            draft.replace(path)
        yield


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock of `new_locked_file`. A missing file raises `FileNotFoundError`."""
    with path.open("rb", buffering=0) as file:
        return not _try_lock(file.fileno(), shared=True)


@contextlib.contextmanager
def machine_lock(name: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """A lock that all users of this machine take in turns. `on_wait` is called once if it is taken."""
    descriptor = _open_for_all_users(SHARED_FOLDER / f"{name}.lock")
    try:
        if not _try_lock(descriptor):
            on_wait()
            while not _try_lock(descriptor):
                time.sleep(0.5)
        yield
    finally:
        os.close(descriptor)


def _open_for_all_users(path: Path) -> int:
    """Reading a file is enough to lock it, so it does not matter which user made it."""
    if sys.platform == "win32":
        return os.open(path, os.O_RDONLY | os.O_CREAT)
    else:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        os.fchmod(descriptor, 0o644)
        return descriptor


def _try_lock(descriptor: int, shared: bool = False) -> bool:
    if sys.platform == "win32":
        os.lseek(descriptor, WINDOWS_LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
    else:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


# Processes and signals


def start_in_own_group(command: Sequence[str | Path], **options: Any) -> subprocess.Popen:
    """`subprocess.Popen`, for a process that Ctrl-C and a closed terminal's signal do not reach."""
    if sys.platform == "win32":
        return subprocess.Popen(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **options)
    else:
        return subprocess.Popen(command, process_group=0, **options)


def start_in_own_session(command: Sequence[str | Path], **options: Any) -> subprocess.Popen:
    """Like `start_in_own_group`, and neither it nor its children belong to our terminal."""
    if sys.platform == "win32":
        return start_in_own_group(command, **options)
    else:
        return subprocess.Popen(command, start_new_session=True, **options)


def ask_group_to_stop(process: subprocess.Popen) -> None:
    """Signal a process from `start_in_own_group`, and the rest of its group. It may have ended already.

    Windows has no signal that reaches a process without a console, so there the process alone is ended at once.
    """
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.terminate()
        else:
            os.killpg(process.pid, signal.SIGTERM)


def adopt_orphans() -> None:
    """On Linux, a descendant that outlives its parent becomes this process's child, where it can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)


def treat_stop_signals_as_ctrl_c() -> None:
    """A request to stop and a closed terminal raise `KeyboardInterrupt`, so that cleanup runs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` has asked to ignore it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def lower_priority() -> None:
    """Let other programs go first. Call it early: on Linux, only threads that start later follow."""
    if sys.platform == "win32":
        import psutil

        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(19)


def core_count() -> int:
    """The logical cores that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    else:
        return os.cpu_count() or 1


def threads_set_by_user() -> int | None:
    """In a worker process, its pool has set them."""
    text = os.environ.get("OMP_NUM_THREADS", "")
    return int(text) if text.isdigit() and int(text) > 0 else None


def thread_count() -> int:
    """The threads that a model may use in this process now."""
    return threads_set_by_user() or core_count()


def available_memory() -> int:
    """The bytes that new processes can use: what is free, within the limit of a container or a cluster's job."""
    import psutil

    available = psutil.virtual_memory().available
    if sys.platform == "linux":
        available = min([available, *_cgroup_headroom(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])
    return available


def _cgroup_headroom(memberships: Path, mount: Path) -> Iterator[int]:
    """For our control group and each one above it that has a memory limit, the limit less what its processes hold."""
    lines = memberships.read_text().splitlines() if memberships.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers == "":  # Version 2 of cgroups.
            root, limit_file, held_field = mount, "memory.max", "anon"
        elif controllers == "memory":
            root, limit_file, held_field = mount / "memory", "memory.limit_in_bytes", "total_rss"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError, KeyError):  # It is hidden, or its limit is `max`.
                limit = int((root / folder / limit_file).read_text())
                usage = dict(row.split() for row in (root / folder / "memory.stat").read_text().splitlines())
                yield max(0, limit - int(usage[held_field]))


def has_cuda_driver() -> bool:
    """Whether NVIDIA's driver is installed, or AMD's, whose cards PyTorch also calls `cuda`. It starts neither."""
    libraries = ["nvcuda.dll"] if sys.platform == "win32" else ["libcuda.so.1", "libnvidia-ml.so.1"]
    for library in libraries:
        with contextlib.suppress(OSError):
            ctypes.CDLL(library)
            return True
    return Path("/dev/kfd").exists()


def return_freed_memory() -> None:
    """glibc keeps the memory that each thread has freed until it is told to give it back."""
    if sys.platform == "linux":
        c_library = ctypes.CDLL(None)
        if hasattr(c_library, "malloc_trim"):
            c_library.malloc_trim(0)


# Files


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Up to `size` bytes from `offset`. The file's position stays where it was."""
    if sys.platform == "win32":
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, offset, os.SEEK_SET)
        try:
            return os.read(descriptor, size)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)
    else:
        return os.pread(descriptor, size, offset)


def prefetch(mapped: mmap.mmap, start: int, size: int) -> None:
    """Ask the system to start reading these bytes from the disk. On Windows it does nothing."""
    if sys.platform != "win32":
        offset_in_page = start % mmap.PAGESIZE
        mapped.madvise(mmap.MADV_WILLNEED, start - offset_in_page, offset_in_page + size)


def replace(source: Path, target: Path) -> None:
    """Rename a closed file over `target`. Windows refuses while a reader has `target` open, so there it waits."""
    if sys.platform == "win32":
        for _ in range(100):
            with contextlib.suppress(PermissionError):
                return os.replace(source, target)
            time.sleep(0.05)
    os.replace(source, target)


def stats_in(folder: str, names: Iterable[str]) -> Iterator[os.stat_result | None]:
    """Of each file, or None if it cannot be reached. Where a folder can be opened, its path is resolved only once."""
    try:
        descriptor = os.open(folder, os.O_RDONLY) if sys.platform != "win32" else None
    except OSError:  # It may be entered, but not listed.
        descriptor = None
    start = os.path.join(folder, "") if descriptor is None else ""
    try:
        for name in names:
            try:
                yield os.stat(start + name, dir_fd=descriptor)
            except OSError:
                yield None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def remove_unless_in_use(path: Path) -> bool:
    """Whether the file is gone. Windows keeps a file that any process has open or memory-mapped."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        if sys.platform == "win32":
            return False
        raise
    return True


# Users


def user_id() -> str:
    """Tells this machine's users apart, and can be part of a file's name."""
    if sys.platform == "win32":
        return getpass.getuser()
    else:
        return str(os.getuid())


def is_private(path: Path) -> bool:
    """Whether the file's mode shuts other users out. Windows has no modes, and protects a user's profile folder."""
    return sys.platform == "win32" or not path.stat().st_mode & 0o077


def export_line(variable: str, value: str | Path) -> str:
    """The line that sets an environment variable in the user's shell: to a text, or to what a file holds."""
    if sys.platform == "win32":
        quoted = "'" + str(value).replace("'", "''") + "'"
        if isinstance(value, Path):
            return f"$env:{variable} = Get-Content -LiteralPath {quoted}"
        return f"$env:{variable} = {quoted}"
    else:
        quoted = shlex.quote(str(value))
        if isinstance(value, Path):
            return f'export {variable}="$(cat {quoted})"'
        return f"export {variable}={quoted}"


# Paths


def with_slashes(path: str | PurePath) -> str:
    """A path or a pattern with `/` between its parts. Except on Windows, a backslash is part of a name."""
    return os.fspath(path).replace(os.sep, "/")


def path_bytes(path: str | PurePath) -> bytes:
    """A path as it is stored and compared, with `/` between its parts. `Path(os.fsdecode(...))` reads it back."""
    return os.fsencode(with_slashes(path))


def as_spelled_on_disk(path: Path) -> Path:
    """An absolute path with its letters' case as the folders list it. Links are kept.

    Windows and macOS also find `Films` as `films`, and one folder must not be stored under two names.
    """
    if sys.platform == "linux":
        return path
    else:
        is_drive_letter = len(path.drive) == 2
        spelled = Path(path.anchor.upper() if is_drive_letter else path.anchor)
        for name in path.parts[1:]:
            spelled /= _listed_name(spelled, name)
        return spelled


def _listed_name(folder: Path, name: str) -> str:
    def folded(text: str) -> str:
        return unicodedata.normalize("NFC", text).casefold()

    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        if name not in names and (folder / name).exists():
            return next((listed for listed in names if folded(listed) == folded(name)), name)
    return name
