"""Model-labelled searches for what is said and shown, through the library, in videos without their subtitles."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from mamba_vmr.search import Library

from .measure import real_data, report

VIDEOS = ("talks/*.mp4", "films/sintel_trailer.mp4", "activitynet/videos/*.mp4")
FOLDER = Path(__file__).with_name("searches")
SLACK_S = 1.0
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "spoken, in the talks and the trailer": ("spoken", {"exclude": "v_*"}),
    "spoken, among all 13 videos": ("spoken", {}),
    "spoken, by speech alone": ("spoken", {"in_": "speech"}),
    "shown": ("on_screen", {}),
}


def main(work: Path) -> None:
    """`first`: the first hit has a line within a second of the truth. `starts`: the hit also starts no earlier."""
    (folder := work / "words/videos").mkdir(parents=True, exist_ok=True)
    for video in (video for pattern in VIDEOS for video in real_data().glob(pattern)):
        if not (folder / video.name).exists():
            (folder / video.name).symlink_to(video)
    library = Library(work / "words/library")
    library.index(folder)
    for title, (name, options) in RUNS.items():
        asked, right, starting = Counter(), Counter(), Counter()
        for search in map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines()):
            hits = library.search(search["query"], top=1, **options)
            lines = [line for hit in hits for line in (hit.subtitles if name == "spoken" else hit.on_screen)]
            spans = [
                (true["start_s"] - SLACK_S, true["end_s"] + SLACK_S)
                for true in search["truth"]
                if hits and Path(true["video"]).name == hits[0].video.name
            ]
            is_right = any(start < line.end_s and line.start_s < end for start, end in spans for line in lines)
            for group in {"all", search["kind"], search["split"]} - {"text"}:
                asked[group] += 1
                right[group] += is_right
                starting[group] += is_right and any(start <= hits[0].start_s for start, _ in spans)
            if not is_right:
                print(f"  missed {search['query']!r}", *(f"{h.video.name} {h.start_s} {h.matched}" for h in hits))
        for group, count in sorted(asked.items()):
            report(f"{title}; {group}", searches=count, first=right[group] / count, starts=starting[group] / count)
