"""Turns the model's moments in each window into hits that compare across videos."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from ..model.network.alignment import NEUTRAL_SHARE
from ..model.network.moments import MomentModel
from ..tasks.language.builtin import EVEN_ODDS
from ..tasks.training.examples import query_batch, video_batch
from .asking import Question
from .results import Hit, TimedText
from .shelf import Shelf, Window

# For each kind of evidence: the cosine at which a match is as likely as not, and the log-odds that a unit of it adds.
SEEN = (0.14, 70.0)
LIKE = (0.78, 25.0)
SAID = (0.42, 14.0)
FEW_CLIPS, MANY_CLIPS, CHANCE = 100, 1400, 0.65
"""The best of a few clips reaches a lower cosine by chance, so there the same cosine says more."""
CERTAINTY = 0.5
"""The weight of the model's own confidence in a span."""
PEAK_WEIGHT = 0.75
FEWEST_WINDOWS = 12


@dataclass
class Candidate:
    window: Window
    start: float
    end: float
    rank: float
    """The log-odds that this stretch shows or says what was asked, less the model's doubt about its edges."""
    edges: list[int]
    """Where each event after the first begins, in the window's clips."""
    said: np.ndarray
    relevance: np.ndarray


class Ranker:
    def __init__(self, question: Question, fusion_weight: float) -> None:
        self.question, texts = question, question.arrays.texts
        self.steps = question.storyboard - NEUTRAL_SHARE * texts[-1]
        self.like_share = 0.0 if question.example is None else fusion_weight if question.has_words else 1.0

    def search(self, shelf: Shelf, model: MomentModel, top: int) -> list[Hit]:
        arrays, example = self.question.arrays, self.question.example
        looks = (1 - self.like_share) * self.steps.mean(0)
        looks = looks if example is None else looks + self.like_share * LIKE[1] / SEEN[1] * example.mean(0)
        says = arrays.sentences.mean(0) if shelf.has_subtitles and self.question.has_words else None
        windows = shelf.windows(looks, says, max(FEWEST_WINDOWS, top))
        device = model.clip_scale.device
        with torch.inference_mode():
            queries = query_batch([arrays] * len(windows)).to(device)
            videos = video_batch([window.arrays for window in windows], queries).to(device)
            moments, relevance = model.locate(videos, queries, min(10, max(3, 2 * top // len(windows))))
        spans = torch.stack([moments.start, moments.end, moments.score], 2).tolist()
        parts = zip(windows, videos.clips.cpu().numpy(), spans, relevance.cpu().numpy(), strict=True)
        lift = CHANCE * math.log(MANY_CLIPS / np.clip(shelf.clips.counts.sum(), FEW_CLIPS, MANY_CLIPS))
        candidates = [candidate for part in parts for candidate in self._candidates(*part, top, lift)]
        hits: list[Hit] = []
        for candidate in sorted(candidates, key=lambda candidate: -candidate.rank):
            start_s, end_s = _seconds(candidate.window, [candidate.start, candidate.end])
            if not any(hit.video == candidate.window.video and _repeats(hit, start_s, end_s) for hit in hits):
                hits.append(self._hit(candidate))
                if len(hits) == top:
                    break
        return hits

    def _candidates(
        self, window: Window, clips: np.ndarray, spans: list[list[float]], relevance: np.ndarray, top: int, lift: float
    ) -> Iterator[Candidate]:
        """The model's moments, and the lines that say what was asked, each at its own times."""
        question, lines = self.question, window.arrays.line_clips
        seen = self.steps @ clips.T
        alike = None if question.example is None else (question.example @ clips.T).max(0)
        said = (window.arrays.line_sentences @ question.arrays.sentences.T).max(1) if len(lines) else np.zeros(0)
        best_lines = np.argsort(-said)[:top].tolist() if question.has_words else []
        spoken = [[*lines[line], 1.0, line] for line in best_lines if lines[line, 1] > lines[line, 0]]
        for start, end, confidence, *line in spans + spoken:
            if confidence <= 0:
                continue
            first = min(math.floor(start + 0.5), len(window.arrays.clips) - 1)
            inside = slice(first, max(first + 1, math.floor(end + 0.5)))
            cosine, edges = _in_order(seen[:, inside])
            odds = SEEN[1] * (cosine - SEEN[0]) + lift
            if alike is not None:
                odds += self.like_share * (LIKE[1] * (alike[inside].mean() - LIKE[0]) - odds)
            heard = said[np.array(line, int)] if line else said[_spoken_within(lines, start, end)]
            heard_odds = SAID[1] * (heard.max() - SAID[0]) if len(heard) and question.has_words else -math.inf
            # A line is a candidate for what it says. What is on screen meanwhile is for the model's moments to offer.
            odds = float(heard_odds if line else np.logaddexp(odds, heard_odds - 1))
            rank = odds + CERTAINTY * math.log(confidence)
            yield Candidate(window, start, end, rank, [first + edge for edge in edges], said, relevance)

    def _hit(self, found: Candidate) -> Hit:
        window, events = found.window, self.question.events
        edges = _seconds(window, np.clip([found.start, *found.edges, found.end], found.start, found.end))
        timed = [TimedText(event.text, *edges[index : index + 2]) for index, event in enumerate(events) if event.text]
        times = window.arrays.line_clips
        inside = _spoken_within(times, found.start, found.end)
        support = np.flatnonzero((inside & (found.said > EVEN_ODDS)) | (times == [found.start, found.end]).all(1))
        clips = len(window.arrays.clips)
        curve = list(
            zip(_seconds(window, np.arange(clips) + 0.5), found.relevance[:clips].round(3).tolist(), strict=True)
        )
        score = round(1 / (1 + math.exp(min(30.0, -found.rank - CERTAINTY))), 4)
        lines = [TimedText(*window.lines[line]) for line in support]
        return Hit(window.video, edges[0], edges[-1], score, score < 0.5, timed, lines, curve)


def _in_order(cosines: np.ndarray) -> tuple[float, list[int]]:
    """Divide the clips among the steps (rows) in order. Returns how well they match, and where each next one begins."""
    steps, clips = cosines.shape
    if steps == 1 or clips < steps:
        return float(np.mean([_match(row) for row in cosines])), [
            round(clips * step / steps) for step in range(1, steps)
        ]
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


def _spoken_within(lines: np.ndarray, start: float, end: float) -> np.ndarray:
    """A line belongs to the span that holds its middle."""
    middles = lines.mean(1)
    return (middles >= start) & (middles <= end)


def _seconds(window: Window, clips: ArrayLike) -> list[float]:
    return window.clock.to_report(np.add(clips, window.first)).tolist()


def _repeats(hit: Hit, start_s: float, end_s: float) -> bool:
    """Whether the two share over half of the shorter one."""
    return min(hit.end_s, end_s) - max(hit.start_s, start_s) > 0.5 * min(hit.end_s - hit.start_s, end_s - start_s)
