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

from .errors import UserError

_imported: dict[str, dict[str, tuple[Path, str]]] = {}
"""For each part, the files of its modules and their hashes, as this process imported them."""


class PartError(UserError):
    """A user's part is broken."""


def is_part(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


@contextlib.contextmanager
def blaming(setting: str, name: str) -> Iterator[None]:
    """Whatever goes wrong within becomes one line that names the part."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, PartError):
            raise
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise PartError(f"{setting} {name}: {cause.splitlines()[0]}") from error


def load_part(name: str) -> type:
    """From Python's path or, after it, the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module, _, attribute = name.partition(":")
    if not isinstance(part := getattr(importlib.import_module(module), attribute), type):
        raise UserError("it is not a class")
    return part


def part_identity(setting: str, name: str) -> dict[str, str]:
    """The hashes of the part's code, for keys. Code that has changed since it was imported is imported again."""
    with blaming(setting, name):
        known = _imported.get(name, {})
        if any(not file.exists() or _hash(file) != value for file, value in known.values()):
            for module, (file, _) in _imported.pop(name).items():
                sys.modules.pop(module, None)
                # Python would miss an edit that keeps the size, within the same second.
                Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)
        if name not in _imported:
            importlib.invalidate_caches()
            load_part(name)
            _imported[name] = {module: (file, _hash(file)) for module, file in _sources(name).items()}
        return {module: value for module, (_, value) in _imported[name].items()}


def _sources(name: str) -> dict[str, Path]:
    """The part's module and, in turn, the user's modules that it imports: those of its package or beside it."""
    start = name.partition(":")[0]
    file, package = Path(sys.modules[start].__file__ or ""), start.partition(".")[0]
    root = file.parents[start.count(".") + (file.stem == "__init__")]
    installed = root.name in ("site-packages", "dist-packages")
    found, wanted = {}, [start]
    while wanted:
        module = wanted.pop()
        if not module or module in found or (installed and module.partition(".")[0] != package):
            continue
        parent, path = module.rpartition(".")[0], root.joinpath(*module.split("."))
        wanted.append(parent)
        if file := next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None):
            found[module] = file
            wanted += _imports(file, module if file.stem == "__init__" else parent)
    return found


def _imports(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:32]
