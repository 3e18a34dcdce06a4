"""How right `Library.search` is on real footage, with default settings, and whether its scores mean what they say."""

import itertools
from pathlib import Path

import numpy as np
from mamba_vmr.search import Hit, Library

from .labelled import HALVES, Search, Span, published, searches
from .measure import report

BINS = (0, 0.25, 0.5, 0.7, 0.9, 1)


def main(work: Path) -> None:
    for half, videos in HALVES.items():
        (library := Library(work / "workspace")).index(*videos)
        labelled(library, half)
    for name in ("uncut/queries", "activitynet/all"):
        within_videos(work, name)
    reels(work)


def labelled(library: Library, half: str) -> None:
    asked = searches(half)
    lists = [library.search(search.query, all=True) or library.search(search.query, 1) for search in asked]
    ious = np.array([span(hits[0]).iou(search.truth) for search, hits in zip(asked, lists, strict=True)])
    weak, kinds = np.array([hits[0].weak for hits in lists]), np.array([search.kind for search in asked])
    present = kinds != "absent"
    good = [([span(hit) for hit in hits if not hit.weak], s.truth) for s, hits in zip(asked, lists, strict=True)]
    report(
        f"{half}, {present.sum()} present and {(~present).sum()} absent",
        first_overlaps=percent(ious[present] > 0),
        first_at_iou_50=percent(ious[present] >= 0.5),
        absent_weak=percent(weak[~present]),
        right_first_weak=percent(weak[ious > 0]),
        all_covers=percent([any(hit.is_right([true]) for hit in hits) for hits, truth in good for true in truth]),
        all_right=percent([hit.is_right(truth) for hits, truth in good for hit in hits]),
    )
    for kind in dict.fromkeys(kinds[present].tolist()):
        own = ious[kinds == kind]
        report(f"{half}, {kind}", searches=len(own), first_overlaps=percent(own > 0), at_iou_50=percent(own >= 0.5))

    visual = np.flatnonzero(present & (kinds != "speech"))
    alone = np.array([span(library.search(asked[n].query, 1, in_="picture")[0]).iou(asked[n].truth) for n in visual])
    for name, own in (("all tracks", ious[visual]), ("the picture alone", alone)):
        report(f"{half}, visual searches, {name}", first_overlaps=percent(own > 0), at_iou_50=percent(own >= 0.5))

    random = np.random.default_rng(0)
    few = [[v for v in HALVES[half] if random.random() < 0.15 or v in [t.video for t in s.truth[:1]]] for s in asked]
    reliability(f"{half}, all videos", asked, [library.search(search.query, 3) for search in asked])
    reliability(
        f"{half}, a few videos", asked, [library.search(s.query, 3, folders=v) for s, v in zip(asked, few, strict=True)]
    )


def reliability(name: str, asked: list[Search], lists: list[list[Hit]]) -> None:
    """Of the first three hits."""
    pairs = [(hit.score, span(hit).is_right(s.truth)) for s, hits in zip(asked, lists, strict=True) for hit in hits]
    scores, right = np.array(pairs).T
    for low, high in itertools.pairwise(BINS):
        if (own := (scores > low) & (scores <= high)).any():
            figures = {"hits": own.sum(), "mean_score": percent(scores[own]), "right": percent(right[own])}
            report(f"{name}, scores from {low} to {high}", **figures)


def within_videos(work: Path, name: str) -> None:
    """Beside the share of the video that does best on these very queries, and beside a sample a second."""
    asked, ious = published(name), {}
    videos = [search.truth[0].video for search in asked]
    for sampling in ("shots", "clips"):
        (library := Library(work / "workspace", overrides={"video.sampling": sampling})).add(*set(videos))
        hits = [library.search(s.query, 1, folders=video)[0] for s, video in zip(asked, videos, strict=True)]
        ious[sampling] = np.array([span(hit).iou(search.truth) for hit, search in zip(hits, asked, strict=True)])
    guesses = [
        [
            Span(hit.video, a * hit.duration_s, b * hit.duration_s).iou(s.truth)
            for hit, s in zip(hits, asked, strict=True)
        ]
        for a, b in itertools.combinations(np.linspace(0, 1, 21), 2)
    ]
    guess = np.array(max(guesses, key=np.mean))
    for part, own in (("all", [True] * len(videos)), ("report", [video in HALVES["report"] for video in videos])):
        report(
            f"{name}, {part}, mean IoU", queries=sum(own), ours=percent(ious["shots"][own]), guess=percent(guess[own])
        )
    for other, theirs in (("the guess", guess), ("a sample a second", ious["clips"])):
        report(f"{name}, less {other}", **paired(ious["shots"] - theirs, videos))


def paired(differences: np.ndarray, videos: list[Path]) -> dict[str, float]:
    """The mean, and its 95% interval from resampling videos."""
    numbers = np.unique(list(map(str, videos)), return_inverse=True)[1]
    sums, counts = np.bincount(numbers, differences), np.bincount(numbers)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = 100 * np.quantile(sums[draws].sum(1) / counts[draws].sum(1), [0.025, 0.975])
    return {"mean": percent(differences), "low": low, "high": high}


def reels(work: Path) -> None:
    asked = published("reels/val")
    (library := Library(work / "workspace")).add(*{search.truth[0].video for search in asked})
    right = np.array([span(library.search(search.query, 1)[0]).iou(search.truth) >= 0.5 for search in asked])
    ordered = np.array([search.kind == "ordered" for search in asked])
    report("reels, top hit right", all=percent(right), ordered=percent(right[ordered]), single=percent(right[~ordered]))


def span(hit: Hit) -> Span:
    return Span(hit.video, hit.start_s, hit.end_s)


def percent(values: np.ndarray | list) -> float:
    return 100 * float(np.mean(values))
