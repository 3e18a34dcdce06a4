"""Runs take turns on this machine's GPUs, whatever their workspaces: vLLM and a renderer each fill a card."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from . import residents
from .settings import Settings


def visible(settings: Settings) -> list[str]:
    """The cards that a run may use here, by names that `CUDA_VISIBLE_DEVICES` does not change."""
    if settings.run.scheduler or residents.device(settings) == "cpu":
        return []
    import torch

    return [str(torch.cuda.get_device_properties(number).uuid) for number in range(residents.gpu_count())]


@contextlib.contextmanager
def turn(settings: Settings, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the run's cards. Its models are unloaded before the next run gets them."""
    with contextlib.ExitStack() as held:
        for card in sorted(visible(settings)):
            lock = filelock.FileLock(Path(tempfile.gettempdir(), f"mamba-vmr-gpu-{card}.lock"), mode=0o666)
            try:
                held.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                on_wait(f"waiting for another run on GPU {card}; CUDA_VISIBLE_DEVICES gives each run its own cards")
                held.enter_context(lock.acquire(poll_interval=0.5))
        held.callback(residents.release)
        yield
