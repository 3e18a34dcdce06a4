"""First-stage retrieval: which windows of which videos are worth a closer look.

`nearest.py` finds the frames and lines of the nearest vectors, and `words.py` the lines with the query's exact words.
`candidates.py` then looks into each window.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .footage import Footage, Frames
from .index import Index, LineTrack
from .matching import PICTURE
from .nearest import Neighbour, dot
from .query import EmbeddedQuery

WHOLE_VIDEO_S = 256
"""A video up to this long is one window."""
MARGIN_S = 48
"""In a longer video, a window reaches this far beyond what matches."""
COSINE_TOLERANCE = 0.03
"""A frame whose cosine is no further below the best frame's may belong to the same moment."""
FIRST_COUNT = 200
"""The neighbours that each track is asked for at first."""
SHORTLISTS_PER_MATCH = 10
"""A checkpoint's matcher orders this many shortlists of windows at a time."""

COMMON_NATS = 4.0
"""Words that carry this little information, as "dog" does, are in any song. To share them counts for nothing."""
RARE_NATS = 12.0
"""Words that carry this much, as a name does, are not shared by accident. They count in full."""
LEAST_SHARE = 0.3
"""A line that holds less of a text's words does not match them."""
LEAST_QUOTED_SHARE = 0.8
LEAST_WORD_SCORE = 0.2
"""A line with a lower score for its words opens no window."""


@dataclass(frozen=True, eq=False)
class Window:
    video: int
    video_duration_s: float
    footage: Footage
    """Of the tracks of lines, it has only those that are searched and have a line here."""
    word_scores: dict[str, np.ndarray]
    """For each of those tracks, (texts, lines): how well each line holds the exact words of each text."""
    is_unseen_by_network: bool = False
    """Whether it was chosen for exact words, or for a track that a trained network does not read."""


class Seed(NamedTuple):
    """A frame or line that matches, and so may open a window."""

    rank: int
    """Among the matches of its own kind."""
    track: str
    video: int
    row: int
    is_unseen_by_network: bool


class WordMatches:
    """The lines of one track that hold the exact words of each of a query's texts."""

    def __init__(self, track: LineTrack, texts: list[str], within: np.ndarray | None) -> None:
        counts = track.vectors.counts
        self._first_lines = np.append(0, counts.cumsum())
        allowed_lines = None if within is None else within.repeat(counts)
        by_text = {text: _word_scores(track, text, allowed_lines) for text in set(texts)}
        self._matches = [by_text[text] for text in texts]

    def best(self, count: int) -> list[Neighbour]:
        lines = np.concatenate([lines for lines, _ in self._matches])
        scores = np.concatenate([scores for _, scores in self._matches])
        order = np.argsort(-scores, kind="stable")[:count]
        order = order[scores[order] > LEAST_WORD_SCORE]
        videos = np.searchsorted(self._first_lines, lines[order], "right") - 1
        rows = lines[order] - self._first_lines[videos]
        return list(map(Neighbour, videos.tolist(), rows.tolist(), scores[order].tolist()))

    def scores_in(self, video: int) -> np.ndarray:
        """(texts, the video's lines)"""
        first, stop = self._first_lines[video : video + 2]
        table = np.zeros((len(self._matches), stop - first))
        for text, (lines, scores) in enumerate(self._matches):
            is_inside = (first <= lines) & (lines < stop)
            table[text, lines[is_inside] - first] = scores[is_inside]
        return table


