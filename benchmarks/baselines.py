"""The two plain ways to search that the ranking must beat. Both use the library's own vectors."""

from typing import NamedTuple

import numpy as np
from mamba_vmr.model.retrieval.arrays import unit
from mamba_vmr.model.retrieval.query import NEUTRAL_SHARE
from mamba_vmr.search import Library
from mamba_vmr.tasks.engine.encoders import picture_encoder

from .labelled import Span

MARGIN = 0.03
"""The best of 0.005 to 0.03 on the searches that the ranking is fitted to."""


class Guess(NamedTuple):
    span: Span
    at_s: float


class Baselines:
    def __init__(self, library: Library) -> None:
        snapshot = library.snapshot()
        self._encoder = picture_encoder(library.settings, library.workspace)
        self._videos = [copies[0].path for copies in snapshot.videos]
        self._frames = [snapshot.index[number].picture for number in range(len(self._videos))]

    def guesses(self, query: str) -> dict[str, Guess]:
        probe = self._encoder.embed_texts([query])[0] - NEUTRAL_SHARE * self._encoder.neutral
        return {"threshold": self._run_around_peak(probe), "mean vector": self._best_whole_video(probe)}

    def _run_around_peak(self, probe: np.ndarray) -> Guess:
        """The library's best frame, with its neighbours for as long as they are nearly as good."""
        curves = [np.where(frames.blank, -1, frames.vectors @ probe) for frames in self._frames]
        video = int(np.argmax([curve.max() for curve in curves]))
        curve, frames = curves[video], self._frames[video]
        peak = curve.argmax()
        too_low = np.flatnonzero(curve < curve[peak] - MARGIN)
        first = too_low[too_low < peak].max(initial=-1) + 1
        stop = too_low[too_low > peak].min(initial=len(curve))
        return Guess(Span(self._videos[video], frames.edges_s[first], frames.edges_s[stop]), frames.middles_s[peak])

    def _best_whole_video(self, probe: np.ndarray) -> Guess:
        means = unit(np.array([np.diff(frames.edges_s) @ frames.vectors for frames in self._frames]))
        video = int((means @ probe).argmax())
        end_s = self._frames[video].end_s
        return Guess(Span(self._videos[video], 0, end_s), end_s / 2)
