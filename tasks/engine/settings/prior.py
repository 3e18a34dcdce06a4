"""The `[prior]` section: where a query's prior comes from."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt, model_validator

from .section import Count, Section, one_of


class PriorSettings(Section):
    source: Annotated[str, one_of("storyboard", "cogvideox", "image", "svd", "none")] = "storyboard"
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
