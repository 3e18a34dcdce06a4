"""Each render profile against stock diffusers: CogVideoX-2b's full architecture, with random weights, on a GPU."""

import copy
import gc
import time
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLCogVideoX, CogVideoXDDIMScheduler, CogVideoXPipeline, CogVideoXTransformer3DModel
from mamba_vmr.tasks.priors.cogvideox import GIB, CogVideoX, Shape, dtype_for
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
    print(torch.cuda.get_device_name())
    compare(full_size(), Shape(steps=50), "cuda")
    for is_5b in (False, True):
        on_a_small_card(is_5b)


def full_size(is_5b: bool = False) -> dict[str, Any]:
    sizes = {"num_layers": 42, "num_attention_heads": 48, "use_rotary_positional_embeddings": True} if is_5b else {}
    with torch.device("cuda"):
        torch.set_default_dtype(dtype_for(is_5b, "cuda"))
        t5, vae = T5EncoderModel(T5Config(**T5_XXL)), AutoencoderKLCogVideoX()
        parts = {"text_encoder": t5, "vae": vae, "transformer": CogVideoXTransformer3DModel(**sizes)}
        torch.set_default_dtype(torch.float32)
    return {name: part.eval() for name, part in parts.items()}


def pipeline(parts: dict[str, Any]) -> Any:
    scheduler = CogVideoXDDIMScheduler(**SCHEDULER, clip_sample=False)
    made = CogVideoXPipeline(tokenizer=Tokens(), scheduler=scheduler, **parts)
    made.set_progress_bar_config(disable=True)
    return made


def on_a_small_card(is_5b: bool) -> None:
    """Two shards of `exact`, in what a card of 24 GB leaves to PyTorch. A step needs no more than the one before."""
    parts = {name: part.cpu() for name, part in full_size(is_5b).items()}
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(23 * GIB / torch.cuda.get_device_properties().total_memory)
    renderer = CogVideoX(pipeline(parts), profiles()["exact"], Shape(steps=2), "cuda")
    frames = [clip.shape for _ in range(2) for clip in renderer.render(["a prompt"], [0])]
    peak, tiled = torch.cuda.max_memory_reserved() / GIB, parts["vae"].use_tiling
    report(f"{'5b' if is_5b else '2b'} in 23 GiB", frames=tuple(frames[-1]), peak_GiB=peak, tiled=tiled)
    torch.cuda.set_per_process_memory_fraction(1.0)


def compare(parts: dict[str, Any], shape: Shape, device: str) -> dict[str, float]:
    """Seconds a clip. `draft`'s adapter is merged into the weights, so leaving it out does not change the time."""

    def fresh() -> Any:
        return pipeline({name: part if name == "text_encoder" else copy.deepcopy(part) for name, part in parts.items()})

    stock, length = fresh(), parts["transformer"].config.max_text_seq_length
    for steps in (2, shape.steps):  # The first round warms up.
        started = time.perf_counter()
        stock("a prompt", num_inference_steps=steps, output_type="np", max_sequence_length=length)
    took = {"stock": time.perf_counter() - started}
    report("stock", seconds_a_clip=took["stock"])
    del stock
    for name, profile in profiles().items():
        renderer = CogVideoX(fresh(), profile, shape, device)
        for steps in (4, shape.steps):
            renderer.shape, started = Shape(steps=steps), time.perf_counter()
            clips = [clip.cpu() for clip in renderer.render(["a prompt"] * renderer.batch, range(renderer.batch))]
        took[name] = (time.perf_counter() - started) / len(clips)
        report(
            name,
            seconds_a_clip=took[name],
            ratio=took["stock"] / took[name],
            batch=renderer.batch,
            finite=bool(clips[0].isfinite().all()),
        )
    return took


class Tokens:
    """Stands in for T5's tokenizer, which a machine without a network cannot fetch."""

    def __call__(self, prompts: list[str], max_length: int = 1, **_: Any) -> BatchEncoding:
        return BatchEncoding({"input_ids": torch.ones(len(prompts), max_length, dtype=torch.long)})
