"""Renders with the parts of diffusers' CogVideoX pipeline, under a profile."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch._dynamo
from diffusers import CogVideoXDPMScheduler, CogVideoXPipeline, CogVideoXTransformer3DModel
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...base.errors import UserError
from ...model.encoders.hub import Model
from .profiles import Profile
from .speedups import ReusableBlocks, use_fp8

ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
GIB = 2**30
T5_BATCH = 16
T = TypeVar("T")


@dataclass(frozen=True)
class Shape:
    """What is None is the model's own."""

    frames: int | None = None
    steps: int | None = None
    guidance: float = 6.0


def load_pipeline(model: Model, adapter: Path | None, device: str) -> Any:
    config: Any = CogVideoXTransformer3DModel.load_config(model.name, subfolder="transformer", revision=model.commit)
    is_5b = config.get("use_rotary_positional_embeddings", False)
    pipeline = CogVideoXPipeline.from_pretrained(
        model.name, revision=model.commit, dtype=dtype_for(is_5b, device), use_safetensors=True
    )
    if is_5b:
        pipeline.scheduler = CogVideoXDPMScheduler.from_config(pipeline.scheduler.config, timestep_spacing="trailing")
    if adapter:
        pipeline.load_lora_weights(str(adapter.parent), weight_name=adapter.name, use_safetensors=True)
        pipeline.fuse_lora()
        pipeline.unload_lora_weights()
    return pipeline


def dtype_for(is_5b: bool, device: str) -> torch.dtype:
    """Each model's own: 5b renders black frames in float16."""
    if device == "cpu":
        return torch.float32
    return torch.bfloat16 if is_5b else torch.float16


