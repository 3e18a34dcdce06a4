"""The models that this process keeps loaded. One family holds the GPU at a time."""

import gc
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ...base.errors import UserError
from .settings import Settings

T = TypeVar("T")
LIGHT = "light"
"""The family of all that is small enough to stay loaded side by side."""

_loaded: dict[tuple[str, Hashable], Any] = {}
_lock = threading.RLock()


def resident(family: str, name: Hashable, load: Callable[[], T]) -> T:
    """The model `name`, loaded at most once until another family takes its place."""
    with _lock:
        if (family, name) not in _loaded:
            release(keep=family if family == LIGHT else None)
            _loaded[family, name] = load()
        return _loaded[family, name]


def release(keep: str | None = None) -> None:
    """Unload every family but `keep`, and stop the servers among them."""
    with _lock:
        leaving = [key for key in _loaded if key[0] != keep]
        for key in leaving:
            getattr(_loaded.pop(key), "close", lambda: None)()
        if leaving and "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
            gc.collect()
            sys.modules["torch"].cuda.empty_cache()


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def device(settings: Settings) -> str:
    if settings.run.device == "cpu":
        return "cpu"
    if settings.run.device == "cuda" and not gpu_count():
        raise UserError("run.device is `cuda`, but no GPU was found; set run.device=cpu")
    return "cuda" if gpu_count() else "cpu"
