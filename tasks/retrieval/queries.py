"""From a query to its events, vectors and prior, through the same stages that training uses."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...base.errors import RowError, UserError
from ...model.retrieval.arrays import QueryArrays
from ...model.retrieval.query import EmbeddedQuery
from ...storage.workspace import Workspace
from ..engine.demand import Row
from ..engine.encoders import picture_encoder
from ..engine.runner import Observer, ensure
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..language.backend import LanguageStage
from ..language.decompose import Decompose
from ..language.events import Event
from ..language.fuse import Fuse
from ..priors.embed_priors import EmbedPriors, clip_prior, storyboards
from ..priors.render import Render
from ..text.embed_text import embed_texts, query_texts

SUBJECT = "the query"
"""What messages call it."""


def embed_query(
    text: str, like: Path | None, has_lines: bool, settings: Settings, workspace: Workspace
) -> EmbeddedQuery:
    """`like` is a picture or a clip to go by. Without `has_lines` to compare with, no sentence model is loaded.

    Nothing is stored but a rendered prior.
    """
    decompose = Decompose(settings, workspace)
    events = _ask_language_model(decompose, decompose.events_of, text) if text else [Event("")]
    texts = query_texts(text, events)

    # Rendering comes first, since it needs the memory that the encoders would take.
    prior = None
    if settings.prior.is_rendered and not like:
        prior = _rendered_prior(text, events, settings, workspace)
    embedded = next(embed_texts([(texts, True, has_lines)], settings, workspace))
    if like:
        prior = _example_prior(like, settings, workspace)
    elif settings.prior.source == "storyboard":
        known_vectors = dict(zip(texts, embedded.vectors, strict=False))
        (prior,) = storyboards([events], picture_encoder(settings, workspace), known_vectors)

    # An empty text must match no line.
    sentences = embedded.sentence_vectors if text else np.zeros_like(embedded.sentence_vectors)
    # In the precision of stored rows, so that the pipeline's answers are the same.
    arrays = QueryArrays(
        texts=embedded.vectors.astype(np.float16),
        sentences=sentences.astype(np.float16),
        prior=None if prior is None else prior.astype(np.float16),
    )
    return EmbeddedQuery(text, texts[1:], arrays, has_example=like is not None)


def _ask_language_model(stage: LanguageStage, function: Callable[[Any], Any], input: Any) -> Any:
    (result,) = stage.backend.each(function, [Row("", SUBJECT, input)])
    if isinstance(result, RowError):
        raise UserError(f"the language model failed: {result}")
    return result


def _rendered_prior(text: str, events: list[Event], settings: Settings, workspace: Workspace) -> np.ndarray:
    render = Render(settings, workspace)
    render.check()
    fuse = Fuse(settings, workspace)
    prompt = _ask_language_model(fuse, fuse.fuse, (text, [event.text for event in events], [])).prompt
    render_key = _stored_row(render, prompt)
    embed = EmbedPriors(settings, workspace)
    prior_key = _stored_row(embed, render_key)
    return embed.table.read([prior_key], "vectors")[prior_key]


def _stored_row(stage: Stage, content: Any) -> str:
    """The key of the stage's row for `content`, which is computed if it is not stored yet."""
    keys, failures = ensure(stage, {SUBJECT: content}, lambda demand, _: demand.add(SUBJECT, content), Observer())
    if failures:
        raise UserError(f"{stage.name} failed: {failures[SUBJECT].message}")
    return keys[SUBJECT]


def _example_prior(path: Path, settings: Settings, workspace: Workspace) -> np.ndarray:
    from ...media.pictures import read_picture

    encoder = picture_encoder(settings, workspace)
    with contextlib.suppress(RowError):  # It may be a clip.
        picture = read_picture(path, encoder.prepare)
        return encoder.embed_images(np.array([picture]))
    try:
        return clip_prior(path, encoder, settings.prior.vectors)
    except RowError as error:
        raise UserError(f"{path}: neither a picture nor a clip that can be read ({error})") from error
