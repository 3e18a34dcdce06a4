import os
import subprocess
import sys
import threading
import time

import pytest
from mamba_vmr.storage import leases
from mamba_vmr.storage.workspace import Workspace, WorkspaceError

HOLDER = """
import resource, sys
from mamba_vmr.storage import leases, workspace
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # As on a full disk, no byte can be written.
with leases.hold(workspace.Workspace(sys.argv[1]), leases.EXCLUSIVE):
    print(flush=True)
    input()
"""


@pytest.fixture
def remote(tmp_path):
    """A store without locks, like S3."""
    return Workspace(f"memory://{tmp_path.name}")


def test_a_lease_needs_no_disk_space_and_ends_with_its_process(tmp_path):
    (workspace := Workspace(tmp_path)).create()
    line = [sys.executable, "-B", "-c", HOLDER, tmp_path]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        leases.remove_dead(workspace)
        assert [(lease.purpose, int(lease.pid)) for lease in leases.others(workspace)] == [("gc", holder.pid)]
        holder.kill()
    assert leases.others(workspace) == []
    leases.remove_dead(workspace)
    assert os.listdir(tmp_path / "leases") == []


def test_another_machines_lease_on_s3_expires(remote, monkeypatch):
    remote.write((far := leases.Lease("1", "a, b/c", "far", "1")).file, b"")
    assert leases.others(remote) == [far]
    later = time.time() + leases.LIFETIME_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert leases.others(remote) == []


def test_a_write_that_lands_after_the_release_does_not_bring_a_lease_back(remote):
    with leases.hold(remote, "build") as own:
        assert leases.others(remote) == [own]
    remote.write(own.file, b"")
    assert leases.others(remote) == []


def test_a_lease_is_renewed_again_after_an_outage(remote, monkeypatch):
    from botocore.exceptions import EndpointConnectionError

    attempts, renewed, write = [], threading.Event(), remote.fs.pipe_file

    def down_twice(*arguments):
        if len(attempts) < 2:
            raise EndpointConnectionError(endpoint_url=attempts.append(1))
        write(*arguments)
        renewed.set()

    monkeypatch.setattr(leases, "LIFETIME_S", 0.06)
    with leases.hold(remote, "build"):
        monkeypatch.setattr(remote.fs, "pipe_file", down_twice)
        assert renewed.wait(30)


def test_an_outage_is_a_workspace_error_and_never_taken_for_damage_or_a_missing_file(monkeypatch):
    """The real S3 client, against a server of ours that answers once and then hangs up."""
    import http.server

    import s3fs
    from mamba_vmr.storage.damage import is_damaged

    class Store(http.server.BaseHTTPRequestHandler):
        up = True

        def do_GET(self):
            if self.up:
                self.send_response(404)
                self.end_headers()

        do_HEAD = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
        settings |= {"EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}
        for name, value in (settings | {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        workspace, Store.up = Workspace("s3://bucket/lab"), False
        operations = [workspace.exists, workspace.read, workspace.list, workspace.remove, workspace.modified]
        for operation in [*operations, lambda n: workspace.write(n, b"x"), lambda n: is_damaged(workspace, n)]:
            with pytest.raises(WorkspaceError, match="cannot reach s3://bucket/lab"):
                operation("tables/t/1.parquet")
        server.shutdown()
    s3fs.S3FileSystem.clear_instance_cache()
