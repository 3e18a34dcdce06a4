"""Unit vectors for pictures and texts in one space, from any model that open_clip loads."""

import functools
import html
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...base.errors import UserError
from .engines import Engine, files_state
from .framing import Framing
from .hub import Model
from .texts import TextEncoder

if TYPE_CHECKING:
    from .towers import OpenClip

CONFIG = "open_clip_config.json"
WEIGHTS = ("open_clip*.safetensors", "open_clip*.bin", "*.safetensors", "*.bin", "*.pth")
NEUTRAL_TEXTS = ["a photo", "an image", "a picture of something", "a video frame", "a scene from a video", "a place"]
NEUTRAL_TEXTS += ["a person", "people", "a person is doing something", "something is happening"]
CONTROL_TOKEN = re.compile(r"<(?=\||\w+_of_text>)")
SMALL_MODEL_BYTES = 20 * 2**20
"""A smaller model would never repay the trial of an engine."""

Precision = Literal["float", "int8"]


class PictureEncoder(TextEncoder):
    recurring = NEUTRAL_TEXTS

    def __init__(self, model: Model, device: Callable[[], str] = lambda: "cpu") -> None:
        super().__init__(model, model.folder(CONFIG, "*token*", "*.model", weights=WEIGHTS), device)
        try:
            config = json.loads((self.folder / CONFIG).read_bytes())
            self.width: int = config["model_cfg"]["embed_dim"]
            height, width = np.broadcast_to(config["model_cfg"]["vision_cfg"].get("image_size", 224), 2).tolist()
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"the {CONFIG} of {model.name} describes no model of pictures ({error!r})") from error
        self.image_size: int = max(height, width)
        preprocessing = config.get("preprocess_cfg", {})
        self.prepare = Framing(
            width,
            height,
            preprocessing.get("resize_mode", "shortest"),
            preprocessing.get("interpolation", "bicubic"),
            preprocessing.get("fill_color", 0),
        )
        self._engines: dict[Precision, Engine] = {}

    def embed_images(self, images: np.ndarray, precision: Precision | None = None) -> np.ndarray:
        """`images` is a stack of what `prepare` returns. A `precision` lets a faster engine run, down to that one."""
        if precision is None or not self._gains_from_an_engine:
            return self.loaded.embed_images(images)
        vectors = self.engine(precision)(images)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def engine(self, precision: Precision) -> Engine:
        if precision not in self._engines:
            trial = ["picture_encoder", str(self.folder.resolve()), precision]
            name = f"{Path(self.model.name).name}-{precision}"
            self._engines[precision] = Engine(self.embed_images, name, trial, files_state(self.folder))
        return self._engines[precision]

    @functools.cached_property
    def _gains_from_an_engine(self) -> bool:
        model_bytes = sum(file.stat().st_size for file in self.folder.iterdir() if file.is_file())
        return model_bytes > SMALL_MODEL_BYTES and self.device() == "cpu"

    def embed_texts(self, texts: Sequence[str], known: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        """The vectors in `known` are not computed again."""
        vectors = dict(known or {})
        new_texts = [text for text in dict.fromkeys(texts) if text not in vectors]
        new_vectors = self.embed([CONTROL_TOKEN.sub("< ", html.unescape(text)) for text in new_texts])
        vectors.update(zip(new_texts, new_vectors, strict=True))
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, self.width)

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Which of `texts` are longer than the model reads."""
        return (self.exported or self.loaded).are_cut(texts)

    @functools.cached_property
    def neutral(self) -> np.ndarray:
        """What texts that say nothing have in common. Some frames are close to every text, and this discounts them."""
        return self.embed(NEUTRAL_TEXTS).mean(0)

    @functools.cached_property
    def loaded(self) -> "OpenClip":
        from .towers import OpenClip

        return OpenClip(self.model.name, self.folder, self.device())
