"""The `[model]` and `[train]` sections, and the presets that fill in what they leave out."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ....base.parts import is_part
from ....model.network.config import NetworkConfig
from .section import Count, Section, Share, one_of

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {"model": {}, "train": {}},
    "zero-shot": {"model": {"head": "alignment"}, "train": {}},
    "paper": {
        "model": {
            "head": "boundaries",
            "regression": False,
            "width": 512,
            "layers": 4,
            "expand": 2,
            "head_dim": 64,
            "gate": "matched",
            "subtitle_vectors": False,
            "dropout": 0.1,
            "input_dropout": 0.0,
            "relevance_loss": 0.5,
        },
        "train": {"epochs": 20, "learning_rate": 1e-4, "weight_decay": 0.01, "augment": False, "average": False},
    },
}


class ModelSettings(Section):
    """A preset, and the settings of the network that differ from it."""

    preset: Literal["default", "paper", "zero-shot"] = "default"
    checkpoint: Path | None = None
    members: PositiveInt | None = None
    regression: bool | None = None
    width: PositiveInt | None = None
    layers: PositiveInt | None = None
    backbone: Annotated[str, one_of("mamba", "transformer", "longformer")] | None = None
    bidirectional: bool | None = None
    d_state: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    attention_heads: PositiveInt | None = None
    attention_window: PositiveInt | None = None
    graph_radius: Count | None = None
    gate: Literal["timed", "matched", "pooled", "none"] | None = None
    subtitle_vectors: bool | None = None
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
    def overrides(self) -> dict[str, Any]:
        """The settings of the network that are stated."""
        return self.model_dump(exclude_none=True, exclude={"preset", "checkpoint"})

    @property
    def network(self) -> NetworkConfig:
        """The network to train. A `checkpoint` brings its own."""
        return NetworkConfig(**PRESETS[self.preset]["model"] | self.overrides)

    @model_validator(mode="after")
    def _checkpoint_has_weights(self) -> "ModelSettings":
        if self.checkpoint and self.preset == "zero-shot":
            raise ValueError("`zero-shot` takes no `checkpoint`; leave one out, or give a search its --checkpoint")
        return self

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
