"""Renders with the parts of diffusers' CogVideoX pipeline, under a profile. Needs only torch and diffusers."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from diffusers import CogVideoXDPMScheduler, CogVideoXPipeline, CogVideoXTransformer3DModel
from huggingface_hub import snapshot_download
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...base.errors import UserError
from .profiles import Profile
from .speedups import ReusableBlocks, use_fp8

ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
GIB = 2**30


@dataclass(frozen=True)
class Shape:
    """Sizes that are None are the model's own."""

    frames: int | None = None
    height: int | None = None
    width: int | None = None
    steps: int | None = None
    guidance: float = 6.0


def load_pipeline(model: str, revision: str, adapter: str | None, device: str) -> Any:
    config: Any = CogVideoXTransformer3DModel.load_config(model, subfolder="transformer", revision=revision)
    is_5b = config.get("use_rotary_positional_embeddings", False)
    if config.get("patch_size_t") or (adapter and is_5b):
        raise UserError("prior.model must be CogVideoX-2b or -5b, and 2b for the `draft` profile's adapter")
    pipeline = CogVideoXPipeline.from_pretrained(
        model, revision=revision, dtype=dtype_for(is_5b, device), use_safetensors=True
    )
    if is_5b:
        pipeline.scheduler = CogVideoXDPMScheduler.from_config(pipeline.scheduler.config, timestep_spacing="trailing")
    if adapter:
        file = _adapter_file(adapter)
        pipeline.load_lora_weights(str(file.parent), weight_name=file.name, use_safetensors=True)
        pipeline.fuse_lora()
        pipeline.unload_lora_weights()
    return pipeline


def _adapter_file(adapter: str) -> Path:
    """Given a repository's name, diffusers asks the hub for the file's name each time, and so fails offline."""
    place = Path(adapter if Path(adapter).exists() else snapshot_download(adapter, allow_patterns="*.safetensors"))
    files = sorted(place.glob("*.safetensors")) if place.is_dir() else [place]
    if len(files) != 1:
        raise UserError(f"prior.adapter: {adapter} holds {len(files)} safetensors files, not one")
    return files[0]


def dtype_for(is_5b: bool, device: str) -> torch.dtype:
    """Each model's own: 5b renders black frames in float16."""
    return torch.float32 if device == "cpu" else torch.bfloat16 if is_5b else torch.float16


