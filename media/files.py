"""Finds the videos in a folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv"}
VIDEO_SUFFIXES |= {".flv", ".ogv", ".3gp", ".3g2", ".vob", ".mxf", ".asf", ".f4v", ".m2t", ".qt", ".divx"}
FRAME_SUFFIXES = {".jpg", ".jpeg"}


def walk(root: Path, suffixes: Iterable[str], frame_folders: bool = False) -> Iterator[Path]:
    """Files below `root` with one of `suffixes`, in any case. Links are followed, and hidden files passed over."""
    visited = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        kinds = {name: os.path.splitext(name)[1].lower() for name in sorted(files) if not name.startswith(".")}
        found = [Path(folder, name) for name, suffix in kinds.items() if suffix in suffixes]
        yield from (path for path in found if path.is_file())
        if frame_folders and not found and not folders and FRAME_SUFFIXES & set(kinds.values()):
            yield Path(folder)
