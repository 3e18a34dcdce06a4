"""Every setting, with its default. `docs/configuration.md` explains them."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ...base.parts import is_part
from ...model.network.config import NetworkConfig

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]
Split = Literal["train", "val", "test"]

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {"model": {}, "train": {}},
    "zero-shot": {"model": {"head": "alignment"}, "train": {}},
    "paper": {
        "model": {"head": "boundaries", "members": 1, "width": 512, "layers": 4, "expand": 2, "head_dim": 64}
        | {"gate": "pooled", "dropout": 0.1, "input_dropout": 0.0, "relevance_loss": 0.5, "regression": False},
        "train": {"epochs": 20, "learning_rate": 1e-4, "weight_decay": 0.01, "augment": False, "average": False},
    },
}


def _one_of(*names: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names and not is_part(name):
            raise ValueError(f"give one of {', '.join(names)}, or your own class as package.module:Class")
        return name

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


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


class PriorSettings(Section):
    source: Annotated[str, _one_of("storyboard", "cogvideox", "image", "svd", "none")] = "storyboard"
    model: str = "zai-org/CogVideoX-2b"
    image_model: str = "stabilityai/stable-diffusion-xl-base-1.0"
    svd_model: str = "stabilityai/stable-video-diffusion-img2vid-xt"
    revision: str = "main"
    profile: Literal["exact", "fast", "draft"] = "exact"
    adapter: str = "Luo-Yihong/TDM_CogVideoX-2B_LoRA"
    seed: Count = 0
    frames: PositiveInt | None = None
    height: Annotated[int, Field(gt=0, multiple_of=16)] | None = None
    width: Annotated[int, Field(gt=0, multiple_of=16)] | None = None
    steps: PositiveInt | None = None
    guidance: Annotated[float, Field(ge=1)] = 6.0
    vectors: PositiveInt = 4
    batch: PositiveInt | None = None

    @model_validator(mode="after")
    def _whole_latent_frames(self) -> "PriorSettings":
        if self.source == "cogvideox" and self.frames and (self.frames % 8 != 1 or not 9 <= self.frames <= 49):
            raise ValueError("CogVideoX renders 9, 17, 25, 33, 41 or 49 `frames`")
        return self

    @property
    def is_rendered(self) -> bool:
        return self.source not in ("storyboard", "none")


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


class ModelSettings(Section):
    """A preset, and the settings of the network that differ from it."""

    preset: Literal["default", "paper", "zero-shot"] = "default"
    members: PositiveInt | None = None
    regression: bool | None = None
    width: PositiveInt | None = None
    layers: PositiveInt | None = None
    backbone: Annotated[str, _one_of("mamba", "transformer", "longformer")] | None = None
    bidirectional: bool | None = None
    d_state: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    attention_heads: PositiveInt | None = None
    attention_window: PositiveInt | None = None
    graph_radius: Count | None = None
    gate: Literal["timed", "pooled", "none"] | None = None
    gate_temperature: PositiveFloat | None = None
    fusion_weight: Share | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    input_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    boundary_loss: Annotated[float, Field(ge=0)] | None = None
    relevance_loss: Annotated[float, Field(ge=0)] | None = None
    contrastive_loss: Annotated[float, Field(ge=0)] | None = None
    contrastive_temperature: PositiveFloat | None = None
    boundary_threshold: Share | None = None
    nms_iou: Annotated[float, Field(ge=0, lt=1)] | None = None
    beam_width: Count | None = None

    @property
    def network(self) -> NetworkConfig:
        chosen = self.model_dump(exclude_none=True, exclude={"preset"})
        return NetworkConfig(**PRESETS[self.preset]["model"] | chosen)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "ModelSettings":
        network = self.network
        part = "head_dim" if network.backbone == "mamba" else "attention_heads"
        if not is_part(network.backbone) and network.width % getattr(network, part):
            raise ValueError(f"`width` ({network.width}) must be a multiple of `{part}` ({getattr(network, part)})")
        return self


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a network is trained."""

    seed: int = 0
    epochs: int = 6
    min_steps: int = 400
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    patience: int = 5
    augment: bool = True
    average: bool = True


class TrainSettings(Section):
    seed: Count = 0
    epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    patience: PositiveInt | None = None
    augment: bool | None = None
    average: bool | None = None
    processes: PositiveInt | None = None


class EvaluationSettings(Section):
    splits: tuple[Split, ...] = ("val", "test")
    corpus: bool = True
    shortlist: PositiveInt = 10
    variants: Path | None = None


class RunSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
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
