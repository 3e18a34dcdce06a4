"""Servers on loopback: real language models, S3, Prefect, and a scripted chat server for faults."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from mamba_vmr.tasks.engine.children import Child, free_port

from .projects import BIN, wait_for

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = b"<!doctype html>\n<title>Sign in</title>"
API_KEY = "a-test-key"


def program(name):
    return needed(shutil.which(name) or shutil.which(name, path=BIN), f"`{name}` on the PATH")


def needed(found, what):
    """CI has every program, so that there a missing one fails the test."""
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def vllm_program():
    return needed(os.environ.get("MAMBA_VMR_TEST_VLLM"), "vLLM: set MAMBA_VMR_TEST_VLLM to its program")


@pytest.fixture(scope="session")
def llama_program(tmp_path_factory):
    """llama.cpp's server, behind the arguments of `vllm serve`."""
    server, folder = program("llama-server"), tmp_path_factory.mktemp("llama")
    from .gguf_export import export

    export(LANGUAGE_MODEL, folder / "model.gguf")
    line = f'"{server}" -m "{folder}/model.gguf" -c 8192 -np 4 -t 1 --no-webui -a "$2" "$3" "$4" "$5" "$6"'
    (folder / "vllm").write_text(f'#!/bin/sh\nLLAMA_API_KEY="$VLLM_API_KEY" exec {line}\n')
    (folder / "vllm").chmod(0o755)
    return folder / "vllm"


def http_status(url, body=None, **headers):
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
    )
    try:
        with urllib.request.urlopen(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


class ScriptedChat:
    """Answers like a model, from the prompt alone. With `batches`, it completes many texts at once, as vLLM does.

    `faults` are used up first: a status, `hang`, `drop`, `cut`, `html`, `think`, `no logprobs` or
    `refuse logprobs`.
    """

    def __init__(self):
        self.faults, self.requests, self.port, self.busy, self.most_busy = [], [], free_port(), 0, 0
        self.fails_on, self.key, self.delay_s, self.batches = None, None, 0, False
        self.models = {"data": [{"id": "scripted"}]}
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
                self.reply(200, chat.models)

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                chat.requests.append(body)
                if chat.batches and self.path == "/tokenize":
                    text = body.get("prompt") or f"<user>{body['messages'][0]['content']}<model>"
                    return self.reply(200, {"tokens": list(text.encode())})
                if chat.batches and self.path == "/detokenize":
                    return self.reply(200, {"prompt": bytes(body["tokens"]).decode()})
                if chat.batches and self.path == "/v1/completions":
                    prompts = [text.removeprefix("<user>").removesuffix("<model>") for text in body["prompt"]]
                elif self.path == "/v1/chat/completions":
                    prompts = [body["messages"][0]["content"]]
                else:
                    return self.reply(404, {"detail": "Not Found"})
                chat.key, chat.busy = self.headers["Authorization"], chat.busy + 1
                chat.most_busy = max(chat.most_busy, chat.busy)
                time.sleep(chat.delay_s)
                chat.busy -= 1
                fault = None
                with contextlib.suppress(IndexError):
                    fault = chat.faults.pop(0)
                if chat.fails_on and any(chat.fails_on[0] in prompt for prompt in prompts):
                    fault = chat.fails_on[1]
                if fault == "refuse logprobs":
                    fault = 400 if "logprobs" in body else None
                if isinstance(fault, int):
                    self.reply(fault, {"error": {"message": f"refused {chat.key}"}})
                elif fault in ("hang", "drop"):
                    time.sleep(2 * (fault == "hang"))
                elif fault == "html":
                    self.reply(200, PAGE)
                else:
                    choices = [chat.answer(prompt, body, fault) | {"index": n} for n, prompt in enumerate(prompts)]
                    self.reply(200, {"choices": choices[::-1]})

            def reply(self, status, body):
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "text/html" if body == PAGE else "application/json")
                    self.send_header("retry-after-ms", "10")
                    self.end_headers()
                    self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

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
    def answer(prompt, body, fault):
        lines, cut = prompt.split("\n"), fault == "cut"
        choice = {"message": {"content": f"Said: {lines[-1]}."}, "finish_reason": "length" if cut else "stop"}
        schema = body.get("response_format", {}).get("json_schema", {}).get("name")
        if schema == "events":
            parts = json.loads(lines[-1].partition(": ")[2]).split(", then ")
            events = [{"text": part, "stated": True} for part in parts] + [{"text": "time passes", "stated": False}]
            choice["message"]["content"] = json.dumps({"events": events})[: 20 if cut else None]
        elif fault == "think":
            choice["message"]["content"] = "<think> Okay, so"
            choice["logprobs"] = _logprobs({"<think>": 0.0, "Yes": -21.0}, body)
        elif schema == "score":
            choice["message"]["content"] = json.dumps({"score": 0.8 if _share_a_word(prompt) else 0.1})
        elif body.get("logprobs") and fault != "no logprobs":
            likely, unlikely = ("Yes", " no") if _share_a_word(prompt) else (" no", "Yes")
            choice["logprobs"] = _logprobs({likely: -0.1, unlikely: -2.5}, body)
        return choice


