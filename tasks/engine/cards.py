"""Runs take turns on this machine's NVIDIA cards, whoever starts them: vLLM and a renderer each fill a card."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from ...base import platform
from . import devices, residents
from .settings import Settings


def visible(settings: Settings) -> list[str]:
    """The ids of the cards that a run may use on this machine."""
    if settings.run.scheduler or devices.device(settings) != "cuda":
        return []
    return devices.card_ids()


@contextlib.contextmanager
def turn(settings: Settings, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the run's cards. Its models are unloaded before the next run gets them."""
    with contextlib.ExitStack() as held:
        for card in sorted(visible(settings)):
            message = f"waiting for another run on GPU {card}; CUDA_VISIBLE_DEVICES gives each run its own cards"
            held.enter_context(platform.machine_lock(f"mamba-vmr-gpu-{card}", functools.partial(on_wait, message)))
        held.callback(residents.release)
        yield
