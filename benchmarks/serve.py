"""`serve`, as a user meets it: first results, a new file, searches under load, playback, and many clients for long.

`python -m benchmarks.serve --soak 10` runs the clients alone, for ten minutes.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from mamba_vmr.tasks.engine.children import free_port

from .measure import COMMAND, real_data, report, seconds

TOKEN = "benchmark"
QUERIES = ["a dragon flies", "a woman walks in the snow", "a robot hand", "a bridge over a canal", "a rocket lifts off"]
CLIENTS = 20
PLAY = """(card) => new Promise((done) => {
    const [video, clicked] = [document.querySelector("video"), performance.now()];
    video.addEventListener("playing", () => video.requestVideoFrameCallback(() => done(performance.now() - clicked)));
    card.click();
})"""


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, capture_output=True)


def films(work: Path) -> Path:
    """The Sintel trailer, and 30 s of Tears of Steel as 1080p HEVC with AC-3."""
    if not (folder := work / "serve/films").exists():
        (unfinished := work / "serve/unfinished").mkdir(parents=True, exist_ok=True)
        for name in ("sintel_trailer.mp4", "sintel_trailer.en.vtt"):
            shutil.copyfile(real_data() / "films" / name, unfinished / name)
        hevc = ["-vf", "scale=1920:1080,setsar=1", "-c:v", "libx265", "-preset", "ultrafast", "-c:a", "ac3"]
        ffmpeg("-ss", 20, "-t", 30, "-i", real_data() / "films/tears_of_steel.webm", *hevc, unfinished / "hevc.mkv")
        unfinished.rename(folder)
    return folder


def archive(work: Path) -> Path:
    """A hundred hard links to an hour of the trailer, looped."""
    if not (folder := work / "serve/archive").exists():
        trailer = real_data() / "films/sintel_trailer.mp4"
        ffmpeg("-stream_loop", -1, "-i", trailer, "-t", 3600, "-c", "copy", hour := work / "serve/hour.mp4")
        folder.mkdir()
        for number in range(100):
            os.link(hour, folder / f"{number:03}.mp4")
    return folder


@contextlib.contextmanager
def serving(
    folder: Path, workspace: Path | str, program: str = COMMAND
) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    line = [
        program,
        "serve",
        str(folder),
        "--workspace",
        str(workspace),
        "--port",
        str(port := free_port()),
        "--no-browser",
    ]
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": 600, "trust_env": False}
    server = psutil.Popen(line, env=os.environ | {"MAMBA_VMR_TOKEN": TOKEN}, stdout=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", **options) as api:
            yield api, server
    finally:
        server.terminate()
        server.wait()


def until(condition: Callable[[], object]) -> float:
    """The seconds until it holds."""
    started = time.perf_counter()
    while time.perf_counter() < started + 3600:
        with contextlib.suppress(httpx.ConnectError):
            if condition():
                return time.perf_counter() - started
        time.sleep(0.2)
    raise TimeoutError


def is_idle(api: httpx.Client) -> bool:
    status = api.get("status").json()
    return status["ready"] and status["videos"] and not status["working"] and not any(status["pending"].values())


def search(api: httpx.Client, query: str, **options: str) -> list[dict]:
    return api.get("search", params={"q": query, "top": 24} | options).raise_for_status().json()


def search_ms(api: httpx.Client, query: str) -> float:
    time.sleep(0.1)  # The threads of the last search come to rest.
    return 1000 * seconds(lambda: search(api, query), repeats=1, warm=False)


def median_search_ms(api: httpx.Client) -> float:
    """Of queries that it has not seen."""
    new_queries = [f"{query} {random.randrange(10**6)}" for query in QUERIES * 6]
    return statistics.median(search_ms(api, query) for query in new_queries)


def first_results(work: Path) -> None:
    folder = archive(work)
    with tempfile.TemporaryDirectory() as workspace, serving(folder, workspace) as (api, _):
        answers_s = until(lambda: api.get("status"))
        found_s = answers_s + until(lambda: api.get("status").json()["videos"] and search(api, QUERIES[0]))
    report("a new folder of 100 hours, seconds from starting", first_answer=answers_s, first_results=found_s)


def new_file(api: httpx.Client, folder: Path) -> None:
    source, times = real_data() / "films/tears_of_steel.webm", []
    for number in range(3):
        # It has never been seen, as its title is new.
        ffmpeg(
            "-t", 10, "-i", source, "-c", "copy", "-metadata", f"title={time.time()}", file := folder / f"{number}.webm"
        )
        times.append(until(lambda file=file: api.get("status") and search(api, QUERIES[4], folder=str(file))))
        file.unlink()
        until(lambda: is_idle(api))
    report("a new file of 10 s, seconds until it is found", median=statistics.median(times), worst=max(times))


def searches_under_load(api: httpx.Client, work: Path) -> None:
    idle_ms, video, is_done = median_search_ms(api), search(api, QUERIES[2], exclude="*.mp4")[0]["video_id"], False

    def thumbnails() -> None:
        while not is_done:
            api.get(f"videos/{video}/frame", params={"at": random.uniform(0, 30)})

    with ThreadPoolExecutor(3) as page:
        for _ in range(3):
            page.submit(thumbnails)
        thumbnails_ms, is_done = median_search_ms(api), True
    api.post("folders", json={"path": str(archive(work))})
    until(lambda: (api.get("status").json()["working"] or {}).get("share"))
    indexing_ms = median_search_ms(api)
    api.delete("folders", params={"path": str(archive(work))})
    until(lambda: is_idle(api))
    ratios = {"while_indexing": indexing_ms / idle_ms, "while_thumbnails_load": thumbnails_ms / idle_ms}
    report("a search, and its ratio to that", idle_ms=idle_ms, **ratios)


def playback(api: httpx.Client) -> None:
    from playwright.sync_api import sync_playwright

    times = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for query in QUERIES:
            page.goto(str(api.base_url.join(f"/?token={TOKEN}&exclude=*.mp4&q={query}")), wait_until="networkidle")
            times.append(page.locator(".card .open").first.evaluate(PLAY) / 1000)
    report("a 1080p HEVC hit, seconds from click to play", median=statistics.median(times), worst=max(times))


def soak(api: httpx.Client, server: psutil.Process, minutes: float, pause_s: float) -> None:
    end = time.monotonic() + 60 * minutes

    def client(number: int) -> int:
        """It searches, looks at frames, starts a stream and leaves it, and writes a timeline."""
        chance = random.Random(number)
        for rounds in itertools.count():
            time.sleep(min(chance.uniform(0, 2 * pause_s), max(0, end - time.monotonic())))
            if time.monotonic() >= end:
                return rounds
            hit = chance.choice(search(api, f"{chance.choice(QUERIES)} {chance.randrange(10**6)}"))
            cut, video = {name: hit[name] for name in ("video_id", "start_s", "end_s")}, f"videos/{hit['video_id']}"
            for path in "status", video, f"{video}/transcript", f"{video}/frame?at={hit['start_s']}":
                api.get(path).raise_for_status()
            with api.stream("GET", f"{video}/stream?start={hit['start_s']}") as stream:
                next(stream.raise_for_status().iter_raw())
            api.post("timeline", json={"cuts": [cut], "format": "otio"}).raise_for_status()
        return 0

    samples = []
    with ThreadPoolExecutor(CLIENTS) as clients:
        rounds = clients.map(client, range(CLIENTS))
        while time.monotonic() < end:
            samples.append((server.memory_info().rss / 1e6, server.num_threads(), server.num_fds()))
            time.sleep(1)
    fifths = [samples[len(samples) * n // 5 : len(samples) * (n + 1) // 5] for n in range(5)]
    figures = {
        name: "/".join(f"{statistics.median(sample[column] for sample in fifth):.0f}" for fifth in fifths)
        for column, name in enumerate(["MB", "threads", "open_files"])
    }
    report(f"{CLIENTS} clients for {minutes:g} min, median of each fifth", rounds=sum(rounds), **figures)


def main(work: Path, soak_minutes: float | None = None, pause_s: float = 5) -> None:
    folder = films(work)
    with serving(folder, work / "serve/workspace") as (api, server):
        until(lambda: api.get("status").json()["videos"] == 2 and search(api, QUERIES[0]))
        if soak_minutes is None:
            until(lambda: is_idle(api))
            new_file(api, folder)
            playback(api)
            searches_under_load(api, work)
        soak(api, server, soak_minutes or 0.5, pause_s)
    if soak_minutes is None:
        first_results(work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    parser.add_argument("--pause", type=float, default=5, help="a client's mean seconds between rounds")
    parser.add_argument("--work", type=Path, default=Path(".cache/benchmarks"))
    arguments = parser.parse_args()
    main(arguments.work.resolve(), arguments.soak, arguments.pause)
