"""Model-labelled quotes and paraphrases of subtitled lines, which compete with the picture and on-screen text."""

import os
from collections import defaultdict
from pathlib import Path

from mamba_vmr.search import Library

from .inputs import subtitled_videos
from .labelled import searches
from .measure import report
from .ranking import percent
from .words import judge


def main(work: Path) -> None:
    library = Library(work / "workspace")
    library.index(*subtitled_videos(work))
    half = os.environ.get("HALF", "fit")
    verdicts = defaultdict(list)
    for name in ("spoken", "paraphrases"):
        for search in searches(half, name):
            (hit,) = library.search(search.query, 1)
            is_right, _ = judge(hit, search, "speech")
            verdicts[f"{name}, {search.kind}"].append((is_right, is_right and not hit.weak))
            if not is_right or hit.weak:
                print(f"  {'weak' if is_right else 'missed'}: {search.query!r} {hit.score:.2f} {hit.matched}")
    for group, pairs in verdicts.items():
        is_right, is_good = zip(*pairs, strict=True)
        report(f"{half}, {group}", searches=len(pairs), first_right=percent(is_right), and_not_weak=percent(is_good))
