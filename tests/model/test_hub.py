"""The advice when a model cannot be downloaded, from the real client against a stand-in for the hub on loopback."""

import http.server
import os
import subprocess
import sys
import threading

import pytest

FETCH = """
import time
time.sleep = lambda _: None  # The client waits between its tries.
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.encoders.hub import Model, current_commit
for fetch in (lambda: current_commit("lab/model", "main"), lambda: Model("lab/model", "a" * 40).folder("config.json")):
    try:
        fetch()
    except UserError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("no network", "connect to the network once"),
        ("offline mode", "unset HF_HUB_OFFLINE"),
        (401, "run `hf auth login`"),
    ],
)
def test_the_advice_fits_the_cause(tmp_path, fault, advice):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(fault)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        if fault == 401:
            threading.Thread(target=hub.serve_forever, daemon=True).start()
        else:
            hub.server_close()
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        environment["HF_HUB_OFFLINE"] = "1" if fault == "offline mode" else "0"
        lines = subprocess.check_output([sys.executable, "-c", FETCH], env=environment, text=True).splitlines()
        if fault == 401:
            hub.shutdown()
    assert len(lines) == 2 and all(advice in line for line in lines)
    assert all(("login" in line) == (fault == 401) for line in lines)