class CogVideoX:
    def __init__(self, pipeline: Any, profile: Profile, shape: Shape, device: str, batch: int | None = None) -> None:
        self.pipeline, self.profile, self.shape = pipeline, profile, shape
        self.device = torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.batch = batch or 2
        self.parks_t5 = False
        """Whether T5 leaves the GPU while clips are denoised."""
        self.takes_turns = False
        """Whether the transformer and the VAE also leave it while T5 runs."""
        self._empty_prompt: Tensor | None = None
        self.blocks = _streamline(pipeline)
        self._load_denoiser()
        if self.on_gpu:
            if profile.fp8 and torch.cuda.get_device_capability() >= (8, 9):
                self._needing("to convert its transformer to fp8", use_fp8, self.blocks)
            for block in self.blocks.blocks:
                block.compile(dynamic=False)
            memory = torch.cuda.get_device_properties().total_memory * torch.cuda.get_per_process_memory_fraction()
            self.parks_t5 = memory < 48 * GIB
            self.batch = batch or max(1, min(4, int(memory / (32 * GIB))))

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
                        "one clip does not fit in the GPU's memory; try CogVideoX-2b, or fewer prior.frames"
                    )
                self.batch //= 2
                continue
            for clip in latents.split(1):
                frames = _unless_out_of_memory(self._decode, clip)
                if frames is None:
                    self.pipeline.vae.enable_tiling()
                    frames = self._needing("to decode a clip", self._decode, clip)
                yield frames
            done += len(latents)

    def _embed(self, prompts: Sequence[str]) -> Tensor:
        """T5 runs once for a whole shard. It is as large as 5b, so on a small card the two take turns."""
        if not self.takes_turns:
            embedded = _unless_out_of_memory(self._run_t5, prompts)
            if embedded is not None:
                return embedded
            self.takes_turns = self.parks_t5 = True
        self._move_denoiser("cpu")
        embedded = self._needing("for its text encoder", self._run_t5, prompts)
        self._load_denoiser()
        return embedded

    @torch.no_grad()
    def _run_t5(self, prompts: Sequence[str]) -> Tensor:
        self.pipeline.text_encoder.to(self.device)
        texts = [*prompts, ""] if self._empty_prompt is None else list(prompts)
        options = {
            "device": self.device,
            "dtype": self.pipeline.transformer.dtype,
            "do_classifier_free_guidance": False,
            "max_sequence_length": self.pipeline.transformer.config.max_text_seq_length,
        }
        batches = (texts[start : start + T5_BATCH] for start in range(0, len(texts), T5_BATCH))
        embedded = torch.cat([self.pipeline.encode_prompt(batch, **options)[0] for batch in batches])
        if self._empty_prompt is None:
            self._empty_prompt = embedded[-1:].clone()
        if self.parks_t5:
            self.pipeline.text_encoder.to("cpu")
        return embedded[: len(prompts)]

    def _load_denoiser(self) -> None:
        self._needing("for its transformer and VAE", self._move_denoiser, self.device)

    def _move_denoiser(self, device: torch.device | str) -> None:
        self.pipeline.transformer.to(device)
        self.pipeline.vae.to(device)

    def _needing(self, purpose: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function`, for which no more memory can be freed."""
        try:
            return function(*arguments)
        except torch.OutOfMemoryError as error:
            denoiser_gib = _gib(self.pipeline.transformer) + _gib(self.pipeline.vae)
            raise UserError(
                f"CogVideoX has too little GPU memory {purpose}: it needs {_gib(self.pipeline.text_encoder):.1f} GiB "
                f"for the text encoder and, in turn, {denoiser_gib:.1f} GiB for the transformer and VAE, with room "
                "to run them; free the GPU, or use a larger one or a smaller prior.model"
            ) from error

    @torch.no_grad()
    def _denoise(self, prompts: Tensor, seeds: Sequence[int]) -> Tensor:
        assert self._empty_prompt is not None
        pipeline, profile, scheduler = self.pipeline, self.profile, self.pipeline.scheduler
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        latents = self._noise(generators, prompts.dtype)
        scheduler.set_timesteps(self.shape.steps or 50)
        timesteps: list[int] = list(profile.timesteps) or scheduler.timesteps.tolist()
        is_dpm = isinstance(scheduler, CogVideoXDPMScheduler)
        clean = None  # DPM's last estimate of the clean clip
        rotary = None
        if pipeline.transformer.config.use_rotary_positional_embeddings:
            pixels = (side * pipeline.vae_scale_factor_spatial for side in latents.shape[-2:])
            rotary = pipeline._prepare_rotary_positional_embeddings(*pixels, latents.shape[1], self.device)
        both = torch.cat([self._empty_prompt.expand_as(prompts), prompts])
        for step, timestep in enumerate(timesteps):
            guided = self.shape.guidance > 1 and profile.is_guided(step, len(timesteps))
            self.blocks.reuse = not profile.runs_blocks(step, len(timesteps))
            noisy = torch.cat([latents, latents]) if guided else latents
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
                if is_dpm:
                    scale = _dynamic_guidance(scale, timestep, len(timesteps))
                unprompted, prompted = velocity.chunk(2)
                velocity = unprompted + scale * (prompted - unprompted)
            if profile.timesteps:
                latents = _ddim_step(scheduler.alphas_cumprod, velocity, latents, timesteps[step : step + 2])
            elif is_dpm:
                before = timesteps[step - 1] if step else None
                dpm_step: Any = scheduler.step  # Its annotations omit the None and the list that diffusers passes it.
                latents, clean = dpm_step(velocity, clean, timestep, before, latents, generator=generators)[:2]
            else:
                latents = scheduler.step(velocity, timestep, latents, return_dict=False)[0]
            latents = latents.to(prompts.dtype)
        return latents

    def _noise(self, generators: list[torch.Generator], dtype: torch.dtype) -> Tensor:
        config, pixels = self.pipeline.transformer.config, self.pipeline.vae_scale_factor_spatial
        height, width = config.sample_height * pixels, config.sample_width * pixels
        frames = self.shape.frames or config.sample_frames
        return self.pipeline.prepare_latents(
            len(generators), config.in_channels, frames, height, width, dtype, self.device, generators
        )

    @torch.no_grad()
    def _decode(self, latents: Tensor) -> Tensor:
        if self.profile.square:
            latents = _middle_square(latents)
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            return self.pipeline.decode_latents(latents)[0].permute(1, 2, 3, 0).float() / 2 + 0.5


def _streamline(pipeline: Any) -> ReusableBlocks:
    """Rearrange the weights for speed, before they take any of the GPU's memory. Returns the transformer's blocks."""
    for layer in pipeline.vae.modules():
        if isinstance(layer, nn.Conv3d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)
    transformer = pipeline.transformer
    transformer.fuse_qkv_projections()
    for block in transformer.transformer_blocks:  # Fusing keeps the originals, which are 2 GB of 5b.
        del block.attn1.to_q, block.attn1.to_k, block.attn1.to_v
    blocks = ReusableBlocks(transformer.transformer_blocks)
    transformer.transformer_blocks = nn.ModuleList([blocks])
    return blocks


def _gib(model: nn.Module) -> float:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) / GIB


@contextlib.contextmanager
def _on_gpu() -> Iterator[None]:
    """Each size of batch and each profile compiles anew, and past 8 of them PyTorch would stop doing so.

    A block that cannot be compiled, for want of memory or of a C compiler, runs as it is.
    """
    compiling = torch._dynamo.config.patch(recompile_limit=64, suppress_errors=True)
    with sdpa_kernel(ATTENTION, set_priority=True), compiling:
        yield


def _dynamic_guidance(scale: float, timestep: int, steps: int) -> float:
    """5b's guidance at one timestep, as diffusers computes it."""
    return 1 + scale * (1 - math.cos(math.pi * ((steps - timestep) / steps) ** 5.0)) / 2


def _ddim_step(signal: Tensor, velocity: Tensor, latents: Tensor, timesteps: list[int]) -> Tensor:
    """From `timesteps[0]` to `timesteps[1]`, or to the clean clip. diffusers' own step assumes even spacing."""
    now = float(signal[timesteps[0]])
    then = float(signal[timesteps[1]]) if len(timesteps) > 1 else 1.0
    clean = now**0.5 * latents - (1 - now) ** 0.5 * velocity
    noise = now**0.5 * velocity + (1 - now) ** 0.5 * latents
    return then**0.5 * clean + (1 - then) ** 0.5 * noise


def _middle_square(latents: Tensor) -> Tensor:
    side = min(latents.shape[-2:])
    top, left = ((length - side) // 2 for length in latents.shape[-2:])
    return latents[..., top : top + side, left : left + side].contiguous()


def _unless_out_of_memory(function: Any, *arguments: Any) -> Tensor | None:
    # The caller retries outside the handler, where the traceback no longer holds the failed attempt's tensors.
    with contextlib.suppress(torch.OutOfMemoryError):
        return function(*arguments)
    torch.cuda.empty_cache()
    return None