def _share_a_word(prompt):
    """Whether the prompt's last event and last subtitle have a long word in common."""
    quoted = re.findall(r'^(?:Event|Subtitle): "(.*)"$', prompt, re.MULTILINE)[-2:]
    words = [{word for word in text.lower().strip(".!?").split() if len(word) > 3} for text in quoted]
    return bool(words and words[0] & words[1])


def _logprobs(top, body):
    """In the form of the route that `body` was sent to."""
    top |= {f"word{number}": -25.0 for number in range(18)}
    if "prompt" in body:
        return {"top_logprobs": [top]}
    entries = [{"token": token, "logprob": value, "bytes": list(token.encode())} for token, value in top.items()]
    return {"content": [{"top_logprobs": entries}]}


@pytest.fixture
def chat():
    server = ScriptedChat()
    yield server
    server.stop()


@contextlib.contextmanager
def up(folder, program=BIN / "mamba-vmr", **variables):
    """`mamba-vmr up` in `folder`. Gives it, and the variables that the lines which it prints leave in a shell."""
    environment = {"PREFECT_HOME": str(folder / "prefect")} | variables
    with contextlib.chdir(folder):
        child = Child([str(program), "up", "--port", str(free_port())], folder / "up.log", environment)
    with contextlib.closing(child):
        wait_for(lambda: "--watch" in child.log.read_text() or not child.running, 300)
        assert child.running, child.log.read_text()
        exports = [line for line in child.log.read_text().splitlines() if line.startswith("  export ")]
        script = "\n".join([*exports, "printenv PREFECT_API_URL PREFECT_API_AUTH_STRING"])
        url, password = subprocess.check_output(["sh", "-c", script], env=os.environ | environment, text=True).split()
        yield child, environment | {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password}


@pytest.fixture(scope="module")
def prefect_up(tmp_path_factory):
    """The environment that reaches a running `up`, and its folder.

    Each module stops its own, since even an unused server takes processor time from the other tests.
    """
    folder = tmp_path_factory.mktemp("up")
    with up(folder, MAMBA_VMR_DATA=str(folder / "data"), MAMBA_VMR_API_KEY=API_KEY) as (_, environment):
        yield environment, folder


def prefect_call(environment, path, body=None):
    """Through Prefect's client, which waits for a busy database."""
    from prefect.client.orchestration import SyncPrefectClient

    with SyncPrefectClient(
        environment["PREFECT_API_URL"], auth_string=environment["PREFECT_API_AUTH_STRING"]
    ) as client:
        return client.request("GET" if body is None else "POST", path, json=body).json()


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
        for process in psutil.Process().children(recursive=True):
            if process.name() == "weed":  # Asked to stop, it takes 20 s.
                process.kill()
