"""The first pass: which stretches of which videos are worth a closer look."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from .hits import EVIDENCE
from .index import Footage, Index, Lines, Peak, Samples, Track, dot
from .question import Question

WHOLE_S, MARGIN_S = 256, 48
"""A video is looked at whole up to the first length. In a longer one, what matches is, with a margin."""
TOLERANCE = 0.03
"""A frame whose cosine is no further below the best one's may belong to the same moment."""
COMMON, TELLING = 4.0, 12.0
"""In nats. Words that tell as little as "dog" are in any song; those that tell as much as a name are no accident."""
FIRST_COUNT = 200


class Stretch(NamedTuple):
    video: int
    duration_s: float
    """Of the whole video."""
    footage: Footage
    exact: dict[str, np.ndarray]
    """For each track that has lines here, (texts, lines): how much of each text's wording a line has."""
    is_worded: bool
    """Whether on-screen text or exact words are why it was chosen."""


class _Wording:
    """The lines of one track that hold the very words of each of a question's texts."""

    def __init__(self, track: Track[Lines], texts: list[str], within: np.ndarray | None) -> None:
        counts = track.places[:, 1]
        self.starts, allowed = np.r_[0, counts.cumsum()], None if within is None else within.repeat(counts)
        matches = {text: track.words.match(text, allowed) for text in set(texts)}
        self.found = []
        for lines, shares, strength, is_quoted in (matches[text] for text in texts):
            own = np.flatnonzero(shares > (0.8 if is_quoted else 0.3))
            own = own[np.argsort(lines[own])]
            self.found.append((lines[own], shares[own] ** 3 * np.interp(strength, [COMMON, TELLING], [0, 1])))
        lines, scores = (np.concatenate(column) for column in zip(*self.found, strict=True))
        videos, good = np.searchsorted(self.starts, lines, "right") - 1, np.flatnonzero(scores > 0.2)
        self._best = videos, lines - self.starts[videos], scores, good[np.argsort(-scores[good], kind="stable")]

    def peaks(self, count: int) -> list[Peak]:
        videos, rows, scores, order = self._best
        return [Peak(int(videos[n]), int(rows[n]), float(scores[n])) for n in order[:count]]

    def of(self, video: int) -> np.ndarray:
        first, last = self.starts[video : video + 2]
        exact = np.zeros((len(self.found), last - first))
        for row, (lines, scores) in zip(exact, self.found, strict=True):
            own = slice(*np.searchsorted(lines, [first, last]))
            row[lines[own] - first] = scores[own]
        return exact


def stretches(
    index: Index, question: Question, probe: np.ndarray, within: np.ndarray | None, kinds: Collection[str]
) -> Iterator[Stretch]:
    """Around each track's best rows, the tracks taking turns."""
    texts, sentences = [question.text, *question.events], question.arrays.sentences
    tracks = {kind: getattr(index, kind) for kind in EVIDENCE[1:] if kind in kinds and sentences.any()}
    wordings = {kind: _Wording(track, texts, within) for kind, track in tracks.items() if track}
    covered: dict[int, list[tuple[float, float]]] = {}
    count = FIRST_COUNT
    while True:
        lists = [("picture", False, index.picture.nearest(probe, count, within))] if "picture" in kinds else []
        for kind, wording in wordings.items():
            lists.append((kind, kind == "text", tracks[kind].nearest(sentences.mean(0), count, within)))
            lists.append((kind, True, wording.peaks(count)))
        turns = [(rank, kind, worded, peak) for kind, worded, peaks in lists for rank, peak in enumerate(peaks)]
        for _, kind, worded, (video, row, _) in sorted(turns, key=lambda turn: (turn[0], not turn[2])):
            footage = index[video]
            picture = footage.picture
            at_s = picture.edges_s[row] if kind == "picture" else getattr(footage, kind).times_s[row, 0]
            if any(start_s <= at_s <= end_s for start_s, end_s in covered.get(video, ())):
                continue
            start_s, end_s = _extent(picture, at_s, probe if kind == "picture" else None)
            covered.setdefault(video, []).append((start_s - MARGIN_S / 2, end_s + MARGIN_S / 2))
            first, last = picture.at(np.array([start_s - MARGIN_S, end_s + MARGIN_S]))
            part = picture.part(first, last + 1)
            rows = {kind: getattr(footage, kind).during(*part.edges_s[[0, -1]]) for kind in wordings}
            lines = {kind: getattr(footage, kind).take(own) for kind, own in rows.items() if len(own)}
            exact = {kind: wordings[kind].of(video)[:, rows[kind]] for kind in lines}
            yield Stretch(video, float(picture.edges_s[-1]), Footage(part, **lines), exact, worded)
        if all(len(peaks) < count for _, _, peaks in lists):
            return
        count *= 4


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
    return float(edges_s[run[0]]), float(edges_s[run[-1] + 1])
