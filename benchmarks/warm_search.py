"""A search through the API of a running server, against an earlier release. The two take turns."""

import statistics
import time
from pathlib import Path

import httpx

from .labelled import searches
from .measure import COMMAND, earlier_release, process, report
from .serve import films, is_idle, search, serving, until


def main(work: Path) -> None:
    release = earlier_release(work)
    folder = films(work)
    our_workspace, its_workspace = work / "serve/workspace", work / "serve/workspace of the release"
    # The first search exports the text models.
    process(COMMAND, "search", "a dog", folder, "--workspace", our_workspace)
    process(release, "search", "a dog", folder, "--workspace", its_workspace)

    queries = [asked.query for asked in searches("fit")[::2]]
    with serving(folder, our_workspace) as (our_api, _), serving(folder, its_workspace, release) as (its_api, _):
        until(lambda: is_idle(our_api) and is_idle(its_api))
        rounds = [(search_ms(our_api, query), search_ms(its_api, query)) for query in ["a dog runs", *queries]]
    ours_ms, release_ms = map(statistics.mean, zip(*rounds[1:], strict=True))
    report(f"the mean of {len(queries)} searches", ours_ms=ours_ms, release_ms=release_ms, ratio=ours_ms / release_ms)


def search_ms(api: httpx.Client, query: str) -> float:
    time.sleep(0.1)  # The other server's threads come to rest.
    started = time.perf_counter()
    search(api, query)
    return 1000 * (time.perf_counter() - started)
