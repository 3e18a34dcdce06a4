"""Each render profile against stock diffusers: CogVideoX-2b's full architecture, with random weights, on a GPU.

It needs only torch, diffusers and transformers, and runs from a checkout that is not installed.
"""

import copy
import time
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLCogVideoX, CogVideoXDDIMScheduler, CogVideoXPipeline, CogVideoXTransformer3DModel
from mamba_vmr.tasks.priors.cogvideox import CogVideoX, Shape
from mamba_vmr.tasks.priors.profiles import profiles
from transformers import BatchEncoding, T5Config, T5EncoderModel

from .measure import report

SCHEDULER = {"prediction_type": "v_prediction", "timestep_spacing": "trailing", "rescale_betas_zero_snr": True}
T5_XXL = {
    "d_model": 4096,
    "d_kv": 64,
    "d_ff": 10240,
    "num_layers": 24,
    "num_heads": 64,
    "feed_forward_proj": "gated-gelu",
}


def main(_: Path) -> None:
    if not torch.cuda.is_available():
        return print("not measured: there is no GPU")
    with torch.device("cuda"):
        torch.set_default_dtype(torch.float16)
        parts = {
            "text_encoder": T5EncoderModel(T5Config(**T5_XXL)),
            "vae": AutoencoderKLCogVideoX(),
            "transformer": CogVideoXTransformer3DModel(),
        }
        torch.set_default_dtype(torch.float32)
    print(torch.cuda.get_device_name())
    compare({name: part.eval() for name, part in parts.items()}, Shape(steps=50), "cuda")


def compare(parts: dict[str, Any], shape: Shape, device: str) -> dict[str, float]:
    """Seconds a clip. `draft`'s adapter is merged into the weights, so leaving it out does not change the time."""

    def pipeline() -> Any:
        own = {name: part if name == "text_encoder" else copy.deepcopy(part) for name, part in parts.items()}
        made = CogVideoXPipeline(
            tokenizer=Tokens(), scheduler=CogVideoXDDIMScheduler(**SCHEDULER, clip_sample=False), **own
        )
        made.set_progress_bar_config(disable=True)
        return made

    stock, length = pipeline(), parts["transformer"].config.max_text_seq_length
    for steps in (2, shape.steps):  # The first round warms up.
        started = time.perf_counter()
        stock("a prompt", num_inference_steps=steps, output_type="np", max_sequence_length=length)
    took = {"stock": time.perf_counter() - started}
    report("stock", seconds_a_clip=took["stock"])
    del stock
    for name, profile in profiles().items():
        renderer = CogVideoX(pipeline(), profile, shape, device)
        for steps in (4, shape.steps):
            renderer.shape, started = Shape(steps=steps), time.perf_counter()
            clips = [clip.cpu() for clip in renderer.render(["a prompt"] * renderer.batch, range(renderer.batch))]
        took[name] = (time.perf_counter() - started) / len(clips)
        report(name, seconds_a_clip=took[name], ratio=took["stock"] / took[name], batch=renderer.batch)
    return took


class Tokens:
    """Stands in for T5's tokenizer, which a machine without a network cannot fetch."""

    def __call__(self, prompts: list[str], max_length: int = 1, **_: Any) -> BatchEncoding:
        return BatchEncoding({"input_ids": torch.ones(len(prompts), max_length, dtype=torch.long)})
