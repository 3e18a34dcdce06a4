"""The one way from a Question to ranked moments in an Index."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .calibration import Calibration, log_chance
from .evidence import LIKE_GAIN, NEUTRAL_SHARE, Evidence, Inquiry
from .hits import EVIDENCE, Moment
from .index import Index
from .question import Question
from .readings import GOOD, Candidate, Reading
from .stretches import Stretch, stretches

if TYPE_CHECKING:
    from ..network.moments import MomentModel

MATCHED = 10
"""A trained matcher chooses each stretch from so many of the first pass."""
SURENESS = 2
"""A network that is sure of a span is likelier to be in the right video, so its best expected overlap counts again."""


@dataclasses.dataclass(frozen=True)
class Retriever:
    calibration: Calibration
    model: "MomentModel | None" = None
    """A trained model, which then proposes and orders the moments."""
    shortlist: int = 10
    """The stretches that are looked into at a time."""
    prior_share: float = 0.5

    @property
    def calibrated(self) -> bool:
        """Whether scores are probabilities. With another encoder's weights they only order the moments."""
        return self.calibration.rivals is not None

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
        ranked = self.candidates(index, question, within, evidence, distinct)
        chosen = (
            itertools.takewhile(lambda each: each.log_score >= GOOD, ranked) if every else itertools.islice(ranked, top)
        )
        return [each.moment() for each in chosen]

    def videos(self, index: Index, question: Question, moments: list[Moment], top: int) -> list[tuple[int, float]]:
        """The best videos and their scores: those of `moments`, and then the first pass's."""
        scores = {moment.video: moment.score for moment in reversed(moments)}
        peaks = index.picture.nearest(self._probe(question), 4 * top)
        ranked = dict.fromkeys(found.video for found in (*moments, *peaks))
        return [(video, scores.get(video, 0.0)) for video in ranked][:top]

    def candidates(
        self,
        index: Index,
        question: Question,
        within: np.ndarray | None = None,
        evidence: Collection[str] = EVIDENCE,
        distinct: bool = True,
    ) -> Iterator[Candidate]:
        """Best first. What comes next never depends on how many are wanted."""
        rounds = self._rounds(index, question, within, evidence, distinct)
        pool: list[Candidate] = []
        taken: dict[int, list[Candidate]] = {}
        listed, looked, promising, ceiling = 0, 0, True, 0.0
        while True:
            # While rounds yield good moments, stay ahead of the list, and look further before listing a weak one.
            if not pool or (promising and (2 * listed > looked or pool[-1].log_score < GOOD)):
                if (found := next(rounds, None)) is None and not pool:
                    return
                looked, promising = looked + self.shortlist, any(each.log_score >= GOOD for each in found or ())
                pool = sorted([*(found or [])[::-1], *pool], key=lambda each: each.log_score)
                continue
            best = pool.pop()
            others = taken.setdefault(best.reading.video, [])
            if not distinct or not any(best.repeats(other) for other in others):
                others.append(best)
                listed, ceiling = listed + 1, min(ceiling, best.log_score)
                yield dataclasses.replace(best, log_score=ceiling)

    def _rounds(
        self, index: Index, question: Question, within: np.ndarray | None, kinds: Collection[str], distinct: bool
    ) -> Iterator[list[Candidate]]:
        """The candidates of `shortlist` stretches at a time."""
        model = self.model if "picture" in kinds else None
        searched_s = float(index.durations_s[slice(None) if within is None else within].sum())
        sees = "picture" in kinds and (model is None or model.inputs.clip_space)
        found = stretches(index, question, self._probe(question), within, kinds)
        first = list(itertools.islice(found, self.shortlist * (MATCHED if model else 1)))
        found, likeliest = itertools.chain(first, found), [stretch.footage.picture for stretch in first]
        prior_share = self.prior_share if question.text else 1.0
        inquiry = Inquiry(question, self.calibration, searched_s, sees, prior_share, likeliest)
        if model:
            yield from self._trained(model, inquiry, found, 20 if distinct else 100)
        while some := list(itertools.islice(found, self.shortlist)):
            readings = [reading for stretch in some for reading in _readings(inquiry, stretch)]
            yield [each for reading in readings for each in reading.candidates(distinct)]

    def _trained(
        self, model: "MomentModel", inquiry: Inquiry, found: Iterator[Stretch], count: int
    ) -> Iterator[list[Candidate]]:
        """The model's first moment has the odds of its evidence, and the others lie below it by the model's margins."""
        from .batches import locate, match

        arrays, shift = inquiry.question.arrays, None
        while offered := list(itertools.islice(found, MATCHED * self.shortlist)):
            grids = [stretch.footage.on_grid(model.inputs.clip_seconds) for stretch in offered]
            logits = match(model, grids, arrays)
            # The network knows neither on-screen text nor exact words, so stretches that hold them come first.
            order = np.lexsort(np.array([-logits, [not stretch.is_worded for stretch in offered]]))
            for some in np.split(order, range(self.shortlist, len(order), self.shortlist)):
                moments, passages = [], []
                for n, (spans, curve) in zip(
                    some, locate(model, [(grids[n], arrays) for n in some], count), strict=True
                ):
                    reading, start_s = _readings(inquiry, offered[n])[0], offered[n].footage.picture.edges_s[0]
                    times_s = (start_s + grids[n].clock.to_seconds(np.arange(len(curve)) + 0.5)).round(3)
                    reading.relevance = list(zip(times_s.tolist(), curve.astype(float).round(3).tolist(), strict=True))
                    own = reading.judged(spans + np.array([start_s, start_s, 0]), source="network")
                    moments += [(logits[n] + SURENESS * own[0].log_overlap + each.log_overlap, each) for each in own]
                    if offered[n].is_worded or not model.inputs.sentence_width:
                        whole = Reading(reading.video, reading.evidence, [0])
                        passages += [each for each in whole.passages() if each.log_score >= GOOD]
                if shift is None:
                    rank, first = max(moments, key=lambda pair: pair[0])
                    shift = first.log_score - np.log(-np.expm1(first.log_score)) - rank
                yield passages + [dataclasses.replace(c, log_score=float(log_chance(r + shift))) for r, c in moments]

    def _probe(self, question: Question) -> np.ndarray:
        """One vector that the frames which are sought resemble."""
        texts, prior = question.arrays.texts.astype(np.float32), question.arrays.prior
        if self.model:
            from .batches import probe_of

            probe = probe_of(self.model, question.arrays)
        else:
            probe = (texts[0] + texts[1:-1].mean(0)) / 2 - NEUTRAL_SHARE * texts[-1]
        if question.is_like and prior is not None:
            return probe * bool(question.text) + LIKE_GAIN * prior.mean(0)
        return probe


def _readings(inquiry: Inquiry, stretch: Stretch) -> list[Reading]:
    """The events in order, and the unsplit query. Without a prior there is only the query."""
    evidence = Evidence(inquiry, stretch.footage, stretch.exact, stretch.duration_s)
    events = len(inquiry.question.events)
    if inquiry.question.arrays.prior is None or events == 1:
        return [Reading(stretch.video, evidence, [0])]
    return [Reading(stretch.video, evidence, list(range(1, events + 1))), Reading(stretch.video, evidence, [0], True)]
