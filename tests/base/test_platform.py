"""These also run on Windows and macOS, but for those that say otherwise."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from mamba_vmr.base import platform
from mamba_vmr.tasks.engine.children import Child

HOLD_FILE = """
import pathlib, sys
from mamba_vmr.base import platform
with platform.new_locked_file(pathlib.Path(sys.argv[1]), b"content"):
    print(flush=True)
    input()
"""
TAKE_TURN = """
import os, pathlib, sys
from mamba_vmr.base import platform
platform.SHARED_FOLDER = pathlib.Path(sys.argv[1])
if sys.argv[2:]:
    os.setuid(int(sys.argv[2]))
with platform.machine_lock("card", lambda: print("waiting", flush=True)):
    print("held", flush=True)
"""


def start(script, *arguments):
    line = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_locked_file_can_be_read_and_its_lock_ends_with_its_process(tmp_path):
    file = tmp_path / "lease"
    with start(HOLD_FILE, file) as holder:
        holder.stdout.readline()
        assert platform.is_locked(file) and file.read_bytes() == b"content"
        holder.kill()
    assert not platform.is_locked(file)
    assert platform.remove_unless_in_use(file) and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("other_user", [[], [65534]], ids=["one user", "two users"])
def test_processes_take_turns_on_a_machine_lock(monkeypatch, other_user):
    if other_user and (sys.platform == "win32" or os.getuid() != 0):
        pytest.skip("only root can act as another user")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setattr(platform, "SHARED_FOLDER", Path(folder))
        umask = os.umask(0o077)
        try:
            with platform.machine_lock("card", pytest.fail):
                second = start(TAKE_TURN, folder, *other_user)
                assert second.stdout.readline() == "waiting\n"
        finally:
            os.umask(umask)
        assert second.communicate()[0] == "held\n"


def test_a_positioned_read_leaves_the_position(tmp_path):
    (tmp_path / "file").write_bytes(b"01\r\n\x1a56789")
    with (tmp_path / "file").open("rb", buffering=0) as file:
        file.read(1)
        assert platform.read_at(file.fileno(), 4, 2) == b"\r\n\x1a5"
        assert platform.read_at(file.fileno(), 4, 8) == b"89"
        assert file.read(1) == b"1"


def test_a_file_is_replaced_while_someone_reads_it(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(name)
    with (tmp_path / "old").open() as reader:
        threading.Timer(0.2, reader.close).start()
        platform.replace(tmp_path / "new", tmp_path / "old")
    assert (tmp_path / "old").read_text() == "new"


def test_a_stored_path_has_slashes_and_reads_back(tmp_path):
    path = tmp_path / "Été" / "犬.mp4"
    assert platform.path_bytes(path).endswith("/Été/犬.mp4".encode())
    assert Path(os.fsdecode(platform.path_bytes(path))) == path


def test_closing_a_child_ends_what_it_started(tmp_path):
    sleeper = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    starter = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {sleeper!r}])"
    child = Child([sys.executable, "-c", starter], tmp_path / "log")
    while child.running and not child.log.read_text().endswith("\n"):
        threading.Event().wait(0.05)
    grandchild = psutil.Process(int(child.log.read_text()))
    child.close()
    assert not child.running and not grandchild.is_running()


@pytest.mark.parametrize(
    ("membership", "job", "limit_file", "no_limit", "held"),
    [
        ("0::/job/step", "job", "memory.max", "max", "anon"),
        ("4:memory:/job/step\n3:cpuset:/", "memory/job", "memory.limit_in_bytes", str(2**63), "total_rss"),
    ],
    ids=["version 2", "version 1"],
)
def test_a_jobs_memory_limit_holds_for_its_steps(tmp_path, membership, job, limit_file, no_limit, held):
    (tmp_path / "cgroup").write_text(membership)
    for folder, limit in ((tmp_path / job, "8000"), (tmp_path / job / "step", no_limit)):
        folder.mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"{held} 3000\nfile 4000\n")
    assert min(platform._cgroup_headroom(tmp_path / "cgroup", tmp_path)) == 5000
    assert 0 < platform.available_memory() <= psutil.virtual_memory().total


def test_a_folder_has_one_spelling_where_case_does_not_matter(tmp_path):
    (tmp_path / "Films" / "Été").mkdir(parents=True)
    typed = tmp_path / "films" / "ÉTÉ" / "New.mp4"
    expected = tmp_path / "Films" / "Été" / "New.mp4" if typed.parent.exists() else typed
    assert str(platform.as_spelled_on_disk(typed)) == str(expected)
