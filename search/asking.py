"""From a query to its events, vectors and prior, through the same stages that training uses."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import RowError, UserError
from ..storage.workspace import Workspace
from ..tasks.engine.demand import Row
from ..tasks.engine.encoders import clip_encoder
from ..tasks.engine.runner import Observer, ensure
from ..tasks.engine.settings import Settings
from ..tasks.language.backend import LanguageStage
from ..tasks.language.decompose import Decompose
from ..tasks.language.events import Event
from ..tasks.language.fuse import Fuse
from ..tasks.priors.embed_priors import EmbedPriors, clip_prior, storyboards
from ..tasks.priors.render import Render
from ..tasks.text.embed_text import embed_texts, query_texts
from ..tasks.training.examples import QueryArrays


@dataclass(frozen=True)
class Question:
    events: list[Event]
    arrays: QueryArrays
    storyboard: np.ndarray
    example: np.ndarray | None
    """The vectors of the picture or clip to go by."""
    has_words: bool


def ask(query: str, like: Path | None, spoken: bool, settings: Settings, workspace: Workspace) -> Question:
    """`spoken` says whether there are subtitles to compare it with. Nothing is stored but a rendered prior."""
    decompose = Decompose(settings, workspace)
    events = _answer(decompose, decompose.events_of, query) if query else [Event("")]
    prior = _rendered(query, events, settings, workspace) if settings.prior.is_rendered and not like else None
    clip = clip_encoder(settings)
    example = _example(like, settings) if like else None
    texts = next(embed_texts([(query_texts(query, events), True, spoken)], settings))
    is_plain = not any(event.clause or not event.stated for event in events)
    storyboard = texts.vectors[1:-1] if is_plain else storyboards([events], clip)[0]
    prior = example if like else storyboard if settings.prior.source == "storyboard" else prior
    sentences = texts.sentence_vectors * bool(query)
    return Question(events, QueryArrays(texts.vectors, sentences, prior), storyboard, example, bool(query))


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


def _example(path: Path, settings: Settings) -> np.ndarray:
    from ..media.pictures import read_picture

    clip = clip_encoder(settings)
    with contextlib.suppress(RowError):
        return clip.embed_images(read_picture(path, clip.image_size)[None].copy())
    try:
        return clip_prior(path, clip, settings.prior.vectors)
    except RowError as error:
        raise UserError(f"{path}: neither a picture nor a clip that can be read ({error})") from error
