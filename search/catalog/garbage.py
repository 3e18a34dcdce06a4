"""Tells `storage/collect.py` which of a library's videos are gone for good. Finding them needs no free space."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ...storage.collect import LibraryUse
from ...storage.workspace import Workspace
from ...tasks.engine import pieces
from ..settings import DATASET_NAME
from .database import Catalog
from .listing import RECORDING_SUFFIXES, Listing, is_visible
from .records import File, is_beginning, location_of, path_of


def library_use(workspace: Workspace, note: Callable[[str], None] = lambda _: None) -> LibraryUse:
    """`note` is told of each folder that cannot be seen."""
    catalog = Catalog(workspace)
    files = catalog.files(catalog.roots())
    deleted, unseen_folders = _deleted_videos(catalog, files)
    for folder in unseen_folders:
        note(f"{folder} cannot be seen, so its index is kept; `mamba-vmr forget` it if it is gone for good")

    def is_wanted(dataset: str, path: Path) -> bool:
        return dataset != DATASET_NAME or location_of(path) in files

    use = LibraryUse(abandoned_pieces=list(pieces.abandoned(workspace, is_wanted)))
    for content, key in catalog.claims():
        if content in deleted:
            use.unwanted_keys.add(key)
        else:
            use.needed_keys.add(key)
    use.deleted_videos = sorted({str(path) for content, path in deleted.items() if not is_beginning(content)})
    if deleted:
        use.release = lambda: _release(catalog, deleted, files)
    return use


def _deleted_videos(catalog: Catalog, files: dict[bytes, File]) -> tuple[dict[str, Path], list[Path]]:
    """Each content that is in none of its places any more, with a path; and the folders that cannot be seen."""
    unchanged = {file.location: file for file in files.values() if file.content and file.is_unchanged()}
    present = {file.content for file in unchanged.values()}
    sightings = [sighting for sighting in catalog.last_sightings() if sighting[0] not in present]
    deleted = {content: path_of(location) for content, location, _, _ in sightings}
    sizes = {content: size for content, _, size, _ in sightings}

    # Where each of them was, unless the user has said to forget it there.
    places = defaultdict(set)
    for content, location, _, is_forgotten in sightings:
        if not is_forgotten and not is_beginning(content):
            places[content].add(path_of(location))
    for file in files.values():
        if file.content in deleted and not is_beginning(file.content):
            places[file.content].add(file.path)
    if not places:
        return deleted, []

    # A file of the same size that is not hashed yet may be the video under a new name.
    folders = {path.parent for paths in places.values() for path in paths}
    neighbours = [file for folder in folders for file in folder.glob("*") if file.suffix.lower() in RECORDING_SUFFIXES]
    unknown_sizes = {
        size
        for location, (size, *_), _ in Listing([*catalog.roots(), *neighbours]).videos()
        if location not in unchanged or not unchanged[location].is_hashed
    }
    unseen = set()
    for content, paths in places.items():
        hidden = {folder for path in paths for folder in (path.parent, path.resolve().parent) if not is_visible(folder)}
        unseen |= hidden
        if hidden or sizes[content] is None or sizes[content] in unknown_sizes:
            del deleted[content]
    return deleted, [folder for folder in sorted(unseen) if unseen.isdisjoint(folder.parents)]


def _release(catalog: Catalog, deleted: dict[str, Path], files: dict[bytes, File]) -> None:
    """The cache of file hashes also holds names: of these videos, and of subtitles and unfinished videos near them."""
    folders = {path.parent for path in deleted.values()}

    def is_unwanted(path: str, content: str) -> bool:
        is_near = not folders.isdisjoint(Path(path).parents[:2])
        return content in deleted or (is_near and location_of(path) not in files)

    with contextlib.suppress(OSError):
        catalog.workspace.hashes.drop(is_unwanted)
    catalog.release(list(deleted))
