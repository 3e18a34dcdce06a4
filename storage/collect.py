"""Frees what can be shown to be unwanted, and merges small files.

A row is unwanted if an old build or a deleted video used it, and nothing else does. One that nothing is known of stays.
"""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import leases, manifests
from .damage import DamagedError
from .files import UNFINISHED, is_disk_full
from .tables import MERGED_BYTES, open_table
from .workspace import Workspace, WorkspaceError

RENDERS = "render"
CACHES = ("vectors", "indexes")
"""The folders of the local cache that hold copies of rows."""

StayingKeys = dict[str, list[str]]
"""Files of one table that are to be replaced, each with the keys that stay."""


@dataclass
class Garbage:
    """What can be freed of one kind. The bytes of rows are estimated from their share of each file."""

    what: str
    items: int = 0
    bytes: int = 0
    merged_files: int = 0
    names: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list, repr=False)


@dataclass
class LibraryUse:
    """What the workspace's library needs, and what its deleted and forgotten videos have left."""

    needed_keys: set[str] = field(default_factory=set)
    unwanted_keys: set[str] = field(default_factory=set)
    deleted_videos: list[str] = field(default_factory=list)
    abandoned_pieces: list[Path] = field(default_factory=list)
    """Folders in the local cache."""
    release: Callable[[], None] = lambda: None
    """Called once the rows are gone, for the library to drop its own record of those videos."""


@dataclass
class Plan:
    """What `gc` would do. Making it writes nothing."""

    library: LibraryUse
    builds: Garbage
    models: Garbage
    files: list[Garbage]
    rows: list[Garbage]
    rewrites: dict[str, StayingKeys]
    """By the table's name."""
    cache_folders: list[Path]
    notes: list[str]

    @property
    def garbage(self) -> list[Garbage]:
        videos = Garbage("deleted videos", len(self.library.deleted_videos), names=self.library.deleted_videos)
        kinds = [videos, self.builds, self.models, *self.files, *self.rows]
        return [garbage for garbage in kinds if garbage.items or garbage.merged_files]


def collect(
    workspace: Workspace,
    *,
    delete: bool = False,
    renders: bool = False,
    keep: int = 2,
    grace_s: float = 10,
    library: Callable[[], LibraryUse] = LibraryUse,
    announce: Callable[[Plan], None] = lambda _: None,
) -> list[Garbage]:
    """Find the garbage, `announce` it and, if told to, delete it. Renders count as garbage only with `renders`."""
    if not delete:
        plan = _plan(workspace, renders, keep, library())
        announce(plan)
        return plan.garbage
    with leases.hold(workspace, leases.EXCLUSIVE) as our_lease:
        # A running build may be about to use any stored row, whether or not its manifest says so yet.
        for lease in leases.others(workspace, our_lease):
            if lease.purpose != leases.EXCLUSIVE:
                raise WorkspaceError(f"process {lease.pid} on {lease.host} is using the workspace; try later")
        plan = _plan(workspace, renders, keep, library())
        announce(plan)
        _delete(workspace, plan, grace_s)
        return plan.garbage


def kept_builds(workspace: Workspace, keep: int) -> list[manifests.BuildRecord]:
    """Pinned builds. And of each config and name, the newest `keep` complete builds, and the newest of any status."""
    seen, complete, kept = Counter(), Counter(), []
    for record in manifests.records(workspace):
        config = (record.kind, record.config_id, record.name, record.study, record.variant)
        is_complete = record.status == "complete"
        seen[config] += 1
        if is_complete:
            complete[config] += 1
        if record.pinned or seen[config] == 1 or (is_complete and complete[config] <= keep):
            kept.append(record)
    return kept


def _plan(workspace: Workspace, renders: bool, keep: int, library: LibraryUse) -> Plan:
    kept_records = kept_builds(workspace, keep)
    old_records = [record for record in manifests.records(workspace) if record not in kept_records]
    notes = []
    try:
        unwanted = _unwanted_keys(workspace, kept_records, old_records, renders, library)
    except (DamagedError, FileNotFoundError) as error:
        notes.append(f"every row and model is kept, since a build that may need them cannot be read: {error}")
        old_records, unwanted, library = [], set(), LibraryUse()

    # A killed run has not bound all that it computed, and its rerun needs those rows.
    killed_at = min((record.build_id for record in kept_records if record.status == "running"), default=None)
    rows, rewrites = [], {}
    for name in workspace.list("tables"):
        if killed_at:
            winners = open_table(workspace, name).winners()
            unwanted -= {key for key, (writer, _) in winners.items() if writer > killed_at}
        garbage, rewrites[name] = _sweep(workspace, name, unwanted)
        rows.append(garbage)

    cache_folders = list(library.abandoned_pieces)
    if library.deleted_videos or any(garbage.items for garbage in rows):
        cache_folders += [workspace.cache / name for name in CACHES]
    cached = [file for folder in cache_folders for file in folder.rglob("*")]
    stored = [file for folder in ("builds", "tables", "media") for file in workspace.walk(folder)]
    stored_renders = [(name, size) for name, size in stored if name.startswith("media/renders/")]
    files = [
        _files("renders", [(name, size) for name, size in stored_renders if Path(name).stem in unwanted]),
        _files("unfinished files", [(name, size) for name, size in stored if name.endswith(UNFINISHED)]),
        _files("damaged files", list(workspace.walk("quarantine"))),
        Garbage("local caches", len(cached), sum(file.stat().st_size for file in cached)),
    ]
    builds = _folders(workspace, "old builds", [f"builds/{record.build_id}" for record in old_records])
    model_keys = sorted(workspace.list("media/models").keys() & unwanted)
    models = _folders(workspace, "models", [f"media/models/{key}" for key in model_keys])
    return Plan(library, builds, models, files, rows, rewrites, cache_folders, notes)


