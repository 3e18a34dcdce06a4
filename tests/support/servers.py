"""Servers on loopback: real language models, S3, Prefect, and a scripted chat server for faults."""

import contextlib
import json
import os
import shutil
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mamba_vmr.tasks.engine.children import Child, free_port

from .projects import BIN, wait_for

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def program(name):
    return shutil.which(name) or shutil.which(name, path=BIN) or pytest.skip(f"needs `{name}` on the PATH")


@pytest.fixture(scope="session", params=["vllm", "llama.cpp"])
def serve_program(request, tmp_path_factory):
    """A program that takes `vllm serve`'s arguments and runs a real model."""
    if request.param == "vllm":
        return os.environ.get("MAMBA_VMR_TEST_VLLM") or pytest.skip(
            "needs vLLM: set MAMBA_VMR_TEST_VLLM to its program"
        )
    server, folder = program("llama-server"), tmp_path_factory.mktemp("llama")
    from .gguf_export import export

    export(LANGUAGE_MODEL, folder / "model.gguf")
    (folder / "vllm").write_text(
        f'#!/bin/sh\nexec "{server}" -m "{folder}/model.gguf" -c 8192 -np 4 --no-webui -a "$2" "$3" "$4" "$5" "$6"\n'
    )
    (folder / "vllm").chmod(0o755)
    return folder / "vllm"


class ScriptedChat:
    """Answers like a model, from the prompt alone. `faults` are used up first: a status, `hang`, `drop` or `cut`."""

    def __init__(self):
        self.faults, self.requests, self.port, self.busy, self.most_busy = [], [], free_port(), 0, 0
        self.fails_on, self.key, self.delay_s = None, None, 0
        self.overrides = [
            "language.backend=server",
            "language.model=scripted",
            f"language.url=http://127.0.0.1:{self.port}/v1",
        ]
        self.start()

    def start(self):
        chat = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(200, {"data": [{"id": "scripted"}]})

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                chat.requests.append(body)
                chat.key, chat.busy = self.headers["Authorization"], chat.busy + 1
                chat.most_busy = max(chat.most_busy, chat.busy)
                time.sleep(chat.delay_s)
                chat.busy -= 1
                fault = None
                with contextlib.suppress(IndexError):
                    fault = chat.faults.pop(0)
                if chat.fails_on and chat.fails_on[0] in body["messages"][0]["content"]:
                    fault = chat.fails_on[1]
                if isinstance(fault, int):
                    self.reply(fault, {"error": {"message": f"refused {chat.key}"}})
                elif fault in ("hang", "drop"):
                    time.sleep(2 * (fault == "hang"))
                else:
                    self.reply(200, {"choices": [chat.answer(body, cut=fault == "cut")]})

            def reply(self, status, body):
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("retry-after-ms", "10")
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @staticmethod
    def answer(body, cut):
        lines = body["messages"][0]["content"].split("\n")
        choice = {"message": {"content": f"Said: {lines[-1]}."}, "finish_reason": "length" if cut else "stop"}
        if "response_format" in body:
            parts = json.loads(lines[-1].partition(": ")[2]).split(", then ")
            events = [{"text": part, "stated": True} for part in parts] + [{"text": "time passes", "stated": False}]
            choice["message"]["content"] = json.dumps({"events": events})[: 20 if cut else None]
        elif body.get("logprobs"):
            event, line = (
                {word for word in text.split('"')[1].lower().strip(".!?").split() if len(word) > 3}
                for text in lines[-3:-1]
            )
            likely, unlikely = ("Yes", " no") if event & line else (" no", "Yes")
            top = [{"token": likely, "logprob": -0.1}, {"token": unlikely, "logprob": -2.5}]
            choice["logprobs"] = {"content": [{"top_logprobs": top}]}
        return choice


@pytest.fixture
def chat():
    server = ScriptedChat()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def prefect_up(tmp_path_factory):
    """`mamba-vmr up`. Gives the environment that reaches it, and its workspace."""
    folder, port = tmp_path_factory.mktemp("up"), free_port()
    environment = {"PREFECT_HOME": str(folder / "prefect"), "MAMBA_VMR_DATA": str(folder / "data")}
    line = [str(BIN / "mamba-vmr"), "up", "--port", str(port), "--workspace", str(folder / "workspace")]
    with contextlib.chdir(folder):
        up = Child(line, folder / "up.log", environment)
    with contextlib.closing(up):
        wait_for(lambda: "Ready at" in up.log.read_text() or not up.running, 300)
        assert up.running, up.log.read_text()
        yield environment | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}, folder


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """A bucket on a real SeaweedFS server."""
    import s3fs

    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:  # All at once, or two may get the same number.
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": "test"}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (tmp_path / "weed").mkdir()
    line = [program("weed"), "server", "-s3", f"-dir={tmp_path / 'weed'}", f"-s3.config={tmp_path / 's3.json'}"]
    line += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=20"]
    line += [
        "-master.volumeSizeLimitMB=64",
        "-volume.preStopSeconds=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    settings = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "ENDPOINT_URL": url,
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    with contextlib.closing(Child(line, tmp_path / "weed.log")) as server:
        assert server.answers(f"{url}/status", 120), server.last_words()
        s3fs.S3FileSystem().mkdir("bucket")
        yield "s3://bucket"
