"""How well a span shows, says or spells out what was asked, in log-odds that compare across videos."""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ..network.alignment import NEUTRAL_SHARE
from .hits import EVIDENCE, Moment, TimedEvent, TimedText
from .index import Footage, Lines, tensor
from .question import Question

# For each kind of evidence: the cosine at which a match is as likely as not, and the log-odds that a unit of it adds.
SEEN = (0.14, 70.0)
LIKE = (0.78, 25.0)
SAID = (0.42, 14.0)
CERTAINTY, PEAK_WEIGHT, BEST_LINES = 0.5, 0.75, 5


@dataclass(frozen=True)
class Candidate:
    video: int
    footage: Footage
    edges_s: list[float]
    """The start, where each further event begins, and the end."""
    at_s: list[float]
    kinds: np.ndarray
    """The odds of each kind of evidence."""
    log_overlap: float
    odds: float
    rank: float
    relevance: list[tuple[float, float]]

    def repeats(self, other: "Candidate") -> bool:
        """Whether the two share over half of the shorter one."""
        (a, *_, b), (c, *_, d) = self.edges_s, other.edges_s
        return min(b, d) - max(a, c) > 0.5 * min(b - a, d - c)


class Judge:
    def __init__(
        self, question: Question, searched_s: float, evidence: Collection[str], fusion_weight: float, sees: bool
    ) -> None:
        self.question, texts = question, question.arrays.texts.astype(np.float32)
        self.steps, self.sees = texts[1:-1] - NEUTRAL_SHARE * texts[-1], sees and "picture" in evidence
        self.like_share = question.is_like * (fusion_weight if question.text else 1.0)
        self.lift = 0.65 * math.log(1400 / min(max(searched_s, 100), 1400))

    def candidates(
        self, video: int, footage: Footage, spans: np.ndarray, relevance: list[tuple[float, float]]
    ) -> list[Candidate]:
        """The model's spans, and the lines that say what was asked, each at its own times."""
        picture, prior, found = footage.picture, self.question.arrays.prior, []
        clips, middles_s = tensor(picture.vectors).float().numpy(), (picture.edges_s[1:] + picture.edges_s[:-1]) / 2
        seen = self.steps @ clips.T if self.sees else np.zeros((len(self.steps), len(clips)))
        seen[:, picture.blank] = 0
        tracks = [(lines, self._said(lines)) for lines in (footage.speech, footage.text)]
        spoken = [(*lines.times_s[n], None) for lines, said in tracks for n in np.argsort(-said)[:BEST_LINES]]
        for start_s, end_s, log_overlap in [*spans.tolist(), *spoken]:
            first, last = np.searchsorted(middles_s, [start_s, end_s])
            first = min(first, len(clips) - 1)
            inside = slice(first, max(first + 1, last))
            cosine, edges = _in_order(seen[:, inside])
            odds = SEEN[1] * (cosine - SEEN[0]) + self.lift
            if self.like_share and prior is not None:
                odds += self.like_share * (LIKE[1] * ((prior @ clips[inside].T).max(0).mean() - LIKE[0]) - odds)
            heard = [said[_within(lines, start_s, end_s)].max(initial=-99) for lines, said in tracks]
            kinds = np.array([-99, *heard] if log_overlap is None else [odds, *np.subtract(heard, 1)])
            odds = float(np.logaddexp.reduce(kinds)) + CERTAINTY * (1 + (log_overlap or 0))
            edges_s = np.clip([start_s, *picture.edges_s[first + np.array(edges, int)], end_s], start_s, end_s)
            at_s = np.clip(middles_s[first + seen[:, inside].argmax(1)], edges_s[:-1], edges_s[1:])
            times = edges_s.round(3).clip(max=picture.edges_s[-1]).tolist(), at_s.round(3).tolist()
            found.append(Candidate(video, footage, *times, kinds, log_overlap or -3, odds, odds, relevance))
        return found

    def moment(self, found: Candidate, odds: float) -> Moment:
        (start_s, *_, end_s), footage = found.edges_s, found.footage
        parts = zip(self.question.events, found.edges_s, found.edges_s[1:], found.at_s, strict=False)
        events = [TimedEvent(text, start, end, odds >= 0, at_s) for text, start, end, at_s in parts if text]
        said, written = (
            [
                TimedText(lines.texts[line].as_py(), *lines.times_s[line].tolist())
                for line in np.flatnonzero(_within(lines, start_s, end_s) & (self._said(lines) > -1))
            ]
            for lines in (footage.speech, footage.text)
        )
        matched = [kind for kind, own in zip(EVIDENCE, found.kinds, strict=True) if own >= min(0, found.kinds.max())]
        score = 1 / (1 + math.exp(min(300.0, -odds)))
        return Moment(found.video, start_s, end_s, score, score < 0.5, events, said, written, matched, found.relevance)

    def _said(self, lines: Lines) -> np.ndarray:
        if not len(lines):
            return np.zeros(0)
        return SAID[1] * ((lines.sentences.astype(np.float32) @ self.question.arrays.sentences.T).max(1) - SAID[0])


def _in_order(cosines: np.ndarray) -> tuple[float, list[int]]:
    """Divide the clips among the steps (rows) in order. Returns how well they match, and where each next one begins."""
    steps, clips = cosines.shape
    if steps == 1 or clips < steps:
        return float(np.mean([_match(row) for row in cosines])), [round(clips * n / steps) for n in range(1, steps)]
    # Centred, so that a step that CLIP likes everywhere does not take every clip.
    sums = np.pad((cosines - cosines.mean(1, keepdims=True)).cumsum(1), ((0, 0), (1, 0)))
    best, offers = np.r_[-np.inf, sums[0, 1:]], []
    for step in range(1, steps):
        offers.append(best - sums[step])
        best = np.r_[-np.inf, np.maximum.accumulate(offers[-1])[:-1] + sums[step, 1:]]
    edges = functools.reduce(lambda found, offer: [int(offer[: found[0]].argmax()), *found], reversed(offers), [clips])
    parts = np.split(cosines, edges[:-1], 1)
    return float(np.mean([_match(part[step]) for step, part in enumerate(parts)])), edges[:-1]


def _match(cosines: np.ndarray) -> float:
    """A sentence often describes only the best frame of its moment, so that one counts most."""
    return PEAK_WEIGHT * cosines.max() + (1 - PEAK_WEIGHT) * cosines.mean()


def _within(lines: Lines, start_s: float, end_s: float) -> np.ndarray:
    """A line belongs to the span that holds its middle."""
    middles = lines.times_s.mean(1)
    return (middles >= start_s) & (middles <= end_s)
