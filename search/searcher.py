"""Runs a query against a snapshot. It holds the models that searching needs."""

import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..model.retrieval.hits import Moment
from ..storage.workspace import Workspace
from ..tasks.engine.settings import Settings
from .examples import Example, example_vectors
from .filters import Filter
from .ordering import reorder
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ..model.network.moments import MomentModel
    from ..model.retrieval.candidates import Candidate
    from ..model.retrieval.examples import Examples
    from ..model.retrieval.retriever import Retriever


class Searcher:
    """Threads may share it, and take turns."""

    def __init__(self, settings: Settings, workspace: Workspace, model: "MomentModel | None") -> None:
        self._settings = settings
        self._workspace = workspace
        self._model = model
        self._retriever: Retriever | None = None
        self._lock = threading.RLock()

    def find(
        self,
        snapshot: Snapshot,
        text: str,
        right: Sequence[Example],
        wrong: Sequence[Example],
        top: int,
        tracks: Sequence[str],
        every: bool,
        passes: Filter | None,
    ) -> list[Moment]:
        from ..tasks.retrieval.queries import embed_query

        within = np.array(snapshot.passing(passes), bool) if passes else None
        if not snapshot.videos or (within is not None and not within.any()):
            return []
        index = snapshot.index
        with self._lock:
            examples = self._embedded(right, wrong, snapshot)
            query = embed_query(text, examples, index.has_lines, self._settings, self._workspace)

            def arrange(ranked: "Iterator[Candidate]") -> "Iterator[Candidate]":
                return reorder(_without(wrong, ranked, snapshot), snapshot)

            return self.retriever().search(index, query, top, within, tracks, every, reorder=arrange)

    def warm(self) -> None:
        from ..tasks.retrieval.queries import embed_query

        with self._lock:
            embed_query("a first query, and it loads the models", None, True, self._settings, self._workspace)
            self.retriever()

    def retriever(self) -> "Retriever":
        from ..tasks.retrieval.retriever import load_retriever

        with self._lock:
            if self._retriever is None:
                self._retriever = load_retriever(self._settings, self._model)
            return self._retriever

    def _embedded(self, right: Sequence[Example], wrong: Sequence[Example], snapshot: Snapshot) -> "Examples | None":
        from ..model.retrieval.examples import Examples
        from ..tasks.engine.encoders import picture_encoder

        if not right and not wrong:
            return None
        encoder = picture_encoder(self._settings, self._workspace)
        frames_per_clip = self._settings.prior.vectors
        return Examples(
            right=example_vectors(right, snapshot, encoder, frames_per_clip),
            wrong=example_vectors(wrong, snapshot, encoder, frames_per_clip),
        )


def _without(wrong: Sequence[Example], ranked: "Iterator[Candidate]", snapshot: Snapshot) -> "Iterator[Candidate]":
    """A moment that holds a wrong example is not listed again, whatever is said or written in it."""
    videos = [snapshot.number_at(example.path) for example in wrong]
    for candidate in ranked:
        of_its_video = [example for example, video in zip(wrong, videos, strict=True) if video == candidate.video]
        if not any(example.lies_in(candidate.start_s, candidate.end_s) for example in of_its_video):
            yield candidate
