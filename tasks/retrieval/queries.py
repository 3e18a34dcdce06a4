"""From a query to its events, vectors and prior, through the same stages that training uses."""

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
from ..engine.settings import Settings
from ..language.backend import LanguageStage
from ..language.decompose import Decompose
from ..language.events import Event
from ..language.fuse import Fuse
from ..priors.embed_priors import file_prior, storyboards
from ..priors.render import Render
from ..priors.sources import check_searchable, rendered_prior
from ..text.embed_text import embed_texts, query_texts
from .ablations import ablations_of, weighs_words


def embed_query(
    text: str, like: Path | None, has_lines: bool, settings: Settings, workspace: Workspace
) -> EmbeddedQuery:
    """`like` is a picture or a clip to go by. Without `has_lines` to compare with, no sentence model is loaded.

    Nothing is stored but a rendered prior.
    """
    if not like:
        check_searchable(settings.prior)
    decompose = Decompose(settings, workspace)
    events = _ask_language_model(decompose, decompose.events_of, text) if text else [Event("")]
    texts = query_texts(text, events)

    # Rendering comes first, since it needs the memory that the encoders would take.
    prior = None
    if settings.prior.is_rendered and not like:
        Render(settings, workspace).check()
        prior = rendered_prior(_render_prompt(text, events, settings, workspace), settings, workspace)
    ablations = ablations_of(texts[1:]) if weighs_words(settings) else []
    ablated_texts = [ablation.text for ablation in ablations]
    embedded, ablated = embed_texts([(texts, True, has_lines), (ablated_texts, False, False)], settings, workspace)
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
    return EmbeddedQuery(
        text, texts[1:], arrays, has_example=like is not None, ablations=ablations, ablation_vectors=ablated.vectors
    )


def _ask_language_model(stage: LanguageStage, function: Callable[[Any], Any], input: Any) -> Any:
    (result,) = stage.backend.each(function, [Row("", "the query", input)])
    if isinstance(result, RowError):
        raise UserError(f"the language model failed: {result}")
    return result


def _render_prompt(text: str, events: list[Event], settings: Settings, workspace: Workspace) -> str:
    fuse = Fuse(settings, workspace)
    return _ask_language_model(fuse, fuse.fuse, (text, [event.text for event in events], [])).prompt


def _example_prior(path: Path, settings: Settings, workspace: Workspace) -> np.ndarray:
    try:
        return file_prior(path, picture_encoder(settings, workspace), settings.prior.vectors)
    except RowError as error:
        raise UserError(f"{path}: neither a picture nor a clip that can be read ({error})") from error
