"""Every setting, with its default. `docs/configuration.md` explains them."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from .model import PRESETS, ModelSettings, Recipe, TrainSettings
from .prior import PriorSettings
from .section import Count, Section, Share

Split = Literal["train", "val", "test"]


class DatasetSettings(Section):
    name: str = Field(min_length=1)
    train: Path | None = None
    val: Path | None = None
    test: Path | None = None
    videos: Path | None = None
    features: Path | None = None
    feature_encoder: str | None = None
    clip_seconds: Annotated[float, Field(ge=0.04, le=600)] = 1.0
    frame_rate: PositiveFloat = 3.0
    subtitles: Path | None = None
    use_subtitles: bool = True
    subtitle_language: str = "en"
    extract_subtitles: tuple[Literal["speech", "text"], ...] = ()
    corpus: Path | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "DatasetSettings":
        if self.videos and self.features:
            raise ValueError("give `videos` or `features`, not both")
        if self.extract_subtitles and not self.videos:
            raise ValueError("`extract_subtitles` needs `videos`")
        if self.features and "clip_seconds" not in self.model_fields_set:
            raise ValueError("imported features need `clip_seconds`, the seconds that one row covers")
        return self


class LanguageSettings(Section):
    backend: Literal["builtin", "server"] = "builtin"
    model: str = "meta-llama/Llama-3.1-8B-Instruct"
    revision: str = "main"
    scoring: Literal["auto", "logprobs", "generated"] = "auto"
    url: str | None = None
    vllm: Path | None = None
    vllm_args: tuple[str, ...] = ("--max-model-len", "4096")
    startup_timeout_s: PositiveFloat = 1800
    concurrency: PositiveInt = 64
    timeout_s: PositiveFloat = 120
    retries: Count = 6
    prompts: Path | None = None
    decompose: bool = True
    match_subtitles: bool = True
    top_k: PositiveInt = 3
    threshold: Share = 0.5

    @field_validator("url")
    @classmethod
    def _no_secret(cls, url: str | None) -> str | None:
        if url and (urlsplit(url).scheme not in ("http", "https") or "@" in urlsplit(url).netloc or "?" in url):
            raise ValueError("give a plain address such as http://127.0.0.1:8000/v1; a key goes in MAMBA_VMR_API_KEY")
        return url


class EncoderSettings(Section):
    model: str = "timm/vit_base_patch32_clip_224.openai"
    revision: str = "main"
    sentence_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    speech_model: str = "openai/whisper-base"


class VideoSettings(Section):
    sampling: Literal["clips", "shots"] = "clips"
    partial: bool = False
    decoder: Literal["pyav", "decord"] = "pyav"
    deadline_s: PositiveFloat = 120


class EvaluationSettings(Section):
    splits: tuple[Split, ...] = ("val", "test")
    corpus: bool = True
    shortlist: PositiveInt = 10
    variants: Path | None = None


class RunSettings(Section):
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    engine: Literal["auto", "plain"] = "auto"
    shard_rows: PositiveInt | None = None
    retries: Count = 2
    budget_gpu_hours: PositiveFloat = 8
    workers: PositiveInt | None = None
    scheduler: str | None = None


class Settings(Section):
    dataset: DatasetSettings
    language: LanguageSettings = LanguageSettings()
    prior: PriorSettings = PriorSettings()
    encoder: EncoderSettings = EncoderSettings()
    video: VideoSettings = VideoSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    run: RunSettings = RunSettings()

    @property
    def recipe(self) -> Recipe:
        """A number of epochs that the user or the preset states is kept, however few steps it makes."""
        chosen = PRESETS[self.model.preset]["train"] | self.train.model_dump(exclude_none=True, exclude={"processes"})
        return dataclasses.replace(Recipe(min_steps=0) if "epochs" in chosen else Recipe(), **chosen)

    @property
    def is_trained(self) -> bool:
        return self.model.preset != "zero-shot"

    @property
    def learns(self) -> bool:
        """Whether this config trains a model. One that has weights and no training split evaluates a checkpoint."""
        return self.is_trained and self.dataset.train is not None
