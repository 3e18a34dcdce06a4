"""Short actions and near misses in unedited footage, through `Library.search` with default settings.

`HALF=report` measures the half that fitted nothing. Each look at it spends some of its worth, so the default is `fit`.
"""

import os
import time
from pathlib import Path

import numpy as np
from mamba_vmr.search import Hit, Library

from .baselines import Baselines, Guess
from .labelled import TAKES_HALVES, Search, Span, takes
from .measure import report
from .ranking import percent, span_of


def main(work: Path) -> None:
    half = os.environ.get("HALF", "fit")
    library = Library(work / "workspace")
    library.index(*TAKES_HALVES[half])
    library.warm()
    searches = takes(half)
    started = time.process_time()
    hits = [library.search(search.query, 1)[0] for search in searches]
    report(f"{half}, a warm search", cpu_ms=1000 * (time.process_time() - started) / len(searches))

    present = [search for search in searches if search.truth]
    ours = [Guess(span_of(hit), hit.at_s) for search, hit in zip(searches, hits, strict=True) if search.truth]
    report_places(f"{half}, search", present, ours)
    baselines = Baselines(library)
    guesses = [baselines.guesses(search.query) for search in present]
    for name in guesses[0]:
        report_places(f"{half}, {name}", present, [by_name[name] for by_name in guesses])
    report_weakness(half, searches, hits)


def report_places(title: str, searches: list[Search], guesses: list[Guess]) -> None:
    pairs = list(zip(searches, guesses, strict=True))
    is_action = np.array([search.kind == "action" for search in searches])
    ious = np.array([guess.span.iou(search.truth) for search, guess in pairs])
    report(
        f"{title}, {len(searches)} present",
        right_video=percent([guess.span.video in {span.video for span in search.truth} for search, guess in pairs]),
        first_overlaps=percent(ious > 0),
        at_iou_50=percent(ious >= 0.5),
        actions_at_iou_50=percent(ious[is_action] >= 0.5),
        instant_right=percent([_holds_instant(search.truth, guess) for search, guess in pairs]),
    )


def report_weakness(title: str, searches: list[Search], hits: list[Hit]) -> None:
    kinds = np.array([search.kind for search in searches])
    is_near_miss = kinds == "near-miss"
    is_right = np.array([span_of(hit).iou(search.truth) > 0 for search, hit in zip(searches, hits, strict=True)])
    is_weak = np.array([hit.weak for hit in hits])
    names_a_word = np.array([bool(hit.missing) for hit in hits])
    scores = np.array([hit.score for hit in hits])
    for name, group in {"right first hits": is_right, "near misses": is_near_miss, "absent": kinds == "absent"}.items():
        report(f"{title}, {group.sum()} {name}", weak=percent(is_weak[group]), missing=percent(names_a_word[group]))
    report(f"{title}, right first hits against near misses", auc=np.mean(scores[is_right, None] > scores[is_near_miss]))


def _holds_instant(truth: list[Span], guess: Guess) -> bool:
    return any(span.video == guess.span.video and span.start_s <= guess.at_s <= span.end_s for span in truth)
