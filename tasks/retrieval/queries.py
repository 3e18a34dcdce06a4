"""From a query to its events, vectors and prior, through the same stages that training uses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.errors import RowError, UserError
from ...model.retrieval.arrays import QueryArrays
from ...model.retrieval.examples import Examples
from ...model.retrieval.query import EmbeddedQuery
from ...storage.workspace import Workspace
from ..engine.demand import Row
from ..engine.encoders import picture_encoder
from ..engine.settings import Settings
from ..language.backend import LanguageStage
from ..language.decompose import Decompose
from ..language.events import Event
from ..language.fuse import Fuse
from ..priors.embed_priors import storyboards
from ..priors.render import Render
from ..priors.sources import check_searchable, rendered_prior
from ..text.embed_text import embed_texts, query_texts
from .rewording import ablated_texts, with_rewordings


def embed_query(
    text: str, examples: Examples | None, has_lines: bool, settings: Settings, workspace: Workspace
) -> EmbeddedQuery:
    """Right `examples` take the place of the prior. Without `has_lines` to compare with, no sentence model is loaded.

    Nothing is stored but a rendered prior.
    """
    prior = examples.right if examples and len(examples.right) else None
    if prior is None:
        check_searchable(settings.prior)
    decompose = Decompose(settings, workspace)
    events = _ask_language_model(decompose, decompose.events_of, text) if text else [Event("")]
    texts = query_texts(text, events)

    # Rendering comes first, since it needs the memory that the encoders would take.
    if prior is None and settings.prior.is_rendered:
        Render(settings, workspace).check()
        prior = rendered_prior(_render_prompt(text, events, settings, workspace), settings, workspace)

    # Each pass through the encoder has a fixed cost, so the ablations share that of the query.
    ablated = ablated_texts(texts[1:], settings)
    groups = [(texts, True, has_lines), (ablated, False, False)]
    embedded, embedded_ablations = embed_texts(groups, settings, workspace)
    known_vectors = dict(zip(texts, embedded.vectors, strict=False))
    known_vectors.update(zip(ablated, embedded_ablations.vectors, strict=True))
    if prior is None and settings.prior.source == "storyboard":
        (prior,) = storyboards([events], picture_encoder(settings, workspace), known_vectors)

    # An empty text must match no line.
    sentences = embedded.sentence_vectors if text else np.zeros_like(embedded.sentence_vectors)
    # In the precision of stored rows, so that the pipeline's answers are the same.
    arrays = QueryArrays(
        texts=embedded.vectors.astype(np.float16),
        sentences=sentences.astype(np.float16),
        prior=None if prior is None else prior.astype(np.float16),
    )
    return with_rewordings(EmbeddedQuery(text, texts[1:], arrays, examples), settings, workspace, known_vectors)


def _ask_language_model(stage: LanguageStage, function: Callable[[Any], Any], input: Any) -> Any:
    (result,) = stage.backend.each(function, [Row("", "the query", input)])
    if isinstance(result, RowError):
        raise UserError(f"the language model failed: {result}")
    return result


def _render_prompt(text: str, events: list[Event], settings: Settings, workspace: Workspace) -> str:
    fuse = Fuse(settings, workspace)
    return _ask_language_model(fuse, fuse.fuse, (text, [event.text for event in events], [])).prompt
