"""Other wordings of a query that the Retriever compares it with: without one of its words, and as it is spoken."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ...base.quotes import quoted
from ...model.retrieval.calibration import Calibration
from ...model.retrieval.query import Ablation, EmbeddedQuery
from ...model.retrieval.reported import as_spoken
from ...storage.workspace import Workspace
from ..engine.encoders import picture_encoder, sentence_encoder
from ..engine.settings import Settings
from ..language.verbs import AUXILIARIES, Word, count_verbs, parse

WORDS_OF_A_LONE_EVENT = 3
"""Each word costs one more text to encode. With this many, a search takes about twice as long."""
WORDS_OF_A_CHAINED_EVENT = 2
MODIFIER_TAGS = ("JJ", "CD")
"""Penn Treebank tags, or their beginnings: adjectives and numbers."""
CONTENT_TAGS = (*MODIFIER_TAGS, "NN", "VB")


def with_rewordings(
    query: EmbeddedQuery, settings: Settings, workspace: Workspace, known: Mapping[str, np.ndarray] | None = None
) -> EmbeddedQuery:
    """They are never stored. `known` may hold the picture encoder's vectors of `ablated_texts`."""
    if _weighs_words(settings.encoder.model):
        actions = [text for text in query.texts if count_verbs(text)]
        ablations = ablations_of(query.events)
        vectors = picture_encoder(settings, workspace).embed_texts([ablation.text for ablation in ablations], known)
        query = dataclasses.replace(query, actions=actions, ablations=ablations, ablation_vectors=vectors)
    spoken = [as_spoken(text) for text in query.texts]
    if spoken != query.texts and query.arrays.sentences.any():
        query = dataclasses.replace(query, spoken_vectors=sentence_encoder(settings, workspace).embed(spoken))
    return query


def ablated_texts(events: Sequence[str], settings: Settings) -> list[str]:
    """The texts that `with_rewordings` gives to the picture encoder."""
    if not _weighs_words(settings.encoder.model):
        return []
    return [ablation.text for ablation in ablations_of(events)]


def ablations_of(events: Sequence[str]) -> list[Ablation]:
    """In the order of the events, and of the words in each."""
    count = WORDS_OF_A_LONE_EVENT if len(events) == 1 else WORDS_OF_A_CHAINED_EVENT
    ablations = []
    for number, event in enumerate(events, start=1):
        if quoted(event):  # Words in quotes are never sought in the picture.
            continue
        words = [word for word in parse(event) if word.tag.startswith(CONTENT_TAGS) and word.lower not in AUXILIARIES]
        if len(words) < 2:  # A lone word is the event itself.
            continue
        chosen = sorted(words, key=_priority)[:count]
        for word in sorted(chosen, key=lambda word: word.start):
            rest = " ".join((event[: word.start] + event[word.end :]).split())
            ablations.append(Ablation(number, word.text, rest))
    return ablations


@functools.cache
def _weighs_words(encoder: str) -> bool:
    """Whether the encoder's calibration has a use for ablations and verbs."""
    return "weakest word" in Calibration.of(encoder).weights["picture"]


def _priority(word: Word) -> tuple[bool, int]:
    """Colours and numbers come first, then later words. The subject, which comes early, is what a near miss has."""
    return not word.tag.startswith(MODIFIER_TAGS), -word.start
