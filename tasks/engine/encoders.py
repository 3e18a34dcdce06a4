"""The encoders that the settings name. Importing this module loads no heavy library."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ...model.encoders.hub import model_folder
from . import residents
from .settings import Settings

if TYPE_CHECKING:
    from ...model.encoders.clip import Clip
    from ...model.encoders.sentences import SentenceEncoder

CLIP_FILES = ("open_clip_config.json", "open_clip_model.safetensors", "tokenizer.json")
SENTENCE_FILES = ("config.json", "model.safetensors", "tokenizer.json")


def clip_folder(settings: Settings) -> Path:
    return model_folder(settings.encoder.model, CLIP_FILES, settings.encoder.revision)


def clip_width(settings: Settings) -> int:
    return json.loads((clip_folder(settings) / CLIP_FILES[0]).read_bytes())["model_cfg"]["embed_dim"]


def clip_encoder(settings: Settings) -> "Clip":
    from ...model.encoders.clip import Clip

    name = (settings.encoder.model, settings.encoder.revision, settings.run.device)
    return residents.resident(residents.LIGHT, name, lambda: Clip(clip_folder(settings), residents.device(settings)))


def sentence_folder(settings: Settings) -> Path:
    return model_folder(settings.encoder.sentence_model, SENTENCE_FILES)


def sentence_encoder(settings: Settings) -> "SentenceEncoder":
    from ...model.encoders.sentences import SentenceEncoder

    name = (settings.encoder.sentence_model, settings.run.device)
    return residents.resident(
        residents.LIGHT, name, lambda: SentenceEncoder(sentence_folder(settings), residents.device(settings))
    )
