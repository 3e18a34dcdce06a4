"""The one way from a query to ranked moments in an Index.

`windows.py` finds where to look, `candidates.py` proposes and scores spans there, and `explaining.py` says what
supports the chosen ones. With a checkpoint, `trained.py` proposes and orders the spans.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .calibration import Calibration
from .candidates import Candidate, Evidence
from .explaining import explain
from .hits import Moment
from .index import Index
from .matching import PICTURE
from .pictures import EXAMPLE_GAIN, SearchContext
from .query import NEUTRAL_SHARE, WHOLE_QUERY, EmbeddedQuery
from .windows import SHORTLISTS_PER_MATCH, WindowFinder

if TYPE_CHECKING:
    from ..network.moments import MomentModel


@dataclass(frozen=True)
class Retriever:
    calibration: Calibration
    model: "MomentModel | None" = None
    """A trained model, which then proposes and orders the moments."""
    shortlist: int = 10
    """The windows that are looked into at a time."""
    prior_share: float = 0.5
    """How much the prior counts beside the query's text."""

    @property
    def calibrated(self) -> bool:
        """Whether scores are probabilities. With another encoder's weights they only order the moments."""
        return self.calibration.negative_prompts is not None

    def search(
        self,
        index: Index,
        query: EmbeddedQuery,
        top: int = 5,
        within: np.ndarray | None = None,
        tracks: Collection[str] | None = None,
        every: bool = False,
        distinct: bool = True,
        reorder: Callable[[Iterator[Candidate]], Iterator[Candidate]] | None = None,
    ) -> list[Moment]:
        """The `top` best moments or, with `every`, all that are not weak. A shorter list is the start of a longer one.

        `within` is a mask of the videos to search, and `tracks` names the tracks; by default all are searched. Without
        `distinct`, other spans of the same moment are listed too, as the metrics of single videos expect. `reorder` may
        change the order before the list is cut, but must keep the weak moments last.
        """
        ranked = self.candidates(index, query, within, tracks, distinct)
        if reorder:
            ranked = reorder(ranked)
        if every:
            chosen = itertools.takewhile(lambda candidate: not candidate.is_weak, ranked)
        else:
            chosen = itertools.islice(ranked, top)
        return [explain(candidate) for candidate in chosen]

    def videos(self, index: Index, query: EmbeddedQuery, moments: list[Moment], top: int) -> list[tuple[int, float]]:
        """The best videos and their scores: first those of `moments`, and then the first stage's, with a score of 0."""
        scores: dict[int, float] = {}
        for moment in moments:
            scores.setdefault(moment.video, moment.score)
        for neighbour in index.picture.vectors.nearest(self._probe(query), 4 * top):
            scores.setdefault(neighbour.video, 0.0)
        return list(scores.items())[:top]

    def candidates(
        self,
        index: Index,
        query: EmbeddedQuery,
        within: np.ndarray | None = None,
        tracks: Collection[str] | None = None,
        distinct: bool = True,
    ) -> Iterator[Candidate]:
        """Best first, and lazily. What comes next never depends on how many are wanted."""
        batches = self._candidate_batches(
            index, query, within, index.track_names if tracks is None else tracks, distinct
        )
        waiting: list[Candidate] = []  # The best is last.
        listed: dict[int, list[Candidate]] = defaultdict(list)
        listed_count = 0
        window_count = 0
        last_batch_had_good = True
        last_log_score = 0.0
        while True:
            # While windows yield good moments, stay well ahead of the list, and look further before listing a weak one.
            is_ahead = window_count >= 2 * listed_count
            if not waiting or (last_batch_had_good and (not is_ahead or waiting[-1].is_weak)):
                batch = next(batches, None)
                if batch is None and not waiting:
                    return
                batch = batch or []
                window_count += self.shortlist
                last_batch_had_good = any(not candidate.is_weak for candidate in batch)
                waiting = sorted([*reversed(batch), *waiting], key=lambda candidate: candidate.log_score)
                continue

            best = waiting.pop()
            repeats = best.is_same_moment if distinct else best.is_same_span
            if any(map(repeats, listed[best.video])):
                continue
            listed[best.video].append(best)
            listed_count += 1
            # A later batch may hold a better moment than one that is already listed. Scores must still descend.
            last_log_score = min(last_log_score, best.log_score)
            yield best.rescored(last_log_score)

    def _candidate_batches(
        self, index: Index, query: EmbeddedQuery, within: np.ndarray | None, tracks: Collection[str], distinct: bool
    ) -> Iterator[list[Candidate]]:
        """The candidates of `shortlist` windows at a time."""
        model = self.model if PICTURE in tracks else None
        windows = iter(WindowFinder(index, query, self._probe(query), within, tracks))
        first_count = self.shortlist * SHORTLISTS_PER_MATCH if model else self.shortlist
        first_windows = list(itertools.islice(windows, first_count))
        windows = itertools.chain(first_windows, windows)
        context = SearchContext(
            query,
            self.calibration,
            searched_s=float(index.durations_s.sum() if within is None else index.durations_s[within].sum()),
            uses_picture=model.inputs.clip_space if model else PICTURE in tracks,
            prior_share=self.prior_share,
            best_windows=[window.footage.picture for window in first_windows],
        )
        if model:
            from .trained import network_candidates

            yield from network_candidates(model, context, windows, self.shortlist, distinct)
            return

        while shortlisted := list(itertools.islice(windows, self.shortlist)):
            batch = []
            for window in shortlisted:
                for generator in Evidence(context, window).generators():
                    batch += generator.candidates(distinct)
            yield batch

    def _probe(self, query: EmbeddedQuery) -> np.ndarray:
        """One vector that the sought frames resemble."""
        if self.model:
            from .batches import probe_of

            probe = probe_of(self.model, query.arrays)
        else:
            events = query.vectors[query.event_numbers].mean(axis=0)
            probe = (query.vectors[WHOLE_QUERY] + events) / 2 - NEUTRAL_SHARE * query.neutral
        if not query.has_example or query.prior is None:
            return probe
        example = EXAMPLE_GAIN * query.prior.mean(axis=0)
        return probe + example if query.text else example
