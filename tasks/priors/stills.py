"""The paper's ablations of the prior: one still image, and Stable Video Diffusion from that image."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from diffusers import AutoPipelineForText2Image, StableVideoDiffusionPipeline
from torch import Tensor

from ..engine.settings import PriorSettings


class StillImage:
    def __init__(self, prior: PriorSettings, device: str) -> None:
        self.pipeline = _load(AutoPipelineForText2Image, prior.image_model, device)
        self.options = _given(height=prior.height, width=prior.width, num_inference_steps=prior.steps)
        self.guidance = prior.guidance

    def image(self, prompt: str, seed: int, output_type: str) -> Any:
        generator = torch.Generator().manual_seed(seed)
        options = {"guidance_scale": self.guidance, "generator": generator, "output_type": output_type}
        return self.pipeline(prompt, **self.options, **options).images[0]

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        for prompt, seed in zip(prompts, seeds, strict=True):
            yield torch.from_numpy(self.image(prompt, seed, "np"))[None]


class AnimatedImage(StillImage):
    def __init__(self, prior: PriorSettings, device: str) -> None:
        super().__init__(prior, device)
        self.animator = _load(StableVideoDiffusionPipeline, prior.svd_model, device)
        self.options = {"height": 576, "width": 1024} | self.options
        self.frames = _given(num_frames=prior.frames)

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        for prompt, seed in zip(prompts, seeds, strict=True):
            options = {"generator": torch.Generator().manual_seed(seed), "decode_chunk_size": 4, "output_type": "np"}
            clip = self.animator(self.image(prompt, seed, "pil"), **self.options, **self.frames, **options)
            yield torch.from_numpy(clip.frames[0])


def _load(kind: Any, model: str, device: str) -> Any:
    dtype = torch.float32 if device == "cpu" else torch.float16
    pipeline = kind.from_pretrained(model, dtype=dtype, use_safetensors=True).to(device)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
