"""Proposes spans in one window, and gives each the probability that it shows, says or spells out the query.

The window comes from `windows.py`. `spans.py` and `chain.py` propose spans from its picture, and its passages are
proposals too. `pictures.py` and `passages.py` give each track's log-odds, with the weights of `calibration.py`.
"""

import dataclasses
import enum
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .calibration import ABSENT, Features, log_sigmoid
from .chain import Chain
from .hits import SHORTEST_S, WEAK_BELOW
from .passages import Passages
from .pictures import PictureScorer, SearchContext
from .query import WHOLE_QUERY
from .spans import Spans
from .windows import Window

LOG_WEAK = math.log(WEAK_BELOW)
BEST_PASSAGES = 4
"""Each track of lines proposes at least this many passages for each text."""
SPANS_PER_BATCH = 4
"""A window's spans are scored this many at a time."""
ALTERNATIVES = 100
"""The spans that a window proposes when other spans of the same moment are wanted too."""
MOST_OVERLAP = 0.7
"""The highest IoU between two such alternatives."""
APART_GAP_COST = 0.3
"""Events that do not follow each other closely are sought again, at this share of a gap's usual cost."""
APART_DISCOUNT = 0.4
"""Their score is multiplied by this, so that events which do follow closely somewhere else come first."""


class Source(enum.Enum):
    """What proposed a span."""

    PICTURE = enum.auto()
    PASSAGE = enum.auto()
    NETWORK = enum.auto()


@dataclass(frozen=True, eq=False)
class Candidate:
    generator: "CandidateGenerator"
    source: Source
    start_s: float
    end_s: float
    parts_s: np.ndarray
    """(events, 2): each event's part of the span."""
    event_log_scores: np.ndarray
    """The log of the probability that each event is in its part."""
    log_score: float
    """The log of the probability that it is right."""
    log_expected_iou: float

    @property
    def video(self) -> int:
        return self.generator.evidence.window.video

    @property
    def is_weak(self) -> bool:
        return self.log_score < LOG_WEAK

    def rescored(self, log_score: float) -> "Candidate":
        return dataclasses.replace(self, log_score=log_score)

    def is_same_moment(self, other: "Candidate") -> bool:
        """Whether the two share over half of the shorter one."""
        shorter_s = min(self.end_s - self.start_s, other.end_s - other.start_s)
        return self._shared_s(other) > shorter_s / 2

    def is_same_span(self, other: "Candidate") -> bool:
        """Whether it is no alternative to `other`. Windows overlap, so several generators may propose one span."""
        if self.generator is other.generator and self.source == other.source:
            return False  # Each source thins out its own spans.
        hull_s = max(self.end_s, other.end_s) - min(self.start_s, other.start_s)
        return self._shared_s(other) / max(hull_s, 1e-9) > MOST_OVERLAP

    def _shared_s(self, other: "Candidate") -> float:
        return min(self.end_s, other.end_s) - max(self.start_s, other.start_s)


class Evidence:
    """Every track of one window, compared with the query."""

    def __init__(self, context: SearchContext, window: Window) -> None:
        self.context = context
        self.window = window
        self.picture = PictureScorer(context, window.footage.picture, window.video_duration_s)
        self.passages = {
            name: Passages(lines, window.word_scores[name], context.query, context.calibration)
            for name, lines in window.footage.lines.items()
        }

    def generators(self) -> list["CandidateGenerator"]:
        """One for the events in their order, and one for the unsplit query."""
        query = self.context.query
        whole = np.array([WHOLE_QUERY])
        if len(query.events) == 1:
            return [CandidateGenerator(self, whole)]
        return [CandidateGenerator(self, query.event_numbers), CandidateGenerator(self, whole, is_unsplit=True)]


