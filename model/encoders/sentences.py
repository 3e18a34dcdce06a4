"""Sentence vectors, for comparing a query with what is said. A picture model's text tower is poor at that."""

from collections.abc import Sequence

import numpy as np

from .hub import Model

TOKENS = 128


class SentenceEncoder:
    """Any model of sentence-transformers, pooled as it says."""

    def __init__(self, model: Model, device: str) -> None:
        self.folder = folder = model.folder("config.json", "*.json", "*.model", "vocab.txt*", weights=["*.safetensors"])
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        self.model = SentenceTransformer(str(folder), device=device)
        self.model.max_seq_length = min(TOKENS, self.model.max_seq_length or TOKENS)
        self.width = self.model.get_embedding_dimension()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = self.model.encode(list(texts), batch_size=64, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32).reshape(-1, self.width)
