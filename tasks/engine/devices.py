"""Chooses where models run, and checks that the device can be used: an NVIDIA card, Apple's GPU, or the CPU.

PyTorch, which takes seconds to import, is asked only on a machine that may have a GPU.
"""

import functools
import gc
import logging
import re
import sys
import warnings
from typing import NamedTuple

from ...base import platform
from ...base.errors import UserError
from .settings import Settings

log = logging.getLogger("mamba_vmr.devices")


class Gpus(NamedTuple):
    """This machine's GPUs of one kind."""

    usable: int
    problem: str | None = None
    """Why a GPU that is present cannot be used."""


def device(settings: Settings) -> str:
    """`cuda`, `mps` or `cpu`, as PyTorch names them."""
    wanted: str = settings.run.device
    if wanted == "cpu":
        return "cpu"
    if wanted == "auto":
        return _best_device()
    gpus = nvidia_cards() if wanted == "cuda" else apple_gpu()
    if not gpus.usable:
        raise UserError(f"run.device is `{wanted}`, but {gpus.problem or 'no GPU was found'}; set run.device=cpu")
    return wanted


def training_device(settings: Settings) -> str:
    """Like `device`, but Apple's GPU only if it is asked for by name: it lacks float64 and some gradients."""
    chosen = device(settings)
    if chosen == "mps" and settings.run.device == "auto":
        return "cpu"
    return chosen


def gpu_count() -> int:
    """The number of NVIDIA cards that can be used. They are `cuda:0` and those that follow it."""
    return nvidia_cards().usable


def card_ids() -> list[str]:
    """A name for each usable NVIDIA card, which `CUDA_VISIBLE_DEVICES` does not change."""
    import torch

    return [str(torch.cuda.get_device_properties(number).uuid) for number in range(gpu_count())]


def free_gpu_memory() -> None:
    """Give back the memory of models that have been dropped. It does not import PyTorch."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()


@functools.cache
def _best_device() -> str:
    """It is cached so that a problem is told once."""
    if nvidia_cards().usable:
        return "cuda"
    if apple_gpu().usable:
        return "mps"
    problem = nvidia_cards().problem or apple_gpu().problem
    if problem:
        log.warning("using the CPU, because %s", problem)
    return "cpu"


@functools.cache
def nvidia_cards() -> Gpus:
    """No kernel is run to find out: that would take memory on a card while it is another run's turn."""
    if "torch" not in sys.modules and not platform.has_cuda_driver():
        return Gpus(0)
    import torch

    if not torch.backends.cuda.is_built():
        return Gpus(0, "this PyTorch was built without CUDA" if platform.has_cuda_driver() else None)
    # PyTorch gives its reason, such as an old driver, as a warning.
    with warnings.catch_warnings(record=True) as reasons:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            if reasons:
                return Gpus(0, f"CUDA cannot start: {_first_sentence(reasons[0].message)}")
            has_card = torch.cuda.device_count() > 0  # It asks NVML, which also counts cards that CUDA cannot use.
            return Gpus(0, "CUDA cannot use this machine's NVIDIA card; check its driver" if has_card else None)
        try:
            cards = [torch.cuda.get_device_properties(number) for number in range(torch.cuda.device_count())]
        except RuntimeError as error:
            return Gpus(0, f"CUDA cannot start: {_first_sentence(error)}")
    for number, card in enumerate(cards):  # CUDA lists the fastest card first.
        if torch.version.cuda and not _has_kernels(torch.cuda.get_arch_list(), card.major, card.minor):
            return Gpus(number, f"this PyTorch has no kernels for the {card.name} (sm_{card.major}{card.minor})")
    return Gpus(len(cards))


@functools.cache
def apple_gpu() -> Gpus:
    if not platform.MAY_HAVE_APPLE_GPU:
        return Gpus(0)
    import torch

    if not torch.backends.mps.is_available():
        return Gpus(0)
    try:
        torch.ones(8, device="mps").sum().item()  # A virtual machine may list a GPU that cannot run anything.
    except RuntimeError as error:
        return Gpus(0, f"Apple's GPU fails: {_first_sentence(error)}")
    return Gpus(1)


def _has_kernels(architectures: list[str], major: int, minor: int) -> bool:
    """Compiled code (`sm_80`) runs on later cards of its major version, and PTX (`compute_80`) on all later ones."""
    for kind, built_major, built_minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        is_new_enough = (major, minor) >= (int(built_major), int(built_minor))
        if is_new_enough and (kind == "compute" or major == int(built_major)):
            return True
    return False


def _first_sentence(message: object) -> str:
    text = str(message).removeprefix("CUDA initialization: ")
    return re.split(r"\.\s|\n", text)[0]