def _unwanted_keys(
    workspace: Workspace,
    kept_records: list[manifests.BuildRecord],
    old_records: list[manifests.BuildRecord],
    renders: bool,
    library: LibraryUse,
) -> set[str]:
    """Raises if a build's manifest cannot be read."""
    for build_id in workspace.list("builds").keys() - {manifests.EMPTY}:
        if workspace.exists(f"builds/{build_id}/build.parquet"):
            manifests.read_part(workspace, build_id, "build")
    needed = library.needed_keys.union(*(manifests.bound_keys(workspace, record) for record in kept_records))
    unwanted = library.unwanted_keys.union(*(manifests.bound_keys(workspace, record) for record in old_records))
    render_keys = open_table(workspace, RENDERS).keys()
    if renders:
        return (unwanted | render_keys) - needed
    return unwanted - render_keys - needed


def _files(what: str, names_and_sizes: Sequence[tuple[str, int]]) -> Garbage:
    names = [name for name, _ in names_and_sizes]
    return Garbage(what, len(names), sum(size for _, size in names_and_sizes), files=names)


def _folders(workspace: Workspace, what: str, folders: list[str]) -> Garbage:
    garbage = _files(what, [file for folder in folders for file in workspace.walk(folder)])
    garbage.items = len(folders)
    garbage.names = folders
    return garbage


def _sweep(workspace: Workspace, name: str, unwanted: set[str]) -> tuple[Garbage, StayingKeys]:
    """The table's small files, and those with rows to drop."""
    table = open_table(workspace, name)
    winners = table.winners()
    garbage = Garbage(f"{name} rows")
    staying: StayingKeys = {}
    for file, size in table.files().items():
        rows = table.load(file, ["key", "writer"])
        if rows is None:
            continue
        written = zip(rows["key"].to_pylist(), rows["writer"].to_pylist(), strict=True)
        wanted = [key for key, writer in written if winners[key] == (writer, file) and key not in unwanted]
        dropped = len(rows) - len(wanted)
        garbage.items += dropped
        garbage.bytes += size * dropped // max(len(rows), 1)
        if dropped or size < MERGED_BYTES // 4:
            staying[file] = wanted
    if not garbage.items and len(staying) <= 1:
        return garbage, {}
    garbage.merged_files = len(staying)
    return garbage, staying


def _delete(workspace: Workspace, plan: Plan, grace_s: float) -> None:
    """What needs no free space goes first. The evidence goes last, so that a second try finds the same garbage."""
    for garbage in (plan.models, *plan.files):
        for name in garbage.files:
            workspace.remove(name)
    for folder in plan.cache_folders:
        shutil.rmtree(folder, ignore_errors=True)
    _rewrite_tables(workspace, plan.rewrites, grace_s)
    for folder in (*plan.builds.names, *plan.models.names):
        workspace.remove(f"{folder}/build.parquet")  # Without it, a folder is no build.
        workspace.remove_folder(folder)
    plan.library.release()
    leases.remove_dead(workspace)


def _rewrite_tables(workspace: Workspace, rewrites: dict[str, StayingKeys], grace_s: float) -> None:
    replaced = [f"tables/{name}/{file}" for name, files in rewrites.items() for file in files if not files[file]]

    def remove_replaced() -> None:
        while replaced:
            workspace.remove(replaced.pop())

    def rewrite(name: str, files: StayingKeys) -> bool:
        """False if the disk is full. Rows keep their `writer`, so each key has the same winner throughout."""
        table = open_table(workspace, name)
        try:
            table.add_merged(table.scan(key for keys in files.values() for key in keys))
        except OSError as error:
            if not is_disk_full(error):
                raise
            remove_replaced()
            return False
        replaced.extend(f"{table.folder}/{file}" for file in files.keys() - table.damaged)
        return True

    left = []
    for name, files in rewrites.items():
        if not rewrite(name, files):
            left += [(len(keys), name, file, keys) for file, keys in files.items()]
    # On a full disk, each file that is rewritten makes room for the next, so the smallest go first.
    # A failed try frees the files that were replaced before it, so each gets two.
    stuck = [file for _, name, file, keys in sorted(left) if not any(rewrite(name, {file: keys}) for _ in range(2))]
    if replaced:
        time.sleep(grace_s)  # Queries that listed the old files finish with them.
    remove_replaced()
    if stuck:
        raise WorkspaceError(f"freed what needs no space, but the disk is too full to rewrite {len(stuck)} files")
