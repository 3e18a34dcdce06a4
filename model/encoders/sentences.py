"""Sentence vectors, for comparing a query with what is said. A picture model's text tower is poor at that."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from .hub import Model
from .texts import TextEncoder

if TYPE_CHECKING:
    from .towers import Sentences

FILES = ("*config*.json", "modules.json*", "*token*", "vocab.*", "merges.*", "*.model")
WEIGHTS = ("*model.safetensors", "*.safetensors", "*pytorch_model*.bin")


class SentenceEncoder(TextEncoder):
    """Any model of sentence-transformers, pooled as it says."""

    def __init__(self, model: Model, device: Callable[[], str] = lambda: "cpu") -> None:
        super().__init__(model, model.folder(*FILES, weights=WEIGHTS), device)

    @functools.cached_property
    def loaded(self) -> "Sentences":
        from .towers import Sentences

        return Sentences(self.model.name, self.folder, self.device())
