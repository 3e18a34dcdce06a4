"""Model-labelled searches for what is said and shown, through the library, in videos without their subtitles."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from mamba_vmr.search import Hit, Library

from .labelled import HALVES, Search, searches
from .measure import real_data, report

VIDEOS = ("talks/*.mp4", "films/sintel_trailer.mp4", "activitynet/videos/*.mp4")
TRACK_OF = {"spoken": "speech", "on_screen": "text"}
"""For each file of searches, the track that should answer them."""
SLACK_S = 1.0
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "spoken, in the talks and the trailer": ("spoken", {"exclude": "v_*"}),
    "spoken, among all 13 videos": ("spoken", {}),
    "spoken, by speech alone": ("spoken", {"in_": "speech"}),
    "shown": ("on_screen", {}),
}


def main(work: Path) -> None:
    """`first`: the first hit has a line within a second of the truth. `starts`: the hit also starts no earlier."""
    folder = work / "words/videos"
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in VIDEOS:
        for video in real_data().glob(pattern):
            if not (folder / video.name).exists():
                (folder / video.name).symlink_to(video)
    library = Library(work / "words/library")
    library.index(folder)

    for title, (name, options) in RUNS.items():
        verdicts = defaultdict(list)
        for half in HALVES:
            for search in searches(half, name):
                hits = library.search(search.query, top=1, **options)
                is_right, starts_right = judge(hits[0], search, TRACK_OF[name]) if hits else (False, False)
                for group in {"all", search.kind, half} - {"text"}:
                    verdicts[group].append((is_right, starts_right))
                if not is_right:
                    print(f"  missed {search.query!r}", *(f"{h.video.name} {h.start_s} {h.matched}" for h in hits))
        for group, pairs in sorted(verdicts.items()):
            first, starts = np.mean(pairs, axis=0)
            report(f"{title}; {group}", searches=len(pairs), first=first, starts=starts)


def judge(hit: Hit, search: Search, track: str) -> tuple[bool, bool]:
    truth = [span for span in search.truth if span.video.name == hit.video.name]
    is_right = any(
        span.start_s - SLACK_S < line.end_s and line.start_s < span.end_s + SLACK_S
        for span in truth
        for line in hit.lines.get(track, [])
    )
    return is_right, is_right and any(span.start_s - SLACK_S <= hit.start_s for span in truth)
