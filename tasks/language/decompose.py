"""The `decompose` stage: a query's events, in the order in which they happen."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.stage import Result
from .backend import LanguageStage
from .events import SPLITTER_VERSION, Event
from .verbs import count_verbs


class Decomposed(NamedTuple):
    events: list[Event]
    verbs: int


class Decompose(LanguageStage[str, Decomposed]):
    name = "decompose"
    output = Decomposed

    @property
    def on_server(self) -> bool:
        return super().on_server and self.settings.language.decompose

    def identity(self) -> Any:
        if self.on_server:
            return self.server_identity("decompose")
        return self.settings.language.decompose and SPLITTER_VERSION

    def typical_seconds(self) -> float:
        return 0.05 if self.on_server else 0.001

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        return ((item, demand.add(item.subject, item.query.text)) for item in demand.unbound(data.items))

    def compute(self, rows: list[Row[str]]) -> Iterable[Result[Decomposed]]:
        return self.ask_backend(self._decompose, rows, easy_input="A man waves.")

    def events_of(self, query: str) -> list[Event]:
        return self.backend.decompose(query) if self.settings.language.decompose else [Event(query)]

    def _decompose(self, query: str) -> Decomposed:
        return Decomposed(self.events_of(query), count_verbs(query))
