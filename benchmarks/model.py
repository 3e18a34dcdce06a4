"""The model's speed and memory, with random weights and inputs."""

from pathlib import Path

import torch
from mamba_vmr.model.network.backbones import Backbone
from mamba_vmr.model.network.config import Inputs, NetworkConfig
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.tasks.study.memory import measure, random_batch
from torch import nn

from .measure import report, seconds


def main(_: Path) -> None:
    config = NetworkConfig()
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        layer = nn.TransformerEncoderLayer(config.width, config.width // 32, 4 * config.width, 0.0, batch_first=True)
        transformer = nn.TransformerEncoder(layer, config.layers, enable_nested_tensor=False).to(device)
        backbone = Backbone(config).to(device)
        baseline, short, long = (
            _step(transformer, 4096, device),
            _step(backbone, 4096, device),
            _step(backbone, 16384, device),
        )
        report(
            f"backbone step, 4,096 clips, {device}",
            ms=1e3 * short,
            transformer_ms=1e3 * baseline,
            ratio=baseline / short,
        )
        report(f"backbone step, 16,384 clips, {device}", ms=1e3 * long, times_4096=long / short)
        report(f"`paper` step, 1,024 clips, {device}", added_GB=measure({"preset": "paper"}, (1024,), device)[0])

    model = MomentModel(config, Inputs(512, 512, 0, True, 1.0)).eval()
    for clips in (100, 1000, 10000):
        with torch.inference_mode():
            videos, queries = random_batch(clips)[:2]
            took = seconds(lambda: model.locate(videos.to("cpu"), queries, 10), 31 if clips < 5000 else 3)  # noqa: B023
        report(f"one query against {clips} clips, top 10, cpu", ms=1e3 * took)


def _step(module: nn.Module, clips: int, device: str) -> float:
    batch = 1 if device == "cpu" else 32  # A GPU would otherwise only be timed on launching kernels.
    x = torch.randn(batch, clips, NetworkConfig().width, device=device, requires_grad=True)
    more = (
        (torch.ones(batch, clips, dtype=torch.bool, device=device), x[:, 0], x) if isinstance(module, Backbone) else ()
    )

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            loss = module(x, *more).square().mean()
        loss.backward()
        loss.item()

    return seconds(step, 7)
