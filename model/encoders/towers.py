"""The encoders as open_clip and sentence-transformers run them. Importing either library takes seconds."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from ...base.errors import UserError, first_line, is_our_bug
from .tokens import in_batches

SENTENCE_TOKENS = 128
CPU_PICTURES = 8
"""In one pass. The activations of more leave the processor's cache."""
GPU_PICTURES = 256
WITHOUT_BFLOAT16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI"}
"""Instruction sets to which PyTorch's kernels can be held."""
CAUSAL_TEXT_CONFIG = {"context_length", "vocab_size", "width", "heads", "layers"}
"""A text tower with no other settings than these is CLIP's."""


class OpenClip:
    def __init__(self, name: str, folder: Path, device: str) -> None:
        import open_clip

        self.name = name
        self.folder = folder
        self.device = device
        self._source = f"local-dir:{folder}"
        with _loading(name), _MappedWeights():
            self._model: Any = open_clip.create_model(self._source, force_custom_text=True, require_pretrained=True)
        self._model.eval().requires_grad_(False)
        config: Any = open_clip.get_model_config(self._source)
        self.width = config["embed_dim"]
        self._text_config = config.get("text_cfg", {})
        # Where a token sees only those before it and the end token is the result, padding changes nothing.
        self._needs_padding = not self._text_config or not CAUSAL_TEXT_CONFIG.issuperset(self._text_config)

    @torch.no_grad()
    def embed_images(self, images: np.ndarray) -> np.ndarray:
        half = self._lower_precision
        batch_size = CPU_PICTURES if self.device == "cpu" else GPU_PICTURES
        vectors = []
        for batch in torch.tensor(images, device=self.device).split(batch_size):
            with torch.autocast(self.device, half, enabled=half is not None):
                vectors.append(self.pictures(batch).float())
        return F.normalize(torch.cat(vectors)).cpu().numpy()

    @functools.cached_property
    def pictures(self) -> nn.Module:
        """Its weights are float32 until `embed_images` is first called."""
        return _Pictures(self._model.visual).to(self.device)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        def run(ids: np.ndarray, _mask: np.ndarray) -> np.ndarray:
            return self.text(torch.tensor(ids, device=self.device)).cpu().numpy()

        rows = self._tokenizer(list(texts)).tolist() if texts else []
        if not self._needs_padding:
            rows = [row[: np.argmax(row) + 1] for row in rows]  # The end token has the highest id.
        return in_batches(rows, run, self.width)

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        tokenizer = self._tokenizer
        return [len(tokenizer.encode(text, add_special_tokens=True)) > tokenizer.context_length for text in texts]

    @functools.cached_property
    def text(self) -> nn.Module:
        from open_clip.transformer import Attention

        tower = getattr(self._model, "text", self._model).to(self.device)
        for layer in tower.modules():
            if isinstance(layer, Attention):
                layer.register_forward_pre_hook(_as_self_attention, with_kwargs=True)
        return _Vectors(tower, lambda _tower, ids, _mask: self._model.encode_text(ids))

    def plain_tokenizer(self) -> tuple[Tokenizer, str]:
        """The tokenizer without open_clip, and the style in which texts are cleaned for it."""
        wrapper = self._tokenizer
        if hasattr(wrapper, "tokenizer"):  # It wraps one of transformers'.
            tokenizer = wrapper.tokenizer.backend_tokenizer
            pad_id = wrapper.pad_token_id
            default_style = "whitespace"
        else:
            tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
            pad_id = 0
            default_style = "lower"
        plain = _copy(tokenizer, wrapper.context_length)
        if self._needs_padding:
            plain.enable_padding(length=wrapper.context_length, pad_id=pad_id)
        return plain, self._text_config.get("tokenizer_kwargs", {}).get("clean", default_style)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import open_clip

        with _loading(self.name):
            return open_clip.get_tokenizer(self._source)

    @functools.cached_property
    def _lower_precision(self) -> torch.dtype | None:
        """Products run in half precision. The patches and the residual stream do not: a dark frame would be lost."""
        visual = self.pictures
        half = half_precision(self.device)
        if half:
            for name, weight in visual.named_parameters():
                if weight.ndim == 2 and name.endswith("weight") and "emb" not in name:
                    weight.data = weight.data.to(half)
            patches = next((layer for layer in visual.modules() if isinstance(layer, nn.Conv2d)), None)
            if patches is not None:
                patches.forward = torch.autocast(self.device, enabled=False)(patches.forward)
        return half


