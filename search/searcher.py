"""Runs a query against a snapshot. It holds the models that searching needs."""

import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..model.retrieval.hits import Moment
from ..storage.workspace import Workspace
from ..tasks.engine.settings import Settings
from .filters import Filter
from .ordering import reorder
from .snapshot import Snapshot

if TYPE_CHECKING:
    from ..model.network.moments import MomentModel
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
        like: Path | None,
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
            query = embed_query(text, like, index.has_lines, self._settings, self._workspace)
            in_order = functools.partial(reorder, snapshot=snapshot)
            return self.retriever().search(index, query, top, within, tracks, every, reorder=in_order)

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
