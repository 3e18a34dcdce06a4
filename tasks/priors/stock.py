"""Any text-to-video pipeline of diffusers, run as it is."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from diffusers import DiffusionPipeline
from torch import Tensor

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.models import pinned
from ..engine.settings import PriorSettings


class TextToVideo:
    def __init__(self, prior: PriorSettings, workspace: Workspace, device: str) -> None:
        model = pinned(workspace, prior.model, prior.revision)
        self.name = model.name
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        self.pipeline: Any = DiffusionPipeline.from_pretrained(
            model.name, revision=model.commit, dtype=dtype, use_safetensors=True
        )
        self.pipeline.set_progress_bar_config(disable=True)
        if device != "cpu":  # The text encoder, the denoiser and the VAE take turns, so only the largest has to fit.
            self.pipeline.enable_model_cpu_offload(device=device)
        self.options = given(
            num_frames=prior.frames, height=prior.height, width=prior.width, num_inference_steps=prior.steps
        )
        if "guidance_scale" in inspect.signature(self.pipeline.__call__).parameters:
            self.options["guidance_scale"] = prior.guidance

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        for prompt, seed in zip(prompts, seeds, strict=True):
            generator = torch.Generator().manual_seed(seed)
            try:
                output = self.pipeline(prompt=prompt, generator=generator, output_type="np", **self.options)
            except torch.OutOfMemoryError as error:
                raise UserError(
                    f"{self.name} does not fit in the GPU's memory; lower prior.frames, prior.height and prior.width"
                ) from error
            except ValueError as error:  # This is how a pipeline refuses a size.
                raise UserError(f"{self.name} cannot render with these [prior] settings: {error}") from error
            yield torch.from_numpy(output.frames[0])


def given(**options: Any) -> dict[str, Any]:
    """The options that are set. For the others, a pipeline has defaults of its own."""
    return {name: value for name, value in options.items() if value is not None}
