"""Unit vectors for pictures and texts in one space, from any model that open_clip loads."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from .framing import Framing
from .hub import Model

CONFIG = "open_clip_config.json"
WEIGHTS = ("open_clip*.safetensors", "open_clip*.bin")
NEUTRAL_TEXTS = ["a photo", "an image", "a picture of something", "a video frame", "a scene from a video", "a place"]
NEUTRAL_TEXTS += ["a person", "people", "a person is doing something", "something is happening"]


class PictureEncoder:
    """The model in `folder`. Its weights are loaded when they are first used."""

    def __init__(self, model: Model, device: str = "cpu") -> None:
        self.folder, self.device = model.folder(CONFIG, "*token*", weights=WEIGHTS), device
        config = json.loads((self.folder / CONFIG).read_bytes())
        self.config, preprocess = config["model_cfg"], config.get("preprocess_cfg", {})
        self.width: int = self.config["embed_dim"]
        height, width = np.broadcast_to(self.config["vision_cfg"].get("image_size", 224), 2).tolist()
        self.image_size: int = max(height, width)
        self.prepare = Framing(
            width,
            height,
            preprocess.get("resize_mode", "shortest"),
            preprocess.get("interpolation", "bicubic"),
            preprocess.get("fill_color", 0),
        )

    def embed_images(self, images: np.ndarray) -> np.ndarray:
        """`images` is a stack of what `prepare` returns."""
        import torch

        model, half = self._model, torch.float16 if self.device == "cuda" else torch.bfloat16
        mean, std = (torch.tensor(model.visual.preprocess_cfg[n], device=self.device) * 255 for n in ("mean", "std"))
        pixels = torch.tensor(images, device=self.device).float().sub_(mean).div_(std).permute(0, 3, 1, 2)
        fast = self.device == "cuda" or torch.cpu._is_avx512_bf16_supported()
        with torch.no_grad(), torch.autocast(self.device, half, enabled=fast):
            return torch.nn.functional.normalize(model.encode_image(pixels).float()).cpu().numpy()

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        import torch

        tokens = self._tokenizer(list(texts)).to(self.device)
        with torch.no_grad():
            parts = [self._model.encode_text(part, normalize=True).cpu().numpy() for part in tokens.split(32) if texts]
        return np.concatenate([np.zeros((0, self.width), np.float32), *parts])

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Which of `texts` are longer than the model reads."""
        return [len(self._tokenizer.encode(text)) + 2 > self._tokenizer.context_length for text in texts]

    @functools.cached_property
    def neutral(self) -> np.ndarray:
        """What texts that say nothing have in common. Some frames are close to every text, and this discounts them."""
        return self.embed_texts(NEUTRAL_TEXTS).mean(0)

    @functools.cached_property
    def _model(self) -> Any:
        import open_clip

        return open_clip.create_model(f"local-dir:{self.folder}", device=self.device, require_pretrained=True).eval()

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import open_clip

        return open_clip.get_tokenizer(f"local-dir:{self.folder}")
