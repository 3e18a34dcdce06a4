"""The models that this process keeps loaded. One family holds the GPU at a time."""

import sys
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from . import devices
from .settings import Settings

T = TypeVar("T")
LIGHT = "light"
"""The family of all that is small enough to stay loaded side by side."""

_loaded: dict[tuple[str, Hashable], Any] = {}
_lock = threading.RLock()
_loading_s = 0.0
warm: set[str] = set()
"""The variants of the stages that have computed a row since a model was last unloaded."""


def resident(family: str, name: Hashable, load: Callable[[], T]) -> T:
    """The model `name`, loaded at most once until another family takes its place."""
    global _loading_s
    with _lock:
        if (family, name) not in _loaded:
            release(keep=family if family == LIGHT else None)
            earlier_s = _loading_s  # `load` may itself load another model, which must not count twice.
            started = time.perf_counter()
            _loaded[family, name] = load()
            _loading_s = earlier_s + time.perf_counter() - started
        return _loaded[family, name]


def server_family(settings: Settings) -> str:
    """Only a server that we start takes the GPU."""
    return LIGHT if settings.language.url else "language"


def startup_seconds() -> float:
    """What this process has spent so far on loading models, starting servers and compiling."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return _loading_s + (dynamo.calculate_time_spent()["total_wall_time"] if dynamo else 0)


def release(keep: str | None = None) -> None:
    """Unload every family but `keep`, and stop the servers among them."""
    with _lock:
        leaving = [(family, name) for family, name in _loaded if family != keep]
        for key in leaving:
            _close(_loaded.pop(key))
        if leaving:
            warm.clear()
            devices.free_gpu_memory()


def _close(model: Any) -> None:
    if hasattr(model, "close"):
        model.close()
