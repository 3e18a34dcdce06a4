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
T5_CONTROL_TOKEN_START = re.compile(r"<(?=/s>|pad>|unk>|extra_id_)")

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
        decomposed = upstream["decompose"]
        subtitles = upstream["read-subtitles"]
        scored = upstream["score-subtitles"]
        events_by_key = decomposed.column("events")
        lines_by_key = subtitles.column("texts")
        scores_by_key = scored.column("scores")
        best_events_by_key = scored.column("best_events")

        for scope in demand.unbound(data.scopes):
            item, video = scope
            events_key = decomposed.keys[item]
            scores_key = scored.keys.get(scope)
            unready_key = demand.unready((item.query.text, video), events_key, scores_key)
            if unready_key:
                yield scope, unready_key
                continue

            events = [event.text for event in events_by_key[events_key]]
            kept_lines = []
            if scores_key:
                line_numbers = best_lines(scores_by_key[scores_key], language.top_k, language.threshold)
                demand.details[scope] = line_numbers
                for number in line_numbers:
                    line = lines_by_key[subtitles.keys[video]][number]
                    best_event = events[best_events_by_key[scores_key][number]]
                    kept_lines.append((line, best_event))
            yield scope, demand.add(item.subject, (item.query.text, events, kept_lines))

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        cut_prompts = sum(demand.column("cut").values())
        if cut_prompts:
            yield f"{cut_prompts} prompts were cut to T5's {T5_TOKENS} tokens"

    def unsound(self, keys: set[str]) -> Iterable[str]:
        """The stored rows whose narrative is a language model's reasoning, and not its answer."""
        if not self.on_server:
            return []
        narratives = self.cells(keys, "narrative")
        return [key for key, narrative in narratives.items() if THOUGHT.match(narrative)]

    def compute(self, rows: list[Row[Story]]) -> Iterable[Result[Fused]]:
        easy_story = ("A man waves.", ["A man waves."], [("Hello!", "A man waves.")])
        return self.ask_backend(self.fuse, rows, easy_story)

    def fuse(self, input: Story) -> Fused:
        query, events, kept_lines = input
        narrative = self.backend.narrate(query, events, [line for line, _ in kept_lines]).strip()
        prompt = query
        if narrative:
            prompt = fill(self.prompts["render"], query=as_sentence(query), narrative=narrative)
        prompt = T5_CONTROL_TOKEN_START.sub("< ", prompt)

        encoded = self._tokenizer().encode(prompt)
        is_too_long = len(encoded) > T5_TOKENS
        if is_too_long:
            # The prompt ends at the last whole word that fits. The query comes first, so the narrative is what is cut.
            last_token_start = encoded.offsets[T5_TOKENS - 1][0]
            prompt = prompt[:last_token_start].rsplit(" ", 1)[0]
            encoded = self._tokenizer().encode(prompt)
        reasons = [self.backend.reason(event, line) for line, event in kept_lines]
        return Fused(prompt, narrative, reasons, tokens=len(encoded), cut=is_too_long)

    def _tokenizer(self) -> "Tokenizer":
        return _tokenizer(pinned(self.workspace, T5_VOCABULARY))


@functools.cache
def _tokenizer(model: Model) -> "Tokenizer":
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model.folder("tokenizer.json") / "tokenizer.json"))
