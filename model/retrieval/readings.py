"""Reads a query into one stretch, as its events in order or as a whole, and gives each span a probability."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .calibration import Features, log_chance
from .evidence import ABSENT, Evidence
from .hits import Moment, TimedEvent, TimedText
from .spans import Chain, Lattice

BEST_PASSAGES = 4
FEW = 4
"""So many spans of a stretch are judged at a time."""
GOOD = float(np.log(0.25))
"""Under this chance a hit is weak, and an event is not found. To miss a right hit is worse than to see a wrong one."""

Source = Literal["picture", "passage", "network"]
"""What proposed a span."""


class Reading:
    """`texts` are the numbers of the question's texts that a moment must hold, in order."""

    def __init__(self, video: int, evidence: Evidence, texts: list[int], is_unsplit: bool = False) -> None:
        self.video, self.evidence, self.texts = video, evidence, np.array(texts)
        self.calibration, self.is_unsplit = evidence.inquiry.calibration, is_unsplit
        # In a chain, an event may be a passage. Alone, a passage is a candidate of its own.
        self._passages = [
            [
                (own.times_s[n], own.odds[text, n])
                for own in evidence.passages.values()
                for n in own.best(text, BEST_PASSAGES)
            ]
            for text in texts
        ]
        also_s = [time_s for some in self._passages for times_s, _ in some for time_s in times_s] * (len(texts) > 1)
        self.lattice = Lattice(evidence.picture, evidence.clips, evidence.curves(texts), also_s)

    def span_features(self) -> list[Features]:
        words = (len(self.evidence.inquiry.texts[text].split()) for text in self.texts)
        return [self.lattice.features(step, max(3, count)) for step, count in enumerate(words)]

    @functools.cached_property
    def chain(self) -> Chain:
        lattice, weigh = self.lattice, self.calibration.weigh
        spans_s = np.stack(np.meshgrid(lattice.edges_s, lattice.edges_s, indexing="ij"), -1)
        misplaced = self.calibration.weights["choice"]["misplaced span"]
        steps = [
            lattice.softmax(weigh("span", features) + misplaced * self.evidence.misplaced(text, spans_s))
            for text, features in zip(self.texts, self.span_features(), strict=True)
        ]
        if len(steps) > 1 and self.evidence.passages:
            whole_s = np.tile(lattice.edges_s[[0, -1]], (len(steps), 1))
            for step, seen, some in zip(
                steps, self.evidence.pictures(self.texts, whole_s)[1], self._passages, strict=True
            ):
                total = np.logaddexp.reduce([seen, *(odds for _, odds in some)])
                step *= np.exp(seen - total)
                for times_s, odds in some:
                    step[*lattice.nearest(times_s)] += np.exp(odds - total)
        return Chain(lattice, steps, np.exp(weigh("gap", lattice.gap_features())))

    def candidates(self, distinct: bool) -> Iterator["Candidate"]:
        """The likeliest spans. If the first is good, further ones until they are weak and no peak is left out."""
        if len(self.texts) == 1:
            yield from self.passages()
        if not self.evidence.inquiry.sees and len(self.texts) == 1:
            return
        spans, first = self.chain.best(0.0 if distinct else 0.7, self.calibration.weights["choice"]["miss"]), None
        peaks_s = self.evidence.picture.edges_s[:-1][self.lattice.nearness.max(0) > 0.5]
        while some := list(itertools.islice(spans, FEW if distinct else 100)):
            found = self.judged(np.array(some), first)
            first = first or found[0]
            if not distinct:  # Other spans of one moment have the same evidence, so their overlap orders them.
                lead = first.log_score - first.log_overlap
                found = [replace(each, log_score=lead + each.log_overlap) for each in found]
            yield from found
            for each in found:
                peaks_s = peaks_s[(peaks_s < each.start_s) | (peaks_s >= each.end_s)]
            if not distinct or first.log_score < GOOD or not (len(peaks_s) or found[-1].log_score >= GOOD):
                return

    def passages(self) -> list["Candidate"]:
        """The best passages, and all that are good, each at its own times."""
        found = []
        for own in self.evidence.passages.values():
            best = own.best(self.texts[0], BEST_PASSAGES + int((own.odds[self.texts[0]] > 0).sum()))
            found += self.judged(np.c_[own.times_s[best], np.zeros(len(best))], source="passage")
        return found

    def judged(
        self, spans: np.ndarray, first: "Candidate | None" = None, source: Source = "picture"
    ) -> list["Candidate"]:
        """`spans` are rows as from `Chain.best`. None of the picture's scores above the `first` of its stretch."""
        inquiry, events = self.evidence.inquiry, len(self.texts)
        parts_s = self.chain.divide(spans[:, :2]) if events > 1 else spans[:, None, :2]
        odds = self._odds(self.texts, parts_s, source)
        hit = {
            "library": np.log(np.clip(inquiry.searched_s, 300, 7200) / 1800),
            "in a chain": np.log(events),
            "unsplit": float(self.is_unsplit),
        }
        chances = log_chance(odds + self.calibration.weigh("hit", hit))
        if self.is_unsplit:  # It counts only where it describes the part better than any of its events does.
            own = np.arange(1, len(inquiry.texts))
            beaten = self._odds(own, parts_s.repeat(len(own), 1), source).max(1, keepdims=True) > odds
            chances = np.where(beaten, ABSENT, chances)
        scores = chances.sum(1)
        if source == "picture":
            scores = np.minimum(scores, (first.log_score if first else scores[0]) - 1e-6 * np.arange(len(spans)))
        return [
            Candidate(self, start_s, end_s, log_overlap, parts_s[n], chances[n], float(scores[n]), source, hit)
            for n, (start_s, end_s, log_overlap) in enumerate(spans.tolist())
        ]

    def _odds(self, texts: np.ndarray, parts_s: np.ndarray, source: Source) -> np.ndarray:
        kinds = [self.evidence.pictures(texts, parts_s)[1]] if source != "passage" else []
        if source != "picture" or len(self.texts) > 1:
            kinds += [own.at(texts, parts_s, source != "network")[1] for own in self.evidence.passages.values()]
        return np.max(kinds, 0)

    @functools.cached_property
    def relevance(self) -> list[tuple[float, float]]:
        edges_s = self.evidence.picture.edges_s
        values = np.exp(log_chance(2 * (self.lattice.curves.max(0) - 1)))
        return list(zip(((edges_s[1:] + edges_s[:-1]) / 2).round(3).tolist(), values.round(3).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Candidate:
    reading: Reading
    start_s: float
    end_s: float
    log_overlap: float
    parts_s: np.ndarray
    """(events, 2)"""
    log_chances: np.ndarray
    """That each event is in its part."""
    log_score: float
    source: Source
    hit: Features

    def repeats(self, other: "Candidate") -> bool:
        """Whether the two share over half of the shorter one."""
        shared_s = min(self.end_s, other.end_s) - max(self.start_s, other.start_s)
        return shared_s > 0.5 * min(self.end_s - self.start_s, other.end_s - other.start_s)

    def moment(self) -> Moment:
        reading, evidence = self.reading, self.reading.evidence
        _, seen, at_s = evidence.pictures(reading.texts, self.parts_s)
        is_passage = self.source == "passage"
        nearby = {kind: own.at(reading.texts, self.parts_s, is_passage) for kind, own in evidence.passages.items()}
        odds = {"picture": seen} | {kind: own for kind, (_, own) in nearby.items()}
        # Each event is supported by its best evidence, and by any other that would be good alone.
        enough = np.max(list(odds.values())[is_passage:], 0).clip(ABSENT + 1, 0)
        lines: dict[str, list[TimedText]] = {"speech": [], "text": []}
        for kind, (passage, own) in nearby.items():
            track = evidence.passages[kind]
            at_s = np.where(own > seen, track.times_s[passage].mean(1).clip(*self.parts_s.T), at_s)
            for line in np.unique(track.members[passage[own >= enough]]):
                lines[kind].append(TimedText(track.lines.texts[line].as_py(), *track.lines.times_s[line].tolist()))
        duration_s = float(evidence.picture.edges_s[-1])
        start_s, end_s = (min(round(time_s, 3), duration_s) for time_s in (self.start_s, self.end_s))
        times = np.c_[self.parts_s, at_s].round(3).clip(start_s, end_s).tolist()
        events = [
            TimedEvent(evidence.inquiry.texts[text], first_s, last_s, bool(chance >= GOOD), best_s)
            for text, (first_s, last_s, best_s), chance in zip(reading.texts, times, self.log_chances, strict=True)
            if evidence.inquiry.texts[text]
        ]
        matched = [kind for kind, own in odds.items() if (own >= enough).any()]
        score, weak = float(np.exp(self.log_score)), self.log_score < GOOD
        said, written = lines.values()
        return Moment(reading.video, start_s, end_s, score, weak, events, said, written, matched, reading.relevance)
