"""How right `Library.search` is on real footage, with default settings, and whether its scores mean what they say."""

import itertools
from pathlib import Path

import numpy as np
from mamba_vmr.search import Hit, Library

from .labelled import HALVES, Search, Span, published, searches
from .measure import report

SCORE_BINS = (0, 0.25, 0.5, 0.7, 0.9, 1)


def main(work: Path) -> None:
    for half, videos in HALVES.items():
        library = Library(work / "workspace")
        library.index(*videos)
        labelled(library, half)
        reliability(library, half)
    for name in ("uncut/queries", "activitynet/all"):
        within_videos(work, name)
    reels(work)


def labelled(library: Library, half: str) -> None:
    asked = searches(half)
    first_hits = [library.search(search.query, 1)[0] for search in asked]
    ious = ious_of(first_hits, asked)
    is_weak = np.array([hit.weak for hit in first_hits])
    kinds = np.array([search.kind for search in asked])
    is_present = kinds != "absent"

    truth_is_covered = []
    hit_is_right = []
    for search in asked:
        spans = [span_of(hit) for hit in library.search(search.query, all=True)]
        truth_is_covered += [any(span.is_right([true]) for span in spans) for true in search.truth]
        hit_is_right += [span.is_right(search.truth) for span in spans]
    report(
        f"{half}, {is_present.sum()} present and {(~is_present).sum()} absent",
        **first_hit_figures(ious[is_present]),
        absent_weak=percent(is_weak[~is_present]),
        right_first_weak=percent(is_weak[ious > 0]),
        all_covers=percent(truth_is_covered),
        all_right=percent(hit_is_right),
    )
    for kind in dict.fromkeys(kinds[is_present].tolist()):
        report(f"{half}, {kind}", searches=(kinds == kind).sum(), **first_hit_figures(ious[kinds == kind]))

    is_visual = is_present & (kinds != "speech")
    visual = list(itertools.compress(asked, is_visual))
    by_picture = [library.search(search.query, 1, in_="picture")[0] for search in visual]
    report(f"{half}, visual searches, all tracks", **first_hit_figures(ious[is_visual]))
    report(f"{half}, visual searches, the picture alone", **first_hit_figures(ious_of(by_picture, visual)))


def reliability(library: Library, half: str) -> None:
    """How often the first three hits are right, by their score, among all videos and among a few."""
    random = np.random.default_rng(0)
    judged: dict[str, list[tuple[float, bool]]] = {"all videos": [], "a few videos": []}
    for search in searches(half):
        true_videos = [span.video for span in search.truth[:1]]
        few = [video for video in HALVES[half] if random.random() < 0.15 or video in true_videos]
        for name, folders in (("all videos", ()), ("a few videos", few)):
            hits = library.search(search.query, 3, folders=folders)
            judged[name] += [(hit.score, span_of(hit).is_right(search.truth)) for hit in hits]

    for name, pairs in judged.items():
        scores, is_right = np.array(pairs).T
        for low, high in itertools.pairwise(SCORE_BINS):
            in_bin = (low < scores) & (scores <= high)
            if in_bin.any():
                figures = {"mean_score": percent(scores[in_bin]), "right": percent(is_right[in_bin])}
                report(f"{half}, {name}, scores from {low} to {high}", hits=in_bin.sum(), **figures)


def within_videos(work: Path, name: str) -> None:
    """Beside the share of the video that does best on these very queries, and beside a sample a second."""
    asked = published(name)
    videos = [search.truth[0].video for search in asked]

    def first_hits(sampling: str) -> list[Hit]:
        library = Library(work / f"sampled-by-{sampling}", overrides={"video.sampling": sampling})
        library.add(*set(videos))
        return [library.search(search.query, 1, folders=search.truth[0].video)[0] for search in asked]

    hits = first_hits("shots")
    ours = ious_of(hits, asked)

    def guess_ious(start_share: float, end_share: float) -> np.ndarray:
        spans = [Span(hit.video, start_share * hit.duration_s, end_share * hit.duration_s) for hit in hits]
        return np.array([span.iou(search.truth) for span, search in zip(spans, asked, strict=True)])

    guess = max(itertools.starmap(guess_ious, itertools.combinations(np.linspace(0, 1, 21), 2)), key=np.mean)
    groups = {"all": [True] * len(videos), "report": [video in HALVES["report"] for video in videos]}
    for title, group in groups.items():
        report(f"{name}, {title}, mean IoU", queries=sum(group), ours=percent(ours[group]), guess=percent(guess[group]))
    report(f"{name}, less the guess", **paired(ours - guess, videos))
    report(f"{name}, less a sample a second", **paired(ours - ious_of(first_hits("clips"), asked), videos))


def paired(differences: np.ndarray, videos: list[Path]) -> dict[str, float]:
    """The mean, and its 95% interval from resampling videos."""
    _, video_numbers = np.unique(list(map(str, videos)), return_inverse=True)
    sums = np.bincount(video_numbers, differences)
    counts = np.bincount(video_numbers)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = 100 * np.quantile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [0.025, 0.975])
    return {"mean": percent(differences), "low": low, "high": high}


def reels(work: Path) -> None:
    asked = published("reels/val")
    library = Library(work / "workspace")
    library.add(*{search.truth[0].video for search in asked})
    is_right = ious_of([library.search(search.query, 1)[0] for search in asked], asked) >= 0.5
    is_ordered = np.array([search.kind == "ordered" for search in asked])
    figures = {"ordered": percent(is_right[is_ordered]), "single": percent(is_right[~is_ordered])}
    report("reels, top hit right", all=percent(is_right), **figures)


def first_hit_figures(ious: np.ndarray) -> dict[str, float]:
    return {"first_overlaps": percent(ious > 0), "first_at_iou_50": percent(ious >= 0.5)}


def ious_of(hits: list[Hit], asked: list[Search]) -> np.ndarray:
    """Of one hit for each search."""
    return np.array([span_of(hit).iou(search.truth) for hit, search in zip(hits, asked, strict=True)])


def span_of(hit: Hit) -> Span:
    return Span(hit.video, hit.start_s, hit.end_s)


def percent(values: np.ndarray | list) -> float:
    return 100 * float(np.mean(values))
