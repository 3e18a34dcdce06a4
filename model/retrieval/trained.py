"""Ranks with a checkpoint: its matcher chooses among the windows, and its network proposes and orders the spans.

Only a search with a checkpoint imports this module, and so torch.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..network.moments import MomentModel
from . import batches
from .arrays import VideoArrays
from .calibration import log_sigmoid
from .candidates import ALTERNATIVES, Candidate, CandidateGenerator, Evidence, Source
from .pictures import SearchContext
from .query import WHOLE_QUERY
from .windows import SHORTLISTS_PER_MATCH, Window

DISTINCT_SPANS = 20
"""The spans that the network proposes in a window, when only distinct moments are wanted."""
CONFIDENCE_WEIGHT = 2
"""A network that is sure of a span is likelier to be in the right video, so a window's best span counts for all."""


def network_candidates(
    model: MomentModel, context: SearchContext, windows: Iterator[Window], shortlist: int, distinct: bool
) -> Iterator[list[Candidate]]:
    """The candidates of `shortlist` windows at a time.

    The network's first moment has the score of its evidence, and the others lie below it by the network's margins.
    """
    arrays = context.query.arrays
    span_count = DISTINCT_SPANS if distinct else ALTERNATIVES
    shift = None
    for matched in _matched_shortlists(model, context, windows, shortlist):
        located = batches.locate(model, [(grid, arrays) for _, grid, _ in matched], span_count)
        passages: list[Candidate] = []
        logits: dict[Candidate, float] = {}
        for (window, grid, window_logit), location in zip(matched, located, strict=True):
            evidence = Evidence(context, window)
            candidates = _scored_spans(evidence, grid, location)
            confidence = CONFIDENCE_WEIGHT * candidates[0].log_expected_iou
            for candidate in candidates:
                logits[candidate] = window_logit + confidence + candidate.log_expected_iou
            if window.is_unseen_by_network or not model.inputs.sentence_width:
                passages += _good_passages(evidence)

        if shift is None:
            first = max(logits, key=logits.__getitem__)
            first_log_odds = first.log_score - np.log(-np.expm1(first.log_score))
            shift = first_log_odds - logits[first]
        spans = [candidate.rescored(float(log_sigmoid(logit + shift))) for candidate, logit in logits.items()]
        yield passages + spans


def _matched_shortlists(
    model: MomentModel, context: SearchContext, windows: Iterator[Window], shortlist: int
) -> Iterator[list[tuple[Window, VideoArrays, float]]]:
    """Windows in the matcher's order, each with its grid of clips and the matcher's logit."""
    while batch := list(itertools.islice(windows, SHORTLISTS_PER_MATCH * shortlist)):
        grids = [window.footage.on_grid(model.inputs.clip_seconds) for window in batch]
        logits = batches.match(model, grids, context.query.arrays)
        # The matcher cannot judge a window that was chosen for what it does not read, so those come first.
        order = sorted(range(len(batch)), key=lambda row: (not batch[row].is_unseen_by_network, -logits[row]))
        for first in range(0, len(order), shortlist):
            yield [(batch[row], grids[row], logits[row]) for row in order[first : first + shortlist]]


def _scored_spans(evidence: Evidence, grid: VideoArrays, location: batches.Located) -> list[Candidate]:
    """The network's spans, with their times counted from the video's start, and with its relevance curve."""
    window_start_s = evidence.picture.frames.start_s
    generator = evidence.generators()[0]
    times_s = window_start_s + grid.clock.to_seconds(np.arange(len(location.relevance)) + 0.5)
    values = location.relevance.astype(float)
    generator.relevance = list(zip(times_s.round(3).tolist(), values.round(3).tolist(), strict=True))

    proposals = location.moments.copy()
    proposals[:, :2] += window_start_s
    return generator.scored(proposals, Source.NETWORK)


def _good_passages(evidence: Evidence) -> list[Candidate]:
    generator = CandidateGenerator(evidence, np.array([WHOLE_QUERY]))
    return [candidate for candidate in generator.passage_candidates() if not candidate.is_weak]