class CandidateGenerator:
    """Finds moments that hold `texts` in their order. These are numbers of the query's texts, here called events.

    `is_unsplit` marks the whole query where it competes with the chain of its events.
    """

    def __init__(self, evidence: Evidence, texts: np.ndarray, is_unsplit: bool = False) -> None:
        self.evidence = evidence
        self.texts = texts
        self.is_chain = len(texts) > 1
        self._is_unsplit = is_unsplit
        self._context = evidence.context
        self._calibration = evidence.context.calibration

    def candidates(self, distinct: bool) -> list[Candidate]:
        """With `distinct`, each occurrence comes once. Otherwise other spans of the best moment come too."""
        from_picture = self._occurrences if distinct else self._alternatives
        if self.is_chain:  # There, a passage can only be one of the links.
            candidates = list(from_picture())
            if distinct and candidates[0].is_weak:
                candidates += self._events_apart()
            return candidates
        if not self._context.uses_picture:
            return self.passage_candidates()
        return [*self.passage_candidates(), *from_picture()]

    def passage_candidates(self) -> list[Candidate]:
        """The best passages of each track, and all that are likelier right than wrong, each at its own times."""
        (text,) = self.texts
        candidates = []
        for passages in self.evidence.passages.values():
            likely_count = np.count_nonzero(passages.log_odds[text] > 0)
            times_s = passages.times_s[passages.best(text, BEST_PASSAGES + int(likely_count))]
            candidates += self.scored(np.column_stack([times_s, np.zeros(len(times_s))]), Source.PASSAGE)
        return candidates

    def scored(self, proposals: np.ndarray, source: Source, chain: Chain | None = None) -> list[Candidate]:
        """`proposals` are rows of a start, an end and the log of the expected IoU. `chain` divides them into events."""
        spans_s = proposals[:, :2]
        parts_s = (chain or self._chain).divide(spans_s) if self.is_chain else spans_s[:, None]
        log_odds = self._log_odds(self.texts, parts_s, source)
        event_log_scores = log_sigmoid(log_odds + self._calibration.weigh("hit", self.hit_features))
        if self._is_unsplit:  # It counts only where it describes the span better than any of its events does.
            events = self._context.query.event_numbers
            event_log_odds = self._log_odds(events, parts_s.repeat(len(events), axis=1), source)
            is_beaten = event_log_odds.max(axis=1, keepdims=True) > log_odds
            event_log_scores = np.where(is_beaten, ABSENT, event_log_scores)

        log_scores = event_log_scores.sum(axis=1).tolist()
        log_ious = proposals[:, 2].tolist()
        return [
            Candidate(self, source, start_s, end_s, parts_s[row], event_log_scores[row], log_scores[row], log_ious[row])
            for row, (start_s, end_s) in enumerate(self._playable(spans_s).tolist())
        ]

    @functools.cached_property
    def hit_features(self) -> Features:
        """What counts alike for every event of every candidate."""
        fitted_range_s = np.clip(self._context.searched_s, 300, 7200)
        return {
            "library": np.log(fitted_range_s / 1800),
            "in a chain": np.log(len(self.texts)),
            "unsplit": float(self._is_unsplit),
        }

    @functools.cached_property
    def spans(self) -> Spans:
        picture = self.evidence.picture
        passage_edges_s = []
        if self.is_chain:
            for text in self.texts:
                for times_s, _ in self._best_passages(text):
                    passage_edges_s.extend(times_s)
        return Spans(picture.frames, picture.vectors, picture.curves(self.texts), passage_edges_s)

    def span_features(self) -> list[Features]:
        """For each event."""
        query = self._context.query
        return [
            self.spans.features(event, len(query.texts[text].split()), query.texts[text] in query.actions)
            for event, text in enumerate(self.texts)
        ]

    @functools.cached_property
    def relevance(self) -> list[tuple[float, float]]:
        """Each frame's time, and how well it matches, from 0 to 1. It is a half at one standard deviation."""
        values = np.exp(log_sigmoid(2 * (self.spans.z_scores.max(axis=0) - 1)))
        times_s = self.evidence.picture.frames.middles_s
        return list(zip(times_s.round(3).tolist(), values.round(3).tolist(), strict=True))

    def _occurrences(self) -> Iterator[Candidate]:
        """Spans that do not overlap. If the first is good, they go on until they are weak and cover every peak."""
        proposals = self._chain.best(0.0, self._calibration.weights["choice"]["miss"])
        frame_starts_s = self.evidence.picture.frames.edges_s[:-1]
        open_peaks_s = frame_starts_s[self.spans.nearness.max(axis=0) > 0.5]
        first = None
        while batch := list(itertools.islice(proposals, SPANS_PER_BATCH)):
            candidates = self.scored(np.array(batch), Source.PICTURE)
            first = first or candidates[0]
            for rank, candidate in enumerate(candidates):
                # None scores above the window's likeliest span, and the small step keeps their order.
                yield candidate.rescored(min(candidate.log_score, first.log_score - 1e-6 * rank))
                open_peaks_s = open_peaks_s[(open_peaks_s < candidate.start_s) | (open_peaks_s >= candidate.end_s)]
            if first.is_weak or (candidates[-1].is_weak and not len(open_peaks_s)):
                return

    def _alternatives(self) -> Iterator[Candidate]:
        """Spans that may overlap. They share their evidence, so their expected IoU orders them."""
        proposals = self._chain.best(MOST_OVERLAP, self._calibration.weights["choice"]["miss"])
        candidates = self.scored(np.array(list(itertools.islice(proposals, ALTERNATIVES))), Source.PICTURE)
        shift = candidates[0].log_score - candidates[0].log_expected_iou
        for candidate in candidates:
            yield candidate.rescored(shift + candidate.log_expected_iou)

    def _events_apart(self) -> list[Candidate]:
        """The best moment in which other things may happen between the events, unless that one is weak too."""
        chain = self._chain_with(APART_GAP_COST)
        proposal = next(chain.best(0.0, self._calibration.weights["choice"]["miss"]))
        (candidate,) = self.scored(np.array([proposal]), Source.PICTURE, chain)
        candidate = candidate.rescored(candidate.log_score + math.log(APART_DISCOUNT))
        return [] if candidate.is_weak else [candidate]

    @functools.cached_property
    def _chain(self) -> Chain:
        return self._chain_with(gap_cost=1.0)

    def _chain_with(self, gap_cost: float) -> Chain:
        gap = np.exp(gap_cost * self._calibration.weigh("gap", self.spans.gap_features()))
        chain = Chain(self.spans, self._event_probabilities, gap)
        self._weigh_whole_moments(chain.weights)
        return chain

    @functools.cached_property
    def _event_probabilities(self) -> list[np.ndarray]:
        """For each event, the probability of each span."""
        picture = self.evidence.picture
        misplaced_weight = self._calibration.weights["choice"]["misplaced span"]
        events = []
        for text, features in zip(self.texts, self.span_features(), strict=True):
            logits = self._calibration.weigh("span", features)
            logits = logits + misplaced_weight * picture.misplacement(text, self.spans.times_s)
            events.append(self.spans.softmax(logits))
        if self.is_chain and self.evidence.passages:
            self._share_with_passages(events)
        return events

    def _weigh_whole_moments(self, weights: np.ndarray) -> None:
        """Applies, in place, what the prior says of the moment as a whole."""
        query = self._context.query
        is_span = self.spans.is_span
        spans_s = self.spans.times_s[is_span]
        if query.timing:
            duration_s = self.evidence.window.video_duration_s
            weights[is_span] = query.timing.weigh(weights[is_span], spans_s[:, 0], spans_s[:, 1], duration_s)
        if self._context.uses_picture and query.has_clip_prior:
            weight = self._context.prior_share * self._calibration.weights["choice"]["follows the prior"]
            weights[is_span] *= np.exp(weight * self.evidence.picture.follows_prior(spans_s))

    def _share_with_passages(self, events: list[np.ndarray]) -> None:
        """An event may be seen or be a passage. This divides its probability between those, in place, by their odds."""
        whole_window_s = np.tile(self.spans.boundaries_s[[0, -1]], (len(self.texts), 1))
        picture_log_odds = self.evidence.picture.log_odds(self.texts, whole_window_s)
        for text, probabilities, seen_log_odds in zip(self.texts, events, picture_log_odds, strict=True):
            passages = self._best_passages(text)
            log_total = np.logaddexp.reduce([seen_log_odds, *(log_odds for _, log_odds in passages)])
            probabilities *= np.exp(seen_log_odds - log_total)
            for times_s, log_odds in passages:
                start, end = self.spans.nearest_boundary(times_s)
                probabilities[start, end] += np.exp(log_odds - log_total)

    def _best_passages(self, text: int) -> list[tuple[np.ndarray, float]]:
        """The times and the log-odds of the best passages of every track."""
        return [
            (passages.times_s[passage], passages.log_odds[text, passage])
            for passages in self.evidence.passages.values()
            for passage in passages.best(text, BEST_PASSAGES)
        ]

    def _playable(self, spans_s: np.ndarray) -> np.ndarray:
        """Within the video, and long enough to be seen. A line may last a millisecond, or outlast the picture."""
        duration_s = self.evidence.window.video_duration_s
        start_s = spans_s[:, 0].clip(0, max(0, duration_s - SHORTEST_S))
        end_s = np.maximum(spans_s[:, 1], start_s + SHORTEST_S).clip(max=duration_s)
        return np.column_stack([start_s, end_s])

    def _log_odds(self, texts: np.ndarray, parts_s: np.ndarray, source: Source) -> np.ndarray:
        """Of each part's best track. A lone span of the picture, or a lone passage, counts only its own evidence."""
        by_track = []
        if source != Source.PASSAGE:
            by_track.append(self.evidence.picture.log_odds(texts, parts_s))
        if source != Source.PICTURE or self.is_chain:
            for passages in self.evidence.passages.values():
                # A network's spans lie on its grid of clips, so they never have a passage's exact times.
                find = passages.best_during if source == Source.NETWORK else passages.best_at
                _, log_odds = find(texts, parts_s)
                by_track.append(log_odds)
        return np.max(by_track, axis=0)
