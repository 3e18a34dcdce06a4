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
    curves = {}
    for name, model in MODELS.items():
        gigabytes = measure(model, LENGTHS, device)
        curves[name] = list(zip(LENGTHS, gigabytes, strict=True))
    workspace.write(MEMORY_FILE, json.dumps({"device": device, "curves": curves}).encode())


def measure(model: dict, lengths: tuple[int, ...], device: str) -> list[float]:
    """GB at each of the rising `lengths`. It runs in a new process, where no freed memory can be used again."""
    command = [sys.executable, "-P", "-m", __name__, json.dumps([model, lengths, device])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def random_batch(
    length: int, batch: int = 1, device: str = "cpu"
) -> tuple[Videos, Queries, torch.Tensor, torch.Tensor]:
    """The arguments of a training step: videos of `length` clips without subtitles, and queries with two events."""

    def unit_vectors(*shape: int) -> torch.Tensor:
        return F.normalize(torch.randn(batch, *shape, 512), dim=-1)

    videos = Videos(
        clips=unit_vectors(length),
        lengths=torch.full((batch,), length),
        lines=unit_vectors(0),
        line_sentences=torch.zeros(batch, 0, 0),
        clip_lines=torch.zeros(batch, length, 1).long(),
    )
    queries = Queries(
        query=unit_vectors(),
        neutral=unit_vectors(),
        events=unit_vectors(2),
        event_counts=torch.full((batch,), 2),
        prior=unit_vectors(2),
        step_counts=torch.full((batch,), 2),
        sentences=torch.zeros(batch, 1, 0),
    )
    true_spans = torch.tensor([[[length / 4, length / 2]]], device=device).expand(batch, 1, 2)
    return videos.to(device), queries.to(device), true_spans, torch.arange(batch, device=device)


class PeakMemory:
    """The most memory that was in use since this was made: the GPU's, or else the process's resident memory."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._process = psutil.Process()
        self._stopped = threading.Event()
        self._peak_resident = self._process.memory_info().rss
        self._at_start = torch.cuda.memory_allocated() if self._on_gpu else self._peak_resident
        threading.Thread(target=self._watch, daemon=True).start()

    def added_gb(self) -> float:
        peak = torch.cuda.max_memory_allocated() if self._on_gpu else self._peak_resident
        return round((peak - self._at_start) / 1e9, 3)

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(0.002):
            self._peak_resident = max(self._peak_resident, self._process.memory_info().rss)


def _measure_here(settings: dict, lengths: list[int], device: str) -> list[float]:
    model = MomentModel(ModelSettings(**settings).network, Inputs(512, 512, 0, True, 1.0)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    if device == "cuda":  # A first step is left out, in which Triton tunes its kernels in a large buffer.
        model(*random_batch(lengths[0], device=device)).backward()
        optimizer.zero_grad()
        torch.cuda.reset_peak_memory_stats()

    memory = PeakMemory(device)
    added_gb = []
    for length in lengths:
        model(*random_batch(length, device=device)).backward()
        optimizer.step()
        optimizer.zero_grad()
        added_gb.append(memory.added_gb())
    memory.stop()
    return added_gb


if __name__ == "__main__":
    print(json.dumps(_measure_here(*json.loads(sys.argv[1]))))
