"""The `[prior]` section: where a query's prior comes from."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ....base.parts import is_part
from .section import Count, Section, Share, one_of

GENERATORS = ("cogvideox", "diffusers", "image", "svd")
CONTROLS = ("oracle", "shuffled")
SOURCES = ("storyboard", *GENERATORS, "folder", "retrieved", *CONTROLS, "none")
RETRIEVED_SAMPLES = 64


class PriorSettings(Section):
    source: Annotated[str, one_of(*SOURCES)] = "storyboard"
    samples: Annotated[int, Field(ge=1, le=1024)] | None = None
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
    folder: Path | None = None
    bank: Path | None = None
    timing: bool = True
    blur: Share = 0.0

    @model_validator(mode="after")
    def _whole_latent_frames(self) -> Self:
        if self.source == "cogvideox" and self.frames and (self.frames % 8 != 1 or not 9 <= self.frames <= 49):
            raise ValueError("CogVideoX renders 9, 17, 25, 33, 41 or 49 `frames`")
        return self

    @property
    def is_rendered(self) -> bool:
        """Whether the pipeline runs a generator on the queries' prompts."""
        return self.source in GENERATORS or is_part(self.source)

    @property
    def uses_clips(self) -> bool:
        """Whether the samples are video files, rendered here or elsewhere."""
        return self.is_rendered or self.source == "folder"

    @property
    def uses_moments(self) -> bool:
        """Whether the samples are annotated moments of the data set's videos."""
        return self.source == "retrieved" or self.source in CONTROLS

    @property
    def is_oracle(self) -> bool:
        """Whether the prior is made from the query's true moment, so that its figures are only a ceiling."""
        return self.source == "oracle"

    @property
    def sample_count(self) -> int:
        """How many clips make up each query's prior. A storyboard is always the same, so it has one."""
        if not (self.uses_clips or self.uses_moments):
            return 1
        return self.samples or (RETRIEVED_SAMPLES if self.source == "retrieved" else 1)
