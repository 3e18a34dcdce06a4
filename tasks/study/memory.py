"""The memory that one training step adds, against the video's length, with random weights and inputs."""

import json
import subprocess
import sys
import threading

import psutil
import torch
import torch.nn.functional as F

from ...model.network.batch import Queries, Videos
from ...model.network.config import Inputs
from ...model.network.moments import MomentModel
from ...storage.workspace import Workspace
from ..engine import devices
from ..engine.settings import ModelSettings, Settings
from .tables import MEMORY_FILE

LENGTHS = (128, 512, 700, 1024)
MODELS = {
    "default": {"preset": "default"},
    "paper": {"preset": "paper"},
    "Longformer, 12 layers": {"preset": "paper", "backbone": "longformer", "layers": 12},
    "Transformer, 12 layers": {"preset": "paper", "backbone": "transformer", "layers": 12},
}


def store_memory_curves(settings: Settings, workspace: Workspace) -> None:
    device = devices.training_device(settings)
    curves = {name: list(zip(LENGTHS, measure(model, LENGTHS, device), strict=True)) for name, model in MODELS.items()}
    workspace.write(MEMORY_FILE, json.dumps({"device": device, "curves": curves}).encode())


def measure(model: dict, lengths: tuple[int, ...], device: str) -> list[float]:
    """GB at each of the rising `lengths`. A process of its own, so that no earlier allocation hides any."""
    command = [sys.executable, "-P", "-m", __name__, json.dumps([model, lengths, device])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def random_batch(
    length: int, batch: int = 1, device: str = "cpu"
) -> tuple[Videos, Queries, torch.Tensor, torch.Tensor]:
    def vectors(*shape: int) -> torch.Tensor:
        return F.normalize(torch.randn(batch, *shape, 512), dim=-1)

    two, nothing = torch.full((batch,), 2), torch.zeros(batch, 0, 0)
    videos = Videos(
        vectors(length), torch.full((batch,), length), vectors(0), nothing, torch.zeros(batch, length, 1).long()
    )
    queries = Queries(vectors(), vectors(), vectors(2), two, vectors(2), two, torch.zeros(batch, 1, 0))
    truth = torch.tensor([[[length / 4, length / 2]]], device=device).expand(batch, 1, 2)
    return videos.to(device), queries.to(device), truth, torch.arange(batch, device=device)


def _steps(settings: dict, lengths: list[int], device: str) -> list[float]:
    model = MomentModel(ModelSettings(**settings).network, Inputs(512, 512, 0, True, 1.0)).to(device)
    optimizer, process, done = torch.optim.AdamW(model.parameters(), fused=True), psutil.Process(), threading.Event()
    if device == "cuda":  # Triton tunes its kernels in a large buffer, once.
        model(*random_batch(lengths[0], device=device)).backward()
        optimizer.zero_grad()
        torch.cuda.reset_peak_memory_stats()
    before = peak = torch.cuda.memory_allocated() if device == "cuda" else process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    added = []
    for length in lengths:
        model(*random_batch(length, device=device)).backward()
        optimizer.step()
        optimizer.zero_grad()
        added.append(round(((torch.cuda.max_memory_allocated() if device == "cuda" else peak) - before) / 1e9, 3))
    done.set()
    return added


if __name__ == "__main__":
    print(json.dumps(_steps(*json.loads(sys.argv[1]))))