class WindowFinder:
    """Iterates over windows around each track's best matches, with the tracks taking turns.

    `probe` is a vector that the sought frames resemble. `within` is a mask of the videos to search.
    """

    def __init__(
        self, index: Index, query: EmbeddedQuery, probe: np.ndarray, within: np.ndarray | None, tracks: Collection[str]
    ) -> None:
        self._index = index
        self._query = query
        self._probe = probe
        self._within = within
        self._searches_picture = PICTURE in tracks
        has_sentences = query.arrays.sentences.any()
        self._word_matches = {
            name: WordMatches(track, query.texts, within)
            for name, track in index.lines.items()
            if name in tracks and has_sentences and not track.is_empty
        }

    def __iter__(self) -> Iterator[Window]:
        covered_s: dict[int, list[tuple[float, float]]] = defaultdict(list)
        for seed in self._seeds():
            footage = self._index[seed.video]
            if seed.track == PICTURE:
                at_s = footage.picture.edges_s[seed.row]
            else:
                at_s = footage.lines[seed.track].times_s[seed.row, 0]
            if any(start_s <= at_s <= end_s for start_s, end_s in covered_s[seed.video]):
                continue

            if footage.picture.end_s <= WHOLE_VIDEO_S:
                start_s, end_s = -math.inf, math.inf
            elif seed.track == PICTURE:
                start_s, end_s = _matching_run(footage.picture, at_s, self._probe)
            else:
                start_s, end_s = at_s, at_s
            covered_s[seed.video].append((start_s - MARGIN_S / 2, end_s + MARGIN_S / 2))
            yield self._window(seed, footage, start_s - MARGIN_S, end_s + MARGIN_S)

    def _seeds(self) -> Iterator[Seed]:
        """Once they are used up, the tracks are asked for four times as many. So a seed may come again."""
        count = FIRST_COUNT
        while True:
            seeds = self._best_seeds(count)
            yield from sorted(seeds, key=lambda seed: (seed.rank, not seed.is_unseen_by_network))
            if all(seed.rank < count - 1 for seed in seeds):
                return
            count *= 4

    def _best_seeds(self, count: int) -> list[Seed]:
        seeds = []

        def add(track: str, neighbours: list[Neighbour], is_unseen_by_network: bool) -> None:
            for rank, neighbour in enumerate(neighbours):
                seeds.append(Seed(rank, track, neighbour.video, neighbour.row, is_unseen_by_network))

        if self._searches_picture:
            add(PICTURE, self._index.picture.vectors.nearest(self._probe, count, self._within), False)
        for name, word_matches in self._word_matches.items():
            track = self._index.lines[name]
            meaning = self._query.sentences.mean(axis=0)
            add(name, track.vectors.nearest(meaning, count, self._within), not track.matching.known_to_network)
            add(name, word_matches.best(count), True)
        return seeds

    def _window(self, seed: Seed, footage: Footage, start_s: float, end_s: float) -> Window:
        frames = footage.picture.between(start_s, end_s)
        lines = {}
        word_scores = {}
        for name, word_matches in self._word_matches.items():
            rows = footage.lines[name].rows_during(frames.start_s, frames.end_s)
            if len(rows):
                lines[name] = footage.lines[name].take(rows)
                word_scores[name] = word_matches.scores_in(seed.video)[:, rows]
        duration_s = footage.picture.end_s
        return Window(seed.video, duration_s, Footage(frames, lines), word_scores, seed.is_unseen_by_network)


def _word_scores(track: LineTrack, text: str, allowed_lines: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The lines that hold the words of `text`, in their order, and a score from 0 to 1 for each."""
    match = track.words.match(text, allowed_lines, by_sound=track.matching.may_be_misheard)
    kept = np.flatnonzero(match.shares > (LEAST_QUOTED_SHARE if match.is_quoted else LEAST_SHARE))
    kept = kept[np.argsort(match.lines[kept])]
    rarity = np.interp(match.information, [COMMON_NATS, RARE_NATS], [0, 1])
    return match.lines[kept], match.shares[kept] ** 3 * rarity


def _matching_run(frames: Frames, at_s: float, probe: np.ndarray) -> tuple[float, float]:
    """The start and end of the time around `at_s` in which the video matches about as well, however long that is."""
    cosines = dot(frames.vectors, probe)
    peak = frames.at(at_s)
    matching = np.flatnonzero(cosines >= cosines[peak] - COSINE_TOLERANCE)
    gaps_s = frames.edges_s[matching[1:]] - frames.edges_s[matching[:-1] + 1]
    runs = np.split(matching, 1 + np.flatnonzero(gaps_s > MARGIN_S / 2))
    run = next(run for run in runs if run[-1] >= peak)
    return float(frames.edges_s[run[0]]), float(frames.edges_s[run[-1] + 1])
