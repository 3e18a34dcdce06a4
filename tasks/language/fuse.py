"""The `fuse` stage: the query, a transition and a narrative of its events and kept subtitles, as one render prompt."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...model.encoders.hub import Model
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.models import pinned
from ..engine.stage import Result
from .answers import THOUGHT
from .backend import LanguageStage
from .builtin import as_sentence
from .prompts import fill
from .score_subtitles import best_lines

if TYPE_CHECKING:
    from tokenizers import Tokenizer

T5_TOKENS = 226
T5_VOCABULARY = "google-t5/t5-small"
"""Every size of T5 has the same vocabulary, so this one counts tokens for CogVideoX's."""


Story = tuple[str, list[str], list[tuple[str, str]]]
"""A query, its events, and each kept line with the event that it matches best."""


class Fused(NamedTuple):
    prompt: str
    narrative: str
    reasons: list[str]
    tokens: int
    cut: bool


class Fuse(LanguageStage[Story, Fused]):
    name = "fuse"
    needs = ("decompose", "score-subtitles")
    output = Fused

    @property
    def on_server(self) -> bool:
        return super().on_server and (self.settings.language.decompose or self.settings.language.match_subtitles)

    def identity(self) -> Any:
        narrator = self.server_identity("fuse", "reason") if self.on_server else self.prompts["narrative"]
        return [narrator, self.prompts["render"]]

    def typical_seconds(self) -> float:
        return 0.1 if self.on_server else 0.0005

    def check(self, data: Dataset) -> None:
        super().check(data)
        self._tokenizer()

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        language = self.settings.language
        decomposed, subtitles, scored = upstream["decompose"], upstream["read-subtitles"], upstream["score-subtitles"]
        events, lines = decomposed.column("events"), subtitles.column("texts")
        scores, best_events = scored.column("scores"), scored.column("best_events")
        for scope in demand.unbound(data.scopes):
            (item, video), scores_key = scope, scored.keys.get(scope)
            if not (key := demand.unready((item.query.text, video), decomposed.keys[item], scores_key)):
                texts, kept = [event.text for event in events[decomposed.keys[item]]], []
                if scores_key:
                    demand.details[scope] = best = best_lines(scores[scores_key], language.top_k, language.threshold)
                    kept = [(lines[subtitles.keys[video]][n], texts[best_events[scores_key][n]]) for n in best]
                key = demand.add(item.subject, (item.query.text, texts, kept))
            yield scope, key

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        if cuts := sum(demand.column("cut").values()):
            yield f"{cuts} prompts were cut to T5's {T5_TOKENS} tokens"

    def unsound(self, keys: set[str]) -> Iterable[str]:
        stored = self.cells(keys, "narrative") if self.on_server else {}
        return [key for key, narrative in stored.items() if THOUGHT.match(narrative)]

    def compute(self, rows: list[Row[Story]]) -> Iterable[Result[Fused]]:
        easy_story = ("A man waves.", ["A man waves."], [("Hello!", "A man waves.")])
        return self.ask_backend(self.fuse, rows, easy_story)

    def fuse(self, input: Story) -> Fused:
        query, events, kept = input
        narrative = self.backend.narrate(query, events, [line for line, _ in kept]).strip()
        prompt = fill(self.prompts["render"], query=as_sentence(query), narrative=narrative) if narrative else query
        prompt = re.sub(r"<(?=/s>|pad>|unk>|extra_id_)", "< ", prompt)  # T5's control tokens
        encoded = self._tokenizer().encode(prompt)
        if cut := len(encoded) > T5_TOKENS:
            # The query comes first, so it is the narrative's end that goes.
            prompt = prompt[: encoded.offsets[T5_TOKENS - 1][0]].rsplit(" ", 1)[0]
            encoded = self._tokenizer().encode(prompt)
        reasons = [self.backend.reason(event, line) for line, event in kept]
        return Fused(prompt, narrative, reasons, len(encoded), cut)

    def _tokenizer(self) -> "Tokenizer":
        return _tokenizer(pinned(self.workspace, T5_VOCABULARY))


@functools.cache
def _tokenizer(model: Model) -> "Tokenizer":
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model.folder("tokenizer.json") / "tokenizer.json"))
