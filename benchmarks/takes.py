"""Short actions and near misses in unedited footage, through `Library.search` with default settings.

`HALF=report` measures the half that fitted nothing. Each look at it spends some of its worth, so the default is `fit`.
"""

import os
from pathlib import Path

import numpy as np
from mamba_vmr.search import Hit, Library

from .labelled import TAKES_HALVES, Search, Span, takes
from .measure import report
from .ranking import percent, span_of


def main(work: Path) -> None:
    half = os.environ.get("HALF", "fit")
    library = Library(work / "workspace")
    library.add(*TAKES_HALVES[half])
    searches = takes(half)
    report_first_hits(half, searches, [library.search(search.query, 1)[0] for search in searches])


def report_first_hits(title: str, searches: list[Search], hits: list[Hit]) -> None:
    pairs = list(zip(searches, hits, strict=True))
    kinds = np.array([search.kind for search in searches])
    is_present = np.array([bool(search.truth) for search in searches])
    is_near_miss = kinds == "near-miss"
    ious = np.array([span_of(hit).iou(search.truth) for search, hit in pairs])
    is_right = ious > 0
    instant_is_right = np.array([_holds_instant(search.truth, hit) for search, hit in pairs])
    is_weak = np.array([hit.weak for hit in hits])
    names_a_word = np.array([bool(hit.missing) for hit in hits])
    scores = np.array([hit.score for hit in hits])

    report(
        f"{title}, {is_present.sum()} present",
        first_overlaps=percent(is_right[is_present]),
        at_iou_50=percent(ious[is_present] >= 0.5),
        actions_at_iou_50=percent(ious[kinds == "action"] >= 0.5),
        instant_right=percent(instant_is_right[is_present]),
    )
    for name, group in {"right first hits": is_right, "near misses": is_near_miss, "absent": kinds == "absent"}.items():
        report(f"{title}, {group.sum()} {name}", weak=percent(is_weak[group]), missing=percent(names_a_word[group]))
    report(f"{title}, right first hits against near misses", auc=np.mean(scores[is_right, None] > scores[is_near_miss]))


def _holds_instant(truth: list[Span], hit: Hit) -> bool:
    return any(span.video == hit.video and span.start_s <= hit.at_s <= span.end_s for span in truth)
