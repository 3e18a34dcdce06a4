"""A query with its vectors, as the Retriever takes it."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...base.quotes import quoted
from .arrays import QueryArrays, unit
from .cues import stated_place
from .examples import Examples
from .reported import reports_speech
from .timing import Timing

WHOLE_QUERY = 0
"""A query's texts are known by number. The whole query comes first, and its events follow."""
NEUTRAL_SHARE = 0.6
"""Some frames are close to every text. This share of a frame's cosine to the neutral text is subtracted."""
MODALITY_GAP = 0.5
"""A picture's cosine to any text is lower than this, and that of a storyboard to its own query is higher."""


class Ablation(NamedTuple):
    """An event's text with one word left out. Frames support the word if they fit the text better with it."""

    event: int
    """The event's number among the query's texts."""
    word: str
    text: str


@dataclass(frozen=True, eq=False)
class EmbeddedQuery:
    """Unless they say otherwise, the arrays among its properties have one entry for each of `texts`."""

    text: str
    """Empty if there is only an example to go by."""
    events: list[str]
    """The events that it states, in order. They have a row each in `arrays.texts` and `arrays.sentences`."""
    arrays: QueryArrays
    examples: Examples | None = None
    """Pictures that the moment does, or does not, look like. The right ones are also the prior."""
    timing: Timing | None = None
    """The lengths and places of annotated moments like it, if its prior was retrieved."""
    actions: Collection[str] = ()
    """Those of its texts that have a verb."""
    ablations: Sequence[Ablation] = ()
    ablation_vectors: np.ndarray | None = None
    """Of the texts of `ablations`, from the picture encoder."""
    spoken_vectors: np.ndarray | None = None
    """Of the texts as a speaker would word them, from the sentence model."""

    @property
    def has_example(self) -> bool:
        """Whether it has a right one."""
        return self.examples is not None and len(self.examples.right) > 0

    @property
    def texts(self) -> list[str]:
        return [self.text, *self.events]

    @property
    def event_numbers(self) -> np.ndarray:
        return np.arange(1, len(self.texts))

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """From the picture encoder."""
        return self.arrays.texts[:-1].astype(np.float32)

    @functools.cached_property
    def sentences(self) -> np.ndarray:
        """What lines are compared with: halfway between each text and its spoken wording."""
        sentences = self.arrays.sentences.astype(np.float32)
        return sentences if self.spoken_vectors is None else unit(sentences + self.spoken_vectors)

    @functools.cached_property
    def neutral(self) -> np.ndarray:
        """The picture encoder's vector of texts that describe nothing."""
        return self.arrays.texts[-1].astype(np.float32)

    @functools.cached_property
    def prior(self) -> np.ndarray | None:
        """(steps, width)"""
        return None if self.arrays.prior is None else self.arrays.prior.astype(np.float32)

    @functools.cached_property
    def word_vectors(self) -> np.ndarray:
        """(ablations, width): what each word adds to the vector of its event."""
        with_word = self.vectors[[ablation.event for ablation in self.ablations]]
        return with_word if self.ablation_vectors is None else with_word - self.ablation_vectors

    @functools.cached_property
    def holds_word(self) -> np.ndarray:
        """(texts, ablations): whether each word is one of each text's. The whole query holds them all."""
        events = np.array([ablation.event for ablation in self.ablations], int)
        texts = np.arange(len(self.texts))[:, None]
        return (texts == events) | (texts == WHOLE_QUERY)

    @functools.cached_property
    def has_clip_prior(self) -> bool:
        """Whether the prior is the frames of one clip that stands for the moment, and neither texts nor an example."""
        if self.prior is None or self.has_example:
            return False
        return bool((self.prior @ self.vectors.T).max() < MODALITY_GAP)

    @functools.cached_property
    def has_quotes(self) -> np.ndarray:
        return np.array([bool(quoted(text)) for text in self.texts])

    @functools.cached_property
    def reports_speech(self) -> np.ndarray:
        return np.array([reports_speech(text) for text in self.texts])

    @functools.cached_property
    def places(self) -> np.ndarray:
        return np.array([stated_place(text) for text in self.texts])
