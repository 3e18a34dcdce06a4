"""A user's own parts, which a setting names as `package.module:Class`."""

import ast
import contextlib
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .errors import UserError


class _Source(NamedTuple):
    file: Path
    hash: str


_imported: dict[str, dict[str, _Source]] = {}
"""For each part, its modules by name, as this process imported them."""


class PartError(UserError):
    """A user's part is broken."""


def is_part(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


@contextlib.contextmanager
def blaming(setting: str, name: str) -> Iterator[None]:
    """Whatever goes wrong within becomes one line that names the part."""
    try:
        yield
    except PartError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise PartError(f"{setting} {name}: {cause.splitlines()[0]}") from error


def load_part(name: str) -> type:
    """From Python's path or, after it, the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.partition(":")
    part = getattr(importlib.import_module(module), attribute)
    if not isinstance(part, type):
        raise UserError("it is not a class")
    return part


def part_identity(setting: str, name: str) -> dict[str, str]:
    """The hashes of the part's code, for keys. Code that has changed since it was imported is imported again."""
    with blaming(setting, name):
        if any(_has_changed(source) for source in _imported.get(name, {}).values()):
            _forget(name)
        if name not in _imported:
            importlib.invalidate_caches()
            load_part(name)
            files = _module_files(name.partition(":")[0])
            _imported[name] = {module: _Source(file, _hash(file)) for module, file in files.items()}
        return {module: source.hash for module, source in _imported[name].items()}


def _has_changed(source: _Source) -> bool:
    return not source.file.exists() or _hash(source.file) != source.hash


def _forget(name: str) -> None:
    for module, source in _imported.pop(name).items():
        sys.modules.pop(module, None)
        # Python would miss an edit that keeps the size, within the same second.
        Path(importlib.util.cache_from_source(str(source.file))).unlink(missing_ok=True)


def _module_files(first_module: str) -> dict[str, Path]:
    """That module and, in turn, the user's modules that it imports: those of its package or beside it.

    Python's own `modulefinder` cannot do this: it fails on a package without an `__init__.py`.
    """
    root = _import_root(first_module)
    is_installed = root.name in ("site-packages", "dist-packages")
    top_package = first_module.partition(".")[0]
    files = {}
    waiting = [first_module]
    while waiting:
        module = waiting.pop()
        is_other_library = is_installed and module.partition(".")[0] != top_package
        if not module or module in files or is_other_library:
            continue
        parent = module.rpartition(".")[0]
        waiting.append(parent)
        path = root.joinpath(*module.split("."))
        if (path / "__init__.py").is_file():
            files[module] = path / "__init__.py"
            waiting += _imports(files[module], package=module)
        elif path.with_suffix(".py").is_file():
            files[module] = path.with_suffix(".py")
            waiting += _imports(files[module], package=parent)
    return files


def _import_root(module: str) -> Path:
    """The folder on Python's path in which an imported module was found."""
    file = Path(sys.modules[module].__file__ or "")
    path = file.parent if file.stem == "__init__" else file
    return path.parents[module.count(".")]


def _imports(file: Path, package: str) -> Iterator[str]:
    """The full names of all that the file imports, whether they are modules or not."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:32]