class Sentences:
    def __init__(self, name: str, folder: Path, device: str) -> None:
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        with _loading(name):
            self._model: Any = SentenceTransformer(str(folder), device=device).float().eval().requires_grad_(False)
        self._model.max_seq_length = min(SENTENCE_TOKENS, self._model.max_seq_length or SENTENCE_TOKENS)
        self.width = self._model.get_embedding_dimension()
        self.text = _Vectors(
            self._model,
            lambda model, ids, mask: model({"input_ids": ids, "attention_mask": mask})["sentence_embedding"],
        )

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = self._model.encode(list(texts), batch_size=64, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32).reshape(-1, self.width)

    def plain_tokenizer(self) -> tuple[Tokenizer, None]:
        return _copy(self._model.tokenizer.backend_tokenizer, self._model.max_seq_length), None


def half_precision(device: str) -> torch.dtype | None:
    """The 16-bit type that the hardware multiplies in. Emulating one is slower than float32."""
    if device in ("cuda", "mps"):
        return torch.float16
    is_allowed = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() not in WITHOUT_BFLOAT16
    return torch.bfloat16 if is_allowed and torch.cpu._is_avx512_bf16_supported() else None


class _Vectors(nn.Module):
    """From tokens to unit vectors, in the form that is exported."""

    def __init__(self, tower: nn.Module, run: Callable[[Any, Tensor, Tensor | None], Tensor]) -> None:
        super().__init__()
        self.tower = tower
        self.run = run

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return F.normalize(self.run(self.tower, ids, mask))


class _Pictures(nn.Module):
    """From bytes, (pictures, height, width, 3), to vectors of any length."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.tower = tower
        self.mean = nn.Buffer(torch.tensor(tower.preprocess_cfg["mean"]) * 255)
        self.std = nn.Buffer(torch.tensor(tower.preprocess_cfg["std"]) * 255)

    def forward(self, pictures: Tensor) -> Tensor:
        pixels = (pictures.float() - self.mean) / self.std
        return self.tower(pixels.permute(0, 3, 1, 2))


class _MappedWeights(torch.overrides.TorchFunctionMode):
    """Within it, a parameter is not filled at random, and becomes the checkpoint's tensor instead of a copy of it.

    That tensor is memory-mapped, so SigLIP 2 loads in a tenth of the time, and its unused half takes no memory.
    """

    RANDOM_FILLS = ("normal_", "uniform_", "kaiming_uniform_", "erfinv_", "mul_", "add_", "clamp_")

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        target = args[0] if args else kwargs.get("tensor")
        if not isinstance(target, nn.Parameter) or name not in ("copy_", *self.RANDOM_FILLS):
            return func(*args, **kwargs)
        if name == "copy_":
            target.data = args[1].to(target.dtype).expand_as(target).contiguous()
        return target


def _as_self_attention(_layer: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
    """open_clip passes a layer's input as its keys and values too, so that the layer splits its weights in three.

    An export would copy them in every call, which takes a fifth of the time for one text.
    """
    if args and kwargs.get("k_x") is args[0] and kwargs.get("v_x") is args[0]:
        return args, kwargs | {"k_x": None, "v_x": None}
    return None


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file format and library has error classes of its own.
        if is_our_bug(error):
            raise
        raise UserError(f"cannot load the model {name}: {first_line(error)}") from error


def _copy(tokenizer: Tokenizer, tokens: int) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    copy.enable_truncation(tokens)
    return copy
