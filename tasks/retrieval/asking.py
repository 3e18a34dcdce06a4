"""From a query to its events, vectors and prior, through the same stages that training uses."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import RowError, UserError
from ...model.retrieval.arrays import QueryArrays
from ...model.retrieval.question import Question
from ...storage.workspace import Workspace
from ..engine.demand import Row
from ..engine.encoders import picture_encoder
from ..engine.runner import Observer, ensure
from ..engine.settings import Settings
from ..language.backend import LanguageStage
from ..language.decompose import Decompose
from ..language.events import Event
from ..language.fuse import Fuse
from ..priors.embed_priors import EmbedPriors, clip_prior, storyboards
from ..priors.render import Render
from ..text.embed_text import embed_texts, query_texts


def ask(query: str, like: Path | None, spoken: bool, settings: Settings, workspace: Workspace) -> Question:
    """`spoken` says whether there are lines to compare it with. Nothing is stored but a rendered prior."""
    decompose = Decompose(settings, workspace)
    events = _answer(decompose, decompose.events_of, query) if query else [Event("")]
    prior = _rendered(query, events, settings, workspace) if settings.prior.is_rendered and not like else None
    texts = query_texts(query, events)
    row = next(embed_texts([(texts, True, spoken)], settings, workspace))
    if like:
        prior = _example(like, settings, workspace)
    elif settings.prior.source == "storyboard":
        prior = storyboards(
            [events], picture_encoder(settings, workspace), dict(zip(texts, row.vectors, strict=False))
        )[0]
    # In the precision of stored rows, so that the pipeline's answers are the same.
    vectors, sentences = row.vectors.astype(np.float16), row.sentence_vectors.astype(np.float16)
    arrays = QueryArrays(vectors, sentences * bool(query), None if prior is None else prior.astype(np.float16))
    return Question(query, texts[1:], arrays, bool(like))


def _answer(stage: LanguageStage, function: Any, input: Any) -> Any:
    (result,) = stage.backend.each(function, [Row("", "the query", input)])
    if isinstance(result, RowError):
        raise UserError(f"the language model failed: {result}")
    return result


def _rendered(query: str, events: list[Event], settings: Settings, workspace: Workspace) -> np.ndarray:
    render, fuse, embed = Render(settings, workspace), Fuse(settings, workspace), EmbedPriors(settings, workspace)
    render.check()
    content = _answer(fuse, fuse.fuse, (query, [event.text for event in events], [])).prompt
    for stage in (render, embed):
        keys, failures = ensure(stage, {0: content}, lambda demand, own: demand.add("the query", own), Observer())
        if failures:
            raise UserError(f"{stage.name} failed: {failures[0].message}")
        content = keys[0]
    return embed.table.read([content], "vectors")[content]


def _example(path: Path, settings: Settings, workspace: Workspace) -> np.ndarray:
    from ...media.pictures import read_picture

    clip = picture_encoder(settings, workspace)
    with contextlib.suppress(RowError):
        return clip.embed_images(read_picture(path, clip.prepare)[None].copy())
    try:
        return clip_prior(path, clip, settings.prior.vectors)
    except RowError as error:
        raise UserError(f"{path}: neither a picture nor a clip that can be read ({error})") from error
