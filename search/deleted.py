"""Tells `gc` which of a library's videos are gone for good. It writes nothing, so it works on a full disk."""

import os
from pathlib import Path

from ..media.files import VIDEO_SUFFIXES
from ..storage.catalog import Catalog
from .scanning import is_visible, list_videos


def deleted_videos(catalog: Catalog) -> tuple[dict[str, Path | None], list[Path]]:
    """Each content that is in none of its places any more, with a path; and the folders that cannot be seen.

    A file of the same size that is not indexed yet may be the video under a new name, and so keeps it. The beginning
    of a video that has since been indexed whole is gone too, but has no path.
    """
    roots, contents = list(catalog.roots()), catalog.contents()
    unchanged = [file for file, _ in catalog.entries(roots).values() if file.is_unchanged()]
    identified = {file.path: contents[file.path] for file in unchanged if file.path in contents}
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
    beginnings = {file.stand_in for file in unchanged}
    deleted = {content: None if content in beginnings else place for content, place in names.items()}
    return deleted, [folder for folder in sorted(unseen) if unseen.isdisjoint(folder.parents)]
