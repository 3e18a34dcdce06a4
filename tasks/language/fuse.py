"""The `fuse` stage: the query, a transition and a narrative of its events and kept subtitles, as one render prompt."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from ...model.encoders.hub import model_folder
from ...storage.tables import open_table
from ..engine.build import Build
from ..engine.stage import Demand, Result, Row
from .backend import LanguageStage
from .builtin import as_sentence
from .prompts import fill
from .score_subtitles import ScoreSubtitles, best_lines

if TYPE_CHECKING:
    from tokenizers import Tokenizer

T5_TOKENS = 226
T5_VOCABULARY = "google-t5/t5-small"
"""Every size of T5 has the same vocabulary, so this one counts tokens for CogVideoX's."""


class Fuse(LanguageStage):
    name = "fuse"
    needs = ("decompose", "score-subtitles")
    columns: ClassVar = {"prompt": pa.string(), "narrative": pa.string(), "reasons": pa.list_(pa.string())} | {
        "tokens": pa.int32(),
        "cut": pa.bool_(),
    }

    @property
    def on_server(self) -> bool:
        return super().on_server and (self.settings.language.decompose or self.settings.language.match_subtitles)

    def identity(self) -> Any:
        narrator = self.server_identity("fuse", "reason") if self.on_server else self.prompts["narrative"]
        return [narrator, self.prompts["render"]]

    def typical_seconds(self) -> float:
        return 0.1 if self.on_server else 0.0005

    def check(self, build: Build) -> None:
        super().check(build)
        _tokenizer()

    def bind(self, build: Build, demand: Demand) -> None:
        language, table = self.settings.language, open_table(self.workspace, ScoreSubtitles.name)
        keys = [item.scores_key for item in build.items if item.scores_key]
        scores, best_events = table.read(keys, "scores"), table.read(keys, "best_events")
        for item in build.items:
            events = [event.text for event in item.events]
            for scope in item.scopes:
                video, key = (item.video, item.scores_key) if scope.name == "video" else (None, None)
                if state := demand.unready((item.query.text, video), item.decompose_key, key):
                    scope.fuse_key = state
                    continue
                kept = []
                if video and key:
                    scope.kept = best_lines(scores[key], language.top_k, language.threshold)
                    kept = [(video.lines[line], events[best_events[key][line]]) for line in scope.kept]
                scope.fuse_key = demand.add(item.subject, (item.query.text, events, kept))

    def absorb(self, build: Build) -> None:
        keys = (scope.fuse_key for item in build.items for scope in item.scopes)
        if cuts := sum(self.table.read(keys, "cut").values()):
            build.note(f"{cuts} prompts were cut to T5's {T5_TOKENS} tokens")

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return self.backend.each(self.fuse, rows)

    def fuse(self, input: tuple[str, list[str], list[tuple[str, str]]]) -> Result:
        query, events, kept = input
        narrative = self.backend.narrate(query, events, [line for line, _ in kept]).strip()
        prompt = fill(self.prompts["render"], query=as_sentence(query), narrative=narrative) if narrative else query
        prompt = re.sub(r"<(?=/s>|pad>|unk>|extra_id_)", "< ", prompt)  # T5's control tokens
        encoded = _tokenizer().encode(prompt)
        if cut := len(encoded) > T5_TOKENS:
            # The query comes first, so it is the narrative's end that goes.
            prompt = prompt[: encoded.offsets[T5_TOKENS - 1][0]].rsplit(" ", 1)[0]
            encoded = _tokenizer().encode(prompt)
        reasons = [self.backend.reason(event, line) for line, event in kept]
        return {"prompt": prompt, "narrative": narrative, "reasons": reasons, "tokens": len(encoded), "cut": cut}


@functools.cache
def _tokenizer() -> "Tokenizer":
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(model_folder(T5_VOCABULARY, ["tokenizer.json"]) / "tokenizer.json"))