class CogVideoX:
    def __init__(self, pipeline: Any, profile: Profile, shape: Shape, device: str, batch: int | None = None) -> None:
        self.pipeline, self.profile, self.shape, self.device = pipeline, profile, shape, torch.device(device)
        transformer, self.on_gpu = pipeline.transformer.to(device), self.device.type == "cuda"
        for layer in pipeline.vae.to(device).modules():
            if isinstance(layer, nn.Conv3d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)
        transformer.fuse_qkv_projections()
        for block in transformer.transformer_blocks:  # Fusing keeps the originals, which are 2 GB of 5b.
            del block.attn1.to_q, block.attn1.to_k, block.attn1.to_v
        self.blocks = ReusableBlocks(transformer.transformer_blocks)
        transformer.transformer_blocks = nn.ModuleList([self.blocks])
        self.batch, self.parks_t5 = batch or 2, False
        if self.on_gpu:
            if profile.fp8 and torch.cuda.get_device_capability() >= (8, 9):
                use_fp8(self.blocks)
            for block in self.blocks.blocks:
                block.compile(dynamic=False)
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self.parks_t5 = memory < 48 * GIB
            self.batch = batch or max(1, min(4, int(memory / (32 * GIB) / profile.frame_scale**2)))
        self._empty_prompt: Tensor | None = None

    def render(self, prompts: Sequence[str], seeds: Sequence[int]) -> Iterator[Tensor]:
        """Each prompt's clip, (frames, height, width, 3), from 0 to 1."""
        embedded, done = self._embed(prompts), 0
        while done < len(prompts):
            batch = slice(done, done + self.batch)
            latents = _unless_out_of_memory(self._denoise, embedded[batch], seeds[batch])
            self.blocks.added = None
            if latents is None:
                if self.batch == 1:
                    raise UserError(
                        "one clip does not fit in the GPU's memory; try prior.profile=draft or CogVideoX-2b"
                    )
                self.batch //= 2
                continue
            for clip in latents.split(1):
                frames = _unless_out_of_memory(self._decode, clip)
                if frames is None:
                    self.pipeline.vae.enable_tiling()
                    frames = self._decode(clip)
                yield frames
            done += len(latents)

    @torch.no_grad()
    def _embed(self, prompts: Sequence[str]) -> Tensor:
        """T5 runs once for a whole shard. On a small card it then leaves the GPU, since it is as large as 5b."""
        self.pipeline.text_encoder.to(self.device)
        texts = [*prompts, ""] if self._empty_prompt is None else list(prompts)
        options = {
            "device": self.device,
            "dtype": self.pipeline.transformer.dtype,
            "do_classifier_free_guidance": False,
        }
        options["max_sequence_length"] = self.pipeline.transformer.config.max_text_seq_length
        embedded = torch.cat(
            [self.pipeline.encode_prompt(texts[i : i + 16], **options)[0] for i in range(0, len(texts), 16)]
        )
        if self._empty_prompt is None:
            self._empty_prompt = embedded[-1:].clone()
        if self.parks_t5:
            self.pipeline.text_encoder.to("cpu")
        return embedded[: len(prompts)]

    @torch.no_grad()
    def _denoise(self, prompts: Tensor, seeds: Sequence[int]) -> Tensor:
        assert self._empty_prompt is not None
        pipeline, profile, scheduler = self.pipeline, self.profile, self.pipeline.scheduler
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        latents = self._noise(generators, prompts.dtype)
        scheduler.set_timesteps(self.shape.steps or 50)
        timesteps: list[int] = list(profile.timesteps) or scheduler.timesteps.tolist()
        rotary, is_dpm, clean = None, isinstance(scheduler, CogVideoXDPMScheduler), None
        if pipeline.transformer.config.use_rotary_positional_embeddings:
            pixels = (side * pipeline.vae_scale_factor_spatial for side in latents.shape[-2:])
            rotary = pipeline._prepare_rotary_positional_embeddings(*pixels, latents.shape[1], self.device)
        both = torch.cat([self._empty_prompt.expand_as(prompts), prompts])
        for step, timestep in enumerate(timesteps):
            guided = self.shape.guidance > 1 and profile.is_guided(step, len(timesteps))
            self.blocks.reuse = not profile.runs_blocks(step, len(timesteps))
            noisy = torch.cat([latents] * (1 + guided))
            with _on_gpu() if self.on_gpu else contextlib.nullcontext():
                velocity = pipeline.transformer(
                    hidden_states=noisy,
                    encoder_hidden_states=both if guided else prompts,
                    timestep=torch.full((len(noisy),), timestep, device=self.device),
                    image_rotary_emb=rotary,
                    return_dict=False,
                )[0].float()
            if guided:
                scale = self.shape.guidance
                if is_dpm:  # 5b's dynamic guidance, as diffusers computes it
                    scale = (
                        1 + scale * (1 - math.cos(math.pi * ((len(timesteps) - timestep) / len(timesteps)) ** 5.0)) / 2
                    )
                unprompted, prompted = velocity.chunk(2)
                velocity = unprompted + scale * (prompted - unprompted)
            if profile.timesteps:
                latents = _ddim_step(scheduler.alphas_cumprod, velocity, latents, timesteps[step : step + 2])
            elif is_dpm:
                before = timesteps[step - 1] if step else None
                latents, clean = scheduler.step(velocity, clean, timestep, before, latents, generator=generators)[:2]
            else:
                latents = scheduler.step(velocity, timestep, latents, return_dict=False)[0]
            latents = latents.to(prompts.dtype)
        return latents

    def _noise(self, generators: list[torch.Generator], dtype: torch.dtype) -> Tensor:
        """Drawn at the full size, so that a smaller frame starts from the middle of the same noise."""
        config, pixels = self.pipeline.transformer.config, self.pipeline.vae_scale_factor_spatial
        height, width = (
            self.shape.height or config.sample_height * pixels,
            self.shape.width or config.sample_width * pixels,
        )
        frames = self.shape.frames or config.sample_frames
        noise = self.pipeline.prepare_latents(
            len(generators), config.in_channels, frames, height, width, dtype, self.device, generators
        )
        sides = (2 * max(1, round(side * self.profile.frame_scale / 2)) for side in noise.shape[-2:])
        return _middle(noise, *sides)

    @torch.no_grad()
    def _decode(self, latents: Tensor) -> Tensor:
        if self.profile.square:
            latents = _middle(latents, *[min(latents.shape[-2:])] * 2)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return self.pipeline.decode_latents(latents)[0].permute(1, 2, 3, 0).float() / 2 + 0.5


@contextlib.contextmanager
def _on_gpu() -> Iterator[None]:
    """Each size of batch and each profile compiles anew, and past 8 of them PyTorch would stop doing so.

    A block that cannot be compiled, for want of memory or of a C compiler, runs as it is.
    """
    compiling = torch._dynamo.config.patch(recompile_limit=64, suppress_errors=True)
    with sdpa_kernel(ATTENTION, set_priority=True), compiling:
        yield


def _ddim_step(signal: Tensor, velocity: Tensor, latents: Tensor, timesteps: list[int]) -> Tensor:
    """From `timesteps[0]` to `timesteps[1]`, or to the clean clip. diffusers' own step assumes even spacing."""
    now, then = float(signal[timesteps[0]]), float(signal[timesteps[1]]) if len(timesteps) > 1 else 1.0
    clean = now**0.5 * latents - (1 - now) ** 0.5 * velocity
    noise = now**0.5 * velocity + (1 - now) ** 0.5 * latents
    return then**0.5 * clean + (1 - then) ** 0.5 * noise


def _middle(latents: Tensor, height: int, width: int) -> Tensor:
    top, left = (latents.shape[-2] - height) // 2, (latents.shape[-1] - width) // 2
    return latents[..., top : top + height, left : left + width].contiguous()


def _unless_out_of_memory(function: Any, *arguments: Any) -> Tensor | None:
    # The caller retries outside the handler, where the traceback no longer holds the failed attempt's tensors.
    with contextlib.suppress(torch.OutOfMemoryError):
        return function(*arguments)
    torch.cuda.empty_cache()
    return None
