"""The `decompose` stage: a query's events, in the order in which they happen."""

from collections.abc import Iterable
from typing import Any, ClassVar

import pyarrow as pa

from ..engine.build import Build
from ..engine.stage import Demand, Result, Row
from .backend import LanguageStage
from .events import Event
from .verbs import count_verbs


class Decompose(LanguageStage):
    name = "decompose"
    columns: ClassVar = {
        "events": pa.list_(pa.struct({"text": pa.string(), "stated": pa.bool_(), "clause": pa.string()})),
        "verbs": pa.int32(),
    }

    @property
    def on_server(self) -> bool:
        return super().on_server and self.settings.language.decompose

    def identity(self) -> Any:
        return self.server_identity("decompose") if self.on_server else self.settings.language.decompose

    def typical_seconds(self) -> float:
        return 0.05 if self.on_server else 0.001

    def bind(self, build: Build, demand: Demand) -> None:
        for item in build.items:
            item.decompose_key = demand.add(item.subject, item.query.text)

    def absorb(self, build: Build) -> None:
        stored = self.table.read((item.decompose_key for item in build.items), "events")
        for item in build.items:
            item.events = [Event(**event) for event in stored.get(item.decompose_key, ())]

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return self.backend.each(self._decompose, rows)

    def events_of(self, query: str) -> list[Event]:
        return self.backend.decompose(query) if self.settings.language.decompose else [Event(query)]

    def _decompose(self, query: str) -> Result:
        return {"events": [event._asdict() for event in self.events_of(query)], "verbs": count_verbs(query)}
