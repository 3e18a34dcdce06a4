"""A search through the API of a running server, against an earlier release. The two take turns."""

import statistics
from pathlib import Path

from .labelled import searches
from .measure import COMMAND, earlier_release, process, report
from .serve import films, is_idle, search, search_ms, serving, until


def main(work: Path) -> None:
    release = earlier_release(work)
    folder = films(work)
    our_workspace, its_workspace = work / "serve/workspace", work / "serve/workspace of the release"
    # The first search exports the text models.
    process(COMMAND, "search", "a dog", folder, "--workspace", our_workspace)
    process(release, "search", "a dog", folder, "--workspace", its_workspace)

    queries = [asked.query for asked in searches("fit")[::2]]
    our_times_ms = []
    its_times_ms = []
    with serving(folder, our_workspace) as (our_api, _), serving(folder, its_workspace, release) as (its_api, _):
        until(lambda: is_idle(our_api) and is_idle(its_api))
        for api in (our_api, its_api):
            search(api, "a dog runs")  # This warms it up.
        for query in queries:
            our_times_ms.append(search_ms(our_api, query))
            its_times_ms.append(search_ms(its_api, query))
    ours_ms = statistics.mean(our_times_ms)
    release_ms = statistics.mean(its_times_ms)
    report(f"the mean of {len(queries)} searches", ours_ms=ours_ms, release_ms=release_ms, ratio=ours_ms / release_ms)
