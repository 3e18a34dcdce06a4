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
def hold(card_ids: list[str], on_wait: Callable[[str], None]) -> Iterator[None]:
    """Wait for these cards, and keep other runs off them. All take them in one order, so that none deadlocks."""
    with contextlib.ExitStack() as held:
        for card in sorted(card_ids):
            message = f"waiting for another run on GPU {card}; CUDA_VISIBLE_DEVICES gives each run its own cards"
            held.enter_context(platform.machine_lock(f"mamba-vmr-gpu-{card}", functools.partial(on_wait, message)))
        yield


@contextlib.contextmanager
def turn(settings: Settings, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the run's cards. Its models are unloaded before the next run gets them."""
    with hold(visible(settings), on_wait):
        try:
            yield
        finally:
            residents.release()
