"""Makes importing large libraries quicker."""

import functools
import gc
import importlib.util
import sys
from types import ModuleType


def collect_garbage_seldom() -> None:
    """Imports and a large build make millions of objects that all stay, and by default Python collects every 700."""
    gc.set_threshold(200_000, 10, 10)


@functools.cache
def import_alone(name: str) -> ModuleType:
    """The module `name`, without running its top package's `__init__`. That package can still be imported later."""
    top = name.partition(".")[0]
    if top in sys.modules or not (package := importlib.util.find_spec(top)):
        return importlib.import_module(name)
    sys.modules[top] = importlib.util.module_from_spec(package)
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules[top]
