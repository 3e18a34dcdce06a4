"""Compares the names of files. macOS may store `é` as two characters (NFD), where a keyboard gives one (NFC)."""

import os
import unicodedata
from pathlib import Path


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """For names that are compared in any letter case."""
    return composed(name).casefold()


def with_accents_as_on_disk(path: Path) -> Path:
    """An absolute path in which a name that does not exist gives way to one that differs only in its Unicode form."""
    if str(path).isascii() or os.path.lexists(path) or path == path.parent:
        return path
    folder = with_accents_as_on_disk(path.parent)
    if os.path.lexists(folder / path.name):
        return folder / path.name
    try:
        names = os.listdir(folder)
    except OSError:
        names = []
    return folder / next((name for name in names if composed(name) == composed(path.name)), path.name)
