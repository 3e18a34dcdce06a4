"""Scoring subtitles on a server: our own cost for a pair, and on vLLM the time against a generated score and reason."""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import orjson
import psutil
import pysubs2
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import residents
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.language.connection import connect
from mamba_vmr.tasks.language.events import split_events
from mamba_vmr.tasks.language.prompts import load_prompts
from mamba_vmr.tasks.language.score_subtitles import Pairs, best_lines
from mamba_vmr.tasks.language.server import Server

from .inputs import dataset
from .measure import real_data, report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = 500
PAPER_PROMPT = 'Does the subtitle "{line}" relate to the event "{event}"? Give a score from 0 to 1 and a brief reason.'
PAPER_ANSWER = {
    "type": "object",
    "properties": {"score": {"enum": [n / 10 for n in range(11)]}, "reason": {"type": "string", "maxLength": 160}},
    "required": ["score", "reason"],
}


def main(work: Path) -> None:
    """TVR's queries, each with 25 lines of a film's dialogue."""
    workspace, data = Workspace(work / "workspace"), real_data()
    queries = [json.loads(line)["desc"] for line in (data / "tvr/tvr_val_release.jsonl").open()][:1000]
    lines = sorted(
        {" ".join(cue.plaintext.split()) for cue in pysubs2.load(data / "subtitles/tears_of_steel/TOS-en.srt")}
    )
    rows = [
        ([event.text for event in split_events(query)], random.Random(query).sample(lines, 25)) for query in queries
    ]
    _own_cost(rows, workspace)
    if not (vllm := os.environ.get("MAMBA_VMR_TEST_VLLM")):
        return print("vLLM is not measured: set MAMBA_VMR_TEST_VLLM to its program")
    try:
        # No pair comes twice, which the server would remember.
        for concurrency, unused in ((64, rows), (8, rows[500:])):
            enough = int(np.searchsorted(np.cumsum([len(_pairs([row])) for row in unused]), PAIRS)) + 1
            _on_vllm(vllm, concurrency, unused[:enough], workspace)
    finally:
        residents.release()


def _pairs(rows: list[Pairs]) -> list[tuple[str, str]]:
    return [pair for row in rows for pair in itertools.product(*row)]


def _server(workspace: Workspace, **language: object) -> Server:
    settings = dataset("reels", language__backend="server", **{f"language__{key}": v for key, v in language.items()})
    return Server(settings, workspace, load_prompts(None))


def _scores(server: Server, rows: list[Pairs]) -> list[np.ndarray]:
    return list(server.each(lambda row: server.score(*row), [Row("", "", row) for row in rows]))


def _own_cost(inputs: list[Pairs], workspace: Workspace) -> None:
    """Against a server in another process that answers at once."""
    for name, batches, rows in (("many pairs a request", True, inputs), ("one pair a request", False, inputs[:100])):
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
            process = multiprocessing.Process(target=_answer_at_once, args=(listener, batches), daemon=True)
            process.start()
            server = _server(workspace, url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
            _scores(server, rows[:10])
            started, cpu_s = time.perf_counter(), time.process_time()
            _scores(server, rows)
            took, cpu_s = time.perf_counter() - started, time.process_time() - cpu_s
            process.kill()
        pairs = len(_pairs(rows))
        report(f"{name}, {pairs} pairs", pairs_a_second=round(pairs / took), our_cpu_ms_a_pair=1000 * cpu_s / pairs)


def _answer_at_once(listener: socket.socket, batches: bool) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

    words = ["Yes", "No", *(f"word{n}" for n in range(18))]
    top = [
        {"token": word, "logprob": -0.7123456789 * n, "bytes": list(word.encode())} for n, word in enumerate(words, 1)
    ]
    logprobs = orjson.Fragment(orjson.dumps({"content": [top[0] | {"top_logprobs": top}]}))
    choice = {"message": {"role": "assistant", "content": "Yes"}, "logprobs": logprobs, "finish_reason": "length"}

    top_by_text = orjson.Fragment(orjson.dumps({"top_logprobs": [{entry["token"]: entry["logprob"] for entry in top}]}))
    answers = {"/v1/chat/completions": lambda _: {"choices": [choice]}}
    if batches:
        answers["/tokenize"] = lambda body: {
            "tokens": list((body.get("prompt") or body["messages"][0]["content"]).encode())
        }
        answers["/detokenize"] = lambda body: {"prompt": bytes(body["tokens"]).decode()}
        answers["/v1/completions"] = lambda body: {
            "choices": [{"index": index, "logprobs": top_by_text} for index in range(len(body["prompt"]))]
        }

    async def answer(request: Request) -> Response:
        body = orjson.loads(await request.body())
        return Response(orjson.dumps(answers[request.url.path](body)), media_type="application/json")

    app = Starlette(routes=[Route(path, answer, methods=["POST"]) for path in answers])
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def _on_vllm(program: str, concurrency: int, rows: list[Pairs], workspace: Workspace) -> None:
    # The prefix cache works in blocks. A GPU's are of 16 tokens, and a CPU's by default of 128.
    vllm = {"model": MODEL, "vllm": program, "vllm_args": ["--block-size", "16"], "timeout_s": 3600}
    server = _server(workspace, concurrency=concurrency, **vllm)
    connection, costs, pairs = connect(server.settings, workspace), {}, _pairs(rows)

    def generated(event: str, line: str) -> None:
        schema = {"type": "json_schema", "json_schema": {"name": "relevance", "schema": PAPER_ANSWER}}
        connection.chat(PAPER_PROMPT.format(event=event, line=line), max_tokens=64, response_format=schema)

    def clocks() -> np.ndarray:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return np.array([time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in processes)])

    @contextlib.contextmanager
    def measured(name: str) -> Iterator[None]:
        started = clocks()
        yield
        costs[name] = clocks() - started

    _scores(server, [(["warm up"], ["Hello."])])
    generated("warm up", "Hello.")
    with measured("ours"):
        scores = _scores(server, rows)
    kept = [
        (events[own[:, n].argmax()], lines[n])
        for (events, lines), own in zip(rows, scores, strict=True)
        for n in best_lines(own.max(0), 3, 0.5)
    ]
    with ThreadPoolExecutor(concurrency) as pool:
        with measured("reasons"):
            list(pool.map(lambda pair: server.reason(*pair), kept))
        with measured("paper"):
            list(pool.map(lambda pair: generated(*pair), pairs))
    for column, unit in enumerate(("seconds", "CPU seconds")):
        ours, reasons, paper = (float(both[column]) for both in costs.values())
        report(
            f"{len(pairs)} pairs and {len(kept)} reasons at concurrency {concurrency}, in {unit}",
            ours=ours,
            reasons=reasons,
            paper=paper,
            ratio=paper / ours,
            with_reasons=paper / (ours + reasons),
        )
