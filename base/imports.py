"""Imports one module of a library."""

import functools
import importlib.util
import sys
from types import ModuleType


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
