"""The encoders that the settings name. Importing this module loads no heavy library."""

from pathlib import Path

from ...model.encoders.hub import model_folder
from ...model.encoders.picture import PictureEncoder
from ...model.encoders.sentences import SentenceEncoder
from . import residents
from .settings import Settings

PICTURE_FILES = ("open_clip_config.json", "open_clip_model.safetensors", "tokenizer.json", "tokenizer_config.json")
SENTENCE_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "modules.json")
SENTENCE_FILES += ("sentence_bert_config.json", "1_Pooling/config.json")


def clip_folder(settings: Settings) -> Path:
    return model_folder(settings.encoder.model, PICTURE_FILES, settings.encoder.revision)


def clip_width(settings: Settings) -> int:
    return PictureEncoder(clip_folder(settings)).width


def picture_encoder(settings: Settings) -> PictureEncoder:
    name = (settings.encoder.model, settings.encoder.revision, settings.run.device)
    return residents.resident(
        residents.LIGHT, name, lambda: PictureEncoder(clip_folder(settings), residents.device(settings))
    )


clip_encoder = picture_encoder


def sentence_folder(settings: Settings) -> Path:
    return model_folder(settings.encoder.sentence_model, SENTENCE_FILES)


def sentence_encoder(settings: Settings) -> SentenceEncoder:
    name = (settings.encoder.sentence_model, settings.run.device)
    return residents.resident(
        residents.LIGHT, name, lambda: SentenceEncoder(sentence_folder(settings), residents.device(settings))
    )
