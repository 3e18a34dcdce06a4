"""The paper's ablations of the prior: one still image, and Stable Video Diffusion from that image."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from diffusers import AutoPipelineForText2Image, StableVideoDiffusionPipeline
from torch import Tensor

from ...model.encoders.hub import Model
from ...storage.workspace import Workspace
from ..engine.models import pinned
from ..engine.settings import PriorSettings
from .stock import given

EMBEDDINGS = ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "negative_pooled_prompt_embeds")
"""What `encode_prompt` returns. Only SDXL has the last two."""


class StillImage:
    def __init__(self, prior: PriorSettings, workspace: Workspace, device: str) -> None:
        self.pipeline = _load(AutoPipelineForText2Image, pinned(workspace, prior.image_model), device)
        self.options = given(height=prior.height, width=prior.width, num_inference_steps=prior.steps)
        self.guidance = prior.guidance

    def image(self, prompt: str, seed: int, output_type: str) -> Any:
        generator = torch.Generator().manual_seed(seed)
        options = {"guidance_scale": self.guidance, "generator": generator, "output_type": output_type}
        return self.pipeline(**self._conditions(prompt), **self.options, **options).images[0]

    @torch.no_grad()
    def _conditions(self, prompt: str) -> dict[str, Any]:
        """Stable Diffusion reads 77 tokens, but attends to any number: a longer prompt is read in parts, and joined."""
        parts = list(_parts(prompt, self.pipeline.tokenizer)) if hasattr(self.pipeline, "unet") else [prompt]
        if len(parts) == 1:
            return {"prompt": prompt}
        options = {"device": self.pipeline.device, "num_images_per_prompt": 1, "do_classifier_free_guidance": True}
        encoded = zip(*(self.pipeline.encode_prompt(part, **options) for part in parts), strict=True)
        # The pooled vector is that of the first part, which holds the query.
        return {
            name: by_part[0] if "pooled" in name else torch.cat(by_part, 1)
            for name, by_part in zip(EMBEDDINGS, encoded, strict=False)
        }

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        for prompt, seed in zip(prompts, seeds, strict=True):
            yield torch.from_numpy(self.image(prompt, seed, "np"))[None]


class AnimatedImage(StillImage):
    def __init__(self, prior: PriorSettings, workspace: Workspace, device: str) -> None:
        super().__init__(prior, workspace, device)
        self.animator = _load(StableVideoDiffusionPipeline, pinned(workspace, prior.svd_model), device)
        self.options = {"height": 576, "width": 1024} | self.options
        self.frames = given(num_frames=prior.frames)

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        for prompt, seed in zip(prompts, seeds, strict=True):
            options = {"generator": torch.Generator().manual_seed(seed), "decode_chunk_size": 4, "output_type": "np"}
            clip = self.animator(self.image(prompt, seed, "pil"), **self.options, **self.frames, **options)
            yield torch.from_numpy(clip.frames[0])


def _parts(prompt: str, tokenizer: Any) -> Iterator[str]:
    """Each as long as fits between the start and the end token, and cut between words where there are any."""
    room = tokenizer.model_max_length - 2
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    while len(offsets := tokenizer(prompt, **options).offset_mapping) > room:
        part = prompt[: offsets[room][0]].rsplit(" ", 1)[0]
        yield part
        prompt = prompt[len(part) :].lstrip()
    yield prompt


def _load(kind: Any, model: Model, device: str) -> Any:
    dtype = torch.float32 if device == "cpu" else torch.float16
    pipeline = kind.from_pretrained(model.name, revision=model.commit, dtype=dtype, use_safetensors=True).to(device)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline
