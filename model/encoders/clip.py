"""CLIP's two towers, run straight from an open_clip checkpoint.

The weights are memory-mapped and no model zoo is imported, so a search starts in a fraction of open_clip's time.
Texts are not padded to the context length, and the last block computes only the token that is kept.
"""

import functools
import html
import json
from collections.abc import Sequence
from pathlib import Path

import ftfy
import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from ...base.errors import UserError
from ...tasks.engine.encoders import CLIP_FILES

TOKENS_PER_BATCH = 1024
NEUTRAL_TEXTS = ["a photo", "an image", "a picture of something", "a video frame", "a scene from a video", "a place"]
NEUTRAL_TEXTS += ["a person", "people", "a person is doing something", "something is happening"]


class Tower:
    """A stack of CLIP's residual attention blocks. Products run in `dtype`; the residual stream stays float32."""

    def __init__(self, weights: dict[str, Tensor], config: dict, quick_gelu: bool, dtype: torch.dtype) -> None:
        self.weights = {
            name: value.to(torch.float32 if "ln_" in name else dtype)
            for name, value in weights.items()
            if name.startswith("transformer.")
        }
        self.layers = config["layers"]
        self.heads = config.get("heads") or config["width"] // config.get("head_width", 64)
        self.quick_gelu = quick_gelu

    def __call__(self, x: Tensor, keep: Tensor, causal: bool) -> Tensor:
        """The output at position `keep[i]` of each sequence in `x` (batch, tokens, width)."""
        rows = torch.arange(len(x), device=x.device)
        for layer in range(self.layers):
            block = f"transformer.resblocks.{layer}."
            qkv = self._linear(layer_norm(x, self.weights, block + "ln_1."), block + "attn.in_proj_")
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)
            if layer == self.layers - 1:
                x, mixed = x[rows, keep], mixed[rows, keep]
            x += self._linear(mixed, block + "attn.out_proj.")
            hidden = self._linear(layer_norm(x, self.weights, block + "ln_2."), block + "mlp.c_fc.")
            hidden = hidden.mul_(hidden.mul(1.702).sigmoid_()) if self.quick_gelu else F.gelu(hidden)
            x += self._linear(hidden, block + "mlp.c_proj.")
        return x

    def _linear(self, x: Tensor, name: str) -> Tensor:
        weight = self.weights[name + "weight"]
        return F.linear(x.to(weight.dtype), weight, self.weights[name + "bias"])


class Clip:
    """Unit vectors for pictures and texts. Each tower is prepared when it is first used."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        self.folder = folder
        config = json.loads((self.folder / CLIP_FILES[0]).read_bytes())
        self.config, self.preprocess = config["model_cfg"], config["preprocess_cfg"]
        plain = {"image_size", "layers", "width", "head_width", "patch_size", "context_length", "vocab_size", "heads"}
        if unknown := {*self.config["vision_cfg"], *self.config["text_cfg"]} - plain:
            raise UserError(f"encoder.model: not a plain ViT CLIP (it sets {', '.join(sorted(unknown))})")
        self.device = torch.device(device)
        self.width: int = self.config["embed_dim"]
        self.image_size: int = self.config["vision_cfg"]["image_size"]

    @torch.inference_mode()
    def embed_images(self, images: np.ndarray) -> np.ndarray:
        """`images` is (count, size, size, 3), RGB bytes."""
        weights, tower = self._visual
        patch = self.config["vision_cfg"]["patch_size"]
        mean, std = (torch.tensor(self.preprocess[name], device=self.device) * 255 for name in ("mean", "std"))
        pixels = torch.from_numpy(images).to(self.device).float().sub_(mean).div_(std)
        patches = pixels.unfold(1, patch, patch).unfold(2, patch, patch).flatten(3).flatten(1, 2)
        # In float32: half precision rounds away what little a dark frame shows.
        x = F.linear(patches, weights["conv1.weight"].flatten(1).float())
        x = torch.cat([weights["class_embedding"].expand(len(x), 1, -1), x], 1) + weights["positional_embedding"]
        first = torch.zeros(len(x), dtype=torch.long, device=self.device)
        x = tower(layer_norm(x, weights, "ln_pre."), first, causal=False)
        return F.normalize(layer_norm(x, weights, "ln_post.") @ weights["proj"].float(), dim=-1).cpu().numpy()

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return self.embed_tokens([ids for ids, _ in self.tokenize(texts)])

    @torch.inference_mode()
    def embed_tokens(self, texts: Sequence[Sequence[int]]) -> np.ndarray:
        weights, tower = self._textual
        tokens = [tuple(ids) for ids in texts]
        waiting = sorted(set(tokens), key=len, reverse=True)
        vectors: dict[tuple[int, ...], np.ndarray] = {}
        while len(vectors) < len(waiting):
            longest = len(waiting[len(vectors)])
            batch = waiting[len(vectors) : len(vectors) + TOKENS_PER_BATCH // longest]
            ids = torch.tensor([row + (0,) * (longest - len(row)) for row in batch], device=self.device)
            x = weights["token_embedding.weight"][ids].float() + weights["positional_embedding"][:longest]
            x = tower(x, torch.tensor([len(row) - 1 for row in batch], device=self.device), causal=True)
            x = F.normalize(layer_norm(x, weights, "ln_final.") @ weights["text_projection"].float(), dim=-1)
            vectors.update(zip(batch, x.cpu().numpy(), strict=True))
        return np.array([vectors[row] for row in tokens], np.float32).reshape(-1, self.width)

    def tokenize(self, texts: Sequence[str]) -> list[tuple[list[int], bool]]:
        """Each text's tokens, and whether it was cut to the context length. A cut text keeps its end token."""
        limit = self.config["text_cfg"]["context_length"]
        cleaned = [html.unescape(ftfy.fix_text(text)).replace("<|", "< |").strip() for text in texts]
        return [
            ([*row.ids[: min(len(row.ids), limit) - 1], row.ids[-1]], len(row.ids) > limit)
            for row in self._tokenizer.encode_batch(cleaned)
        ]

    @functools.cached_property
    def neutral(self) -> np.ndarray:
        """What texts that say nothing have in common. Some frames are close to every text, and this discounts them."""
        return self.embed_texts(NEUTRAL_TEXTS).mean(0)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.folder / CLIP_FILES[2]))

    @functools.cached_property
    def _visual(self) -> tuple[dict[str, Tensor], Tower]:
        return self._load("vision_cfg", fastest_dtype(self.device))

    @functools.cached_property
    def _textual(self) -> tuple[dict[str, Tensor], Tower]:
        return self._load("text_cfg", torch.float32)

    def _load(self, section: str, dtype: torch.dtype) -> tuple[dict[str, Tensor], Tower]:
        weights = {
            name.removeprefix("visual."): value.to(self.device)
            for name, value in load_file(self.folder / CLIP_FILES[1]).items()
            if name.startswith("visual.") == (section == "vision_cfg")
        }
        tower = Tower(weights, self.config[section], self.config.get("quick_gelu", False), dtype)
        return {name: value for name, value in weights.items() if name not in tower.weights}, tower


def layer_norm(x: Tensor, weights: dict[str, Tensor], name: str) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weights[name + "weight"].float(), weights[name + "bias"].float())


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware multiplies in it; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
