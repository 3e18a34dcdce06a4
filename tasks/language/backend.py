"""What the language stages ask of a backend, and what they share."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from ...base.errors import RowError
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset
from ..engine.demand import I, Row
from ..engine.residents import LIGHT, server_family
from ..engine.settings import Settings
from ..engine.stage import O, Result, Stage, attempt
from .builtin import Builtin
from .events import Event
from .prompts import load_prompts


class Backend(Protocol):
    def each(self, function: Callable[[I], Result[O]], rows: list[Row[I]]) -> Iterable[Result[O]]:
        """`function` of each row's input, with as many at once as the backend gains from."""
        ...

    def decompose(self, query: str) -> list[Event]: ...

    def score(self, events: Sequence[str], lines: Sequence[str], scoring: str) -> np.ndarray:
        """(events, lines), from 0 to 1. `scoring` says how a language model is asked."""
        ...

    def reason(self, event: str, line: str) -> str: ...

    def narrate(self, query: str, events: Sequence[str], lines: Sequence[str]) -> str: ...


class LanguageStage(Stage[I, O]):
    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        super().__init__(settings, workspace)
        # Read once, so that an edit during a run cannot store new output under the old keys.
        self.prompts = load_prompts(settings.language.prompts)
        if self.on_server:  # An outage is noticed only between shards.
            self.most_rows = 8 * settings.language.concurrency

    @property
    def on_server(self) -> bool:
        return self.settings.language.backend == "server"

    def server_identity(self, *prompts: str) -> Any:
        language = self.settings.language
        return [self.model_identity(language.model, language.revision), [self.prompts[name] for name in prompts]]

    def family(self) -> str:
        return server_family(self.settings) if self.on_server else LIGHT

    def uses_gpu(self) -> bool:
        return not (self.on_server and self.settings.language.url)

    def check(self, data: Dataset) -> None:
        if self.on_server:
            from .connection import check_server

            check_server(self.settings, self.workspace)

    def failure_key(self, key: str) -> str:
        """Another server, or one that is started otherwise, may accept what this one refused."""
        language = self.settings.language
        return digest(key, language.url, language.vllm_args) if self.on_server else key

    def ask_backend(self, function: Callable[[I], Result[O]], rows: list[Row[I]], easy_input: I) -> Iterator[Result[O]]:
        """`function` of each row's input. A failure is the row's own only if the backend can do `easy_input`."""
        is_backend_broken = functools.cache(lambda: isinstance(attempt(function, easy_input), RowError))
        for result in self.backend.each(function, rows):
            if isinstance(result, RowError) and result.permanent and is_backend_broken():
                result = RowError(result.reason, str(result), permanent=False)
            yield result

    @functools.cached_property
    def backend(self) -> Backend:
        if not self.on_server:
            return Builtin(self.settings, self.workspace, self.prompts)
        from .server import Server

        return Server(self.settings, self.workspace, self.prompts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "backend"}
