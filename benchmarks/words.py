"""Model-labelled searches for what is said and shown, through the library, in videos without their subtitles."""

import json
from collections import Counter
from pathlib import Path

from mamba_vmr.search import Library

from .measure import real_data, report

VIDEOS = ("talks/*.mp4", "films/sintel_trailer.mp4", "activitynet/videos/*.mp4")
SLACK_S = 1.0


def main(work: Path) -> None:
    """The first hit is right if its start and its middle are within a second of the truth's times."""
    (folder := work / "words/videos").mkdir(parents=True, exist_ok=True)
    for video in (video for pattern in VIDEOS for video in real_data().glob(pattern)):
        if not (folder / video.name).exists():
            (folder / video.name).symlink_to(video)
    library = Library(work / "words/library")
    library.index(folder)
    for name in ("spoken", "on_screen"):
        asked, right, overlapping = Counter(), Counter(), Counter()
        for search in map(json.loads, Path(__file__).with_name("searches").joinpath(f"{name}.jsonl").open()):
            hit = library.search(search["query"], top=1)[0]
            spans = [
                (true["start_s"] - SLACK_S, true["end_s"] + SLACK_S)
                for true in search["truth"]
                if Path(true["video"]).name == hit.video.name
            ]
            is_right = any(start <= hit.start_s and hit.start_s + hit.end_s <= 2 * end for start, end in spans)
            for group in ("all", search["kind"], search["split"]):
                asked[group] += 1
                right[group] += is_right
                overlapping[group] += any(start < hit.end_s and hit.start_s < end for start, end in spans)
            if not is_right:
                lines = [line.text for line in (*hit.subtitles, *hit.on_screen)][:2]
                print(f"  missed {search['query']!r}: {hit.video.name} {hit.start_s:.1f}-{hit.end_s:.1f} s {lines}")
        for group, count in asked.items():
            report(f"{name}, {group}", searches=count, first=right[group] / count, overlaps=overlapping[group] / count)
