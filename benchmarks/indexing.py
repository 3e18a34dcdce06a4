"""`index` of `takes`, all tracks, on two cores, against an earlier release, and what the two indexes then find.

`MAMBA_VMR_BENCHMARK_RELEASE` is the earlier release's `mamba-vmr`. Otherwise it needs what `workers` needs.
"""

import tempfile
from pathlib import Path

import numpy as np
from mamba_vmr.search import Library

from .labelled import Span, takes
from .measure import COMMAND, earlier_release, real_data, report
from .workers import index, link_videos, warm_up


def main(work: Path) -> None:
    release = earlier_release(work)
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        videos = folder / "videos"
        minutes = link_videos(videos)
        warm_up(release, folder / "warm-up of the release")
        warm_up(COMMAND, folder / "warm-up")
        release_s, release_cpu_s = index(release, videos, folder / "release", cores=2)
        ours_s, ours_cpu_s = index(COMMAND, videos, folder / "ours", cores=2)
        title = f"{minutes:.1f} minutes of video"
        report(f"{title}, in seconds", release=release_s, ours=ours_s, ratio=release_s / ours_s)
        report(f"{title}, in CPU seconds", release=release_cpu_s, ours=ours_cpu_s, ratio=release_cpu_s / ours_cpu_s)
        upgrade_s, _ = index(COMMAND, videos, folder / "release", cores=2)
        report("this version's first `index` of the release's workspace", seconds=upgrade_s)
        compare_searches(Library(folder / "release"), Library(folder / "ours"))


def compare_searches(release: Library, ours: Library) -> None:
    """This version searches both indexes, so only their rows differ."""
    names = {video.name for video in ours.videos}
    searches = [search for search in takes("fit") if search.truth and search.truth[0].video.name in names]
    first_hits = {}
    for title, library in {"the release's index": release, "ours": ours}.items():
        spans = first_hits[title] = [first_span(library, search.query) for search in searches]
        ious = np.array([span.iou(search.truth) for span, search in zip(spans, searches, strict=True)])
        report(f"{len(searches)} searches of {title}", overlap=(ious > 0).sum(), at_iou_50=(ious >= 0.5).sum())
    agreement = np.array([one.iou([other]) for one, other in zip(*first_hits.values(), strict=True)])
    report("first hits of the two", overlap=(agreement > 0).sum(), at_iou_50=(agreement >= 0.5).sum())


def first_span(library: Library, query: str) -> Span:
    (hit,) = library.search(query, 1)
    return Span(real_data() / "takes/videos" / hit.video.name, hit.start_s, hit.end_s)
