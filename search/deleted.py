"""Tells `gc` which of a library's videos are gone for good. It writes nothing, so it works on a full disk."""

import os
from pathlib import Path

from ..media.files import VIDEO_SUFFIXES
from ..storage.catalog import Catalog
from .scanning import is_visible, list_videos


def deleted_videos(catalog: Catalog) -> tuple[dict[str, Path], list[Path]]:
    """Each content that is in none of its places any more, with a path; and the folders that cannot be seen.

    A file of the same size that is not indexed yet may be the video under a new name, and so keeps it.
    """
    roots, contents = list(catalog.roots()), catalog.contents()
    identified = {
        path: contents[path]
        for path, (file, _) in catalog.entries(roots).items()
        if path in contents and file.is_unchanged()
    }
    wanted, sightings = set(identified.values()), catalog.sightings()
    names = {content: Path(os.fsdecode(path)) for content, path, _, _ in sightings if content not in wanted}
    doubtful = [
        (content, Path(os.fsdecode(path)), size)
        for content, path, size, forgotten in sightings
        if content in names and not forgotten
    ]
    folders = {place.parent for _, place, _ in doubtful}
    beside = (file for folder in folders for file in folder.glob("*") if file.suffix.lower() in VIDEO_SUFFIXES)
    candidates = list_videos([*roots, *beside]) if doubtful else {}
    sizes = {file.size for path, file in candidates.items() if path not in identified}
    unseen = set()
    for content, place, size in doubtful:
        hidden = {folder for folder in (place.parent, place.resolve().parent) if not is_visible(folder)}
        unseen |= hidden
        if hidden or size is None or size in sizes:
            names.pop(content, None)
    return names, [folder for folder in sorted(unseen) if unseen.isdisjoint(folder.parents)]
