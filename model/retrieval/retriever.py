"""The one way from a Question to ranked moments in an Index."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator

import numpy as np
import torch

from ..network.moments import MomentModel
from .arrays import locate, match, query_batch
from .evidence import Candidate, Judge
from .hits import EVIDENCE, Moment
from .index import Footage, Index, Lines, Samples, dot
from .question import Question

WHOLE_S, MARGIN_S = 256, 48
"""A video is looked at whole up to the first length. In a longer one, the matching stretch and a margin are."""
TOLERANCE = 0.03
MATCHED = 10
"""A trained matcher chooses each stretch from so many of the first pass."""

Stretch = tuple[int, Footage]


class Retriever:
    """`shortlist` is the number of stretches that are looked into at a time."""

    def __init__(self, model: MomentModel, shortlist: int = 10) -> None:
        self.model, self.shortlist = model, shortlist

    def search(
        self,
        index: Index,
        question: Question,
        top: int = 5,
        within: np.ndarray | None = None,
        evidence: Collection[str] = EVIDENCE,
        every: bool = False,
        distinct: bool = True,
    ) -> list[Moment]:
        """The `top` best moments or, with `every`, all that are not weak. A shorter list is the start of a longer one.

        `within` is a mask of the videos to search. Without `distinct`, other spans of the same moment are listed too,
        as the metrics of single videos expect.
        """
        moments = self._ranked(index, question, within, evidence, distinct)
        return list(itertools.takewhile(lambda hit: not hit.weak, moments) if every else itertools.islice(moments, top))

    def videos(self, index: Index, question: Question, moments: list[Moment], top: int) -> list[tuple[int, float]]:
        """The best videos and their scores: those of `moments`, and then the first pass's."""
        scores = {moment.video: moment.score for moment in reversed(moments)}
        peaks = index.picture.nearest(self._probe(question), 4 * top)
        ranked = dict.fromkeys(found.video for found in (*moments, *peaks))
        return [(video, scores.get(video, 0.0)) for video in ranked][:top]

    def _ranked(
        self, index: Index, question: Question, within: np.ndarray | None, evidence: Collection[str], distinct: bool
    ) -> Iterator[Moment]:
        searched_s = float(index.durations_s[slice(None) if within is None else within].sum())
        judge = Judge(question, searched_s, evidence, self.model.config.fusion_weight, self.model.inputs.clip_space)
        stretches = self._stretches(index, question, within, evidence)
        pool: list[Candidate] = []
        taken: dict[int, list[Candidate]] = {}
        looked, promising, shift, odds = 0, True, None, math.inf
        while True:
            # Look further once the list has caught up with the search, or has run out of moments that are not weak.
            behind = 2 * sum(map(len, taken.values())) > looked or (bool(pool) and pool[-1].odds < 0)
            if not pool or (promising and behind):
                some = list(itertools.islice(stretches, self.shortlist))
                found = self._candidates(some, question, judge, 10 if distinct else 100)
                looked, promising = looked + len(some), any(candidate.odds >= 0 for candidate in found)
                pool = sorted([*found[::-1], *pool], key=lambda candidate: candidate.rank)
                if not pool and not some:
                    return
                continue
            best = pool.pop()
            if not distinct or not any(best.repeats(other) for other in taken.get(best.video, ())):
                taken.setdefault(best.video, []).append(best)
                shift = best.odds - best.rank if shift is None else shift
                odds = min(odds, best.rank + shift)
                yield judge.moment(best, odds)

    def _candidates(self, stretches: list[Stretch], question: Question, judge: Judge, count: int) -> list[Candidate]:
        model, found = self.model, []
        grids = [footage.on_grid(model.inputs.clip_seconds) for _, footage in stretches]
        located = locate(model, [(grid, question.arrays) for grid in grids], count)
        logits = match(model, grids, question.arrays) if model.members else None
        for number, ((video, footage), grid, (spans, curve)) in enumerate(zip(stretches, grids, located, strict=True)):
            start_s = footage.picture.edges_s[0]
            times_s = grid.clock.to_report(np.arange(len(curve)) + 0.5) + start_s
            relevance = list(zip(times_s.round(3).tolist(), curve.astype(float).round(3).tolist(), strict=True))
            own = judge.candidates(video, footage, spans + np.array([start_s, start_s, 0]), relevance)
            if logits is not None:
                own = [dataclasses.replace(each, rank=logits[number] + each.log_overlap) for each in own]
            found += own
        return found

    def _stretches(
        self, index: Index, question: Question, within: np.ndarray | None, evidence: Collection[str]
    ) -> Iterator[Stretch]:
        """The most promising first."""
        stretches = self._first_pass(index, question, within, evidence)
        if not self.model.members:
            yield from stretches
        while some := list(itertools.islice(stretches, MATCHED * self.shortlist)):
            grids = [footage.on_grid(self.model.inputs.clip_seconds) for _, footage in some]
            yield from (some[n] for n in np.argsort(-match(self.model, grids, question.arrays), kind="stable"))

    def _first_pass(
        self, index: Index, question: Question, within: np.ndarray | None, evidence: Collection[str]
    ) -> Iterator[Stretch]:
        """The stretches around each track's best rows, the tracks taking turns."""
        probe, sentences = self._probe(question), question.arrays.sentences
        tracks = [kind for kind in EVIDENCE[1:] if kind in evidence and getattr(index, kind) and sentences.any()]
        covered: dict[int, list[tuple[float, float]]] = {}
        count = 2 * MATCHED * self.shortlist
        while True:
            lists = {kind: getattr(index, kind).nearest(sentences.mean(0), count, within) for kind in tracks}
            lists |= {"picture": index.picture.nearest(probe, count, within)} if "picture" in evidence else {}
            for _, kind, peak in sorted((n, kind, p) for kind, peaks in lists.items() for n, p in enumerate(peaks)):
                footage = index[peak.video]
                footage = Footage(
                    footage.picture, *(getattr(footage, k) if k in tracks else Lines() for k in EVIDENCE[1:])
                )
                picture = footage.picture
                at_s = picture.edges_s[peak.row] if kind == "picture" else getattr(footage, kind).times_s[peak.row, 0]
                if not any(start_s <= at_s <= end_s for start_s, end_s in covered.get(peak.video, ())):
                    start_s, end_s = _extent(picture, at_s, probe if kind == "picture" else None)
                    covered.setdefault(peak.video, []).append((start_s - MARGIN_S / 2, end_s + MARGIN_S / 2))
                    first, last = picture.at(np.array([start_s - MARGIN_S, end_s + MARGIN_S]))
                    yield peak.video, footage.stretch(first, last + 1)
            if all(len(peaks) < count for peaks in lists.values()):
                return
            count *= 4

    @torch.inference_mode()
    def _probe(self, question: Question) -> np.ndarray:
        """One vector that the frames which are sought resemble."""
        queries = query_batch([question.arrays]).to(self.model.clip_scale.device)
        probe = self.model.matcher.probe(queries)[0].cpu().numpy()
        if not question.is_like or question.arrays.prior is None:
            return probe
        return probe * bool(question.text) + 0.36 * question.arrays.prior.mean(0)


def _extent(picture: Samples, at_s: float, probe: np.ndarray | None) -> tuple[float, float]:
    """How far around `at_s` the video goes on matching about as well, however long that is."""
    edges_s = picture.edges_s
    if edges_s[-1] <= WHOLE_S:
        return -math.inf, math.inf
    if probe is None:
        return at_s, at_s
    curve, peak = dot(picture.vectors, probe), picture.at(at_s)
    good = np.flatnonzero(curve >= curve[peak] - TOLERANCE)
    runs = np.split(good, 1 + np.flatnonzero(edges_s[good[1:]] - edges_s[good[:-1] + 1] > MARGIN_S / 2))
    run = next(run for run in runs if run[-1] >= peak)
    return edges_s[run[0]], edges_s[run[-1] + 1]
