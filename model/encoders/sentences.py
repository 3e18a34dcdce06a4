"""Sentence vectors, for comparing a query with what is said. CLIP's text tower is poor at that.

The model runs straight from its weights, because importing transformers takes longer than the rest of a search.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from ...base.errors import UserError

BATCH = 64
TOKENS = 128


class SentenceEncoder:
    """A sentence-transformers model of the BERT kind that pools by the mean, such as any MiniLM."""

    def __init__(self, folder: Path, device: str) -> None:
        self.config, self.device = json.loads((folder / "config.json").read_bytes()), device
        if (self.config.get("model_type"), self.config.get("hidden_act")) != ("bert", "gelu"):
            raise UserError(f"encoder.sentence_model must be a BERT model, not {self.config.get('model_type')}")
        weights = load_file(folder / "model.safetensors", device)
        self.weights = {name.removeprefix("bert."): value.float() for name, value in weights.items()}
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_truncation(TOKENS)
        self.tokenizer.enable_padding()

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.zeros((len(texts), self.config["hidden_size"]), np.float32)
        by_length = np.argsort([len(text) for text in texts], kind="stable")
        for start in range(0, len(texts), BATCH):
            batch = by_length[start : start + BATCH]
            encoded = self.tokenizer.encode_batch([texts[index] for index in batch])
            ids, mask = torch.tensor([(row.ids, row.attention_mask) for row in encoded], device=self.device).unbind(1)
            vectors[batch] = F.normalize((self._bert(ids, mask > 0) * mask[..., None]).sum(1), dim=1).cpu().numpy()
        return vectors

    def _bert(self, ids: Tensor, mask: Tensor) -> Tensor:
        words, places, kinds = (
            self.weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        x = self._norm(words[ids] + places[: ids.shape[1]] + kinds[0], "embeddings")
        for layer in (f"encoder.layer.{index}" for index in range(self.config["num_hidden_layers"])):
            q, k, v = (
                self._linear(x, f"{layer}.attention.self.{name}")
                .unflatten(2, (self.config["num_attention_heads"], -1))
                .transpose(1, 2)
                for name in ("query", "key", "value")
            )
            mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None]).transpose(1, 2).flatten(2)
            x = self._norm(x + self._linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            hidden = F.gelu(self._linear(x, f"{layer}.intermediate.dense"))
            x = self._norm(x + self._linear(hidden, f"{layer}.output.dense"), f"{layer}.output")
        return x

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.LayerNorm.weight"], self.weights[f"{name}.LayerNorm.bias"]
        return F.layer_norm(x, x.shape[-1:], weight, bias, self.config["layer_norm_eps"])
