"""Frees what can be shown to be unwanted, and merges small files.

A row is unwanted if an old build or a deleted video used it, and nothing else does. One that nothing is known of stays.
"""

import errno
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import leases, manifests
from .catalog import Catalog
from .damage import DamagedError
from .files import UNFINISHED
from .tables import MERGED_BYTES, open_table
from .workspace import Workspace, WorkspaceError

RENDERS = "render"
CACHES = ("vectors", "indexes")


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
class Plan:
    """What `gc` would do. Making it writes nothing."""

    loose: list[Garbage]
    """Whole files."""
    rows: list[Garbage]
    rewrites: dict[str, dict[str, list[str]]]
    """For each table, the files to replace, each with the keys that stay."""
    builds: Garbage
    videos: Garbage
    contents: list[str]
    notes: list[str]

    @property
    def garbage(self) -> list[Garbage]:
        return [
            found for found in (self.videos, self.builds, *self.loose, *self.rows) if found.items or found.merged_files
        ]


def collect(
    workspace: Workspace,
    *,
    delete: bool = False,
    renders: bool = False,
    keep: int = 2,
    grace_s: float = 10,
    deleted_videos: Callable[[], Mapping[str, Path | None]] = dict,
    announce: Callable[[Plan], None] = lambda _: None,
) -> list[Garbage]:
    """Find the garbage, `announce` it and, if told to, delete it. Renders count as garbage only with `renders`."""
    if not delete:
        announce(plan := _plan(workspace, renders, keep, deleted_videos()))
        return plan.garbage
    with leases.hold(workspace, leases.EXCLUSIVE) as own:
        # A running build may be about to use any stored row, whether or not its manifest says so yet.
        if running := [lease for lease in leases.others(workspace, own) if lease.purpose != leases.EXCLUSIVE]:
            raise WorkspaceError(f"process {running[0].pid} on {running[0].host} is using the workspace; try later")
        announce(plan := _plan(workspace, renders, keep, deleted_videos()))
        _delete(workspace, plan, grace_s)
        return plan.garbage


def kept_builds(workspace: Workspace, keep: int) -> list[manifests.BuildRecord]:
    """Of each config and name, the newest `keep` complete builds, and the newest build whatever its status."""
    seen, complete, kept = Counter(), Counter(), []
    for record in manifests.records(workspace):
        config = (record.kind, record.config_id, record.name, record.study, record.variant)
        seen[config] += 1
        complete[config] += record.status == "complete"
        if seen[config] == 1 or (record.status == "complete" and complete[config] <= keep):
            kept.append(record)
    return kept


def _plan(workspace: Workspace, renders: bool, keep: int, deleted: Mapping[str, Path | None]) -> Plan:
    kept, notes = kept_builds(workspace, keep), []
    old = [record for record in manifests.records(workspace) if record not in kept]
    needed, unwanted = set(), set()
    try:
        for build_id in workspace.list("builds").keys() - {manifests.EMPTY}:
            if workspace.exists(f"builds/{build_id}/build.parquet"):
                manifests.read_part(workspace, build_id, "build")
        for record in kept + old:
            (needed if record in kept else unwanted).update(manifests.bound_keys(workspace, record))
    except (DamagedError, FileNotFoundError) as error:
        notes.append(f"every row and model is kept, since a build that may need them cannot be read: {error}")
        old, unwanted, deleted, renders = [], set(), {}, False
    for content, key in Catalog(workspace).claims():
        (unwanted if content in deleted else needed).add(key)
    stored_renders = open_table(workspace, RENDERS).winners().keys()
    unwanted = (unwanted | stored_renders if renders else unwanted - stored_renders) - needed
    # A killed run has not bound all that it computed, and its rerun needs those rows.
    since = min((record.build_id for record in kept if record.status == "running"), default="~")
    rows, rewrites = [], {}
    for name in workspace.list("tables"):
        unwanted -= {key for key, (writer, _) in open_table(workspace, name).winners().items() if writer > since}
        garbage, rewrites[name] = _sweep(workspace, name, unwanted)
        rows.append(garbage)

    def files(what: str, found: Sequence[tuple[str, int]]) -> Garbage:
        return Garbage(what, len(found), sum(size for _, size in found), files=[name for name, _ in found])

    def folders(what: str, parent: str, names: Sequence[str]) -> Garbage:
        found = files(what, [file for name in names for file in workspace.walk(f"{parent}/{name}")])
        found.items, found.names = len(names), [f"{parent}/{name}" for name in names]
        return found

    everything = [file for folder in ("builds", "tables", "media") for file in workspace.walk(folder)]
    cached = [file for name in CACHES for file in (workspace.cache / name).rglob("*") if any(g.items for g in rows)]
    loose = [
        folders("models", "media/models", sorted(workspace.list("media/models").keys() & unwanted)),
        files(
            "renders", [(n, s) for n, s in everything if n.startswith("media/renders/") and Path(n).stem in unwanted]
        ),
        files("unfinished files", [(name, size) for name, size in everything if name.endswith(UNFINISHED)]),
        files("damaged files", list(workspace.walk("quarantine"))),
        Garbage("local caches", len(cached), sum(file.stat().st_size for file in cached)),
    ]
    builds = folders("old builds", "builds", [record.build_id for record in old])
    videos = Garbage(
        "deleted videos", len(names := sorted({str(path) for path in deleted.values() if path})), names=names
    )
    return Plan(loose, rows, rewrites, builds, videos, list(deleted), notes)


def _sweep(workspace: Workspace, name: str, unwanted: set[str]) -> tuple[Garbage, dict[str, list[str]]]:
    """The table's small files, and those with rows to drop, each with the keys that stay."""
    table, garbage, staying = open_table(workspace, name), Garbage(f"{name} rows"), {}
    winners = table.winners()
    for file, size in table.files().items():
        if (rows := table.load(file, ["key", "writer"])) is not None:
            written = zip(rows["key"].to_pylist(), rows["writer"].to_pylist(), strict=True)
            wanted = [key for key, writer in written if winners[key] == (writer, file) and key not in unwanted]
            garbage.items += (dropped := len(rows) - len(wanted))
            garbage.bytes += size * dropped // max(len(rows), 1)
            if dropped or size < MERGED_BYTES // 4:
                staying[file] = wanted
    staying = staying if garbage.items or len(staying) > 1 else {}
    garbage.merged_files = len(staying)
    return garbage, staying


def _delete(workspace: Workspace, plan: Plan, grace_s: float) -> None:
    """What needs no free space goes first. The evidence goes last, so that a second try finds the same garbage."""
    for name in (name for garbage in plan.loose for name in garbage.files):
        workspace.remove(name)
    for folder in CACHES if any(garbage.items for garbage in plan.rows) else ():
        shutil.rmtree(workspace.cache / folder, ignore_errors=True)
    replaced = [f"tables/{name}/{file}" for name, files in plan.rewrites.items() for file in files if not files[file]]

    def remove_replaced() -> None:
        while replaced:
            workspace.remove(replaced.pop())

    def rewrite(name: str, files: dict[str, list[str]]) -> bool:
        """The rows keep their `writer`, so each key has the same winner before, during and after the merge."""
        table = open_table(workspace, name)
        try:
            table.add_merged(table.scan(key for keys in files.values() for key in keys))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            remove_replaced()
            return False
        replaced.extend(f"{table.folder}/{file}" for file in files.keys() - table.damaged)
        return True

    # On a full disk, each file that is rewritten makes room for the next, so the smallest go first.
    left = [(n, f, keys) for n, files in plan.rewrites.items() if not rewrite(n, files) for f, keys in files.items()]
    left.sort(key=lambda own: len(own[2]))
    stuck = [file for name, file, keys in left if not (rewrite(name, {file: keys}) or rewrite(name, {file: keys}))]
    time.sleep(grace_s * bool(replaced))  # Queries that listed the old files finish with them.
    remove_replaced()
    if stuck:
        raise WorkspaceError(f"freed what needs no space, but the disk is too full to rewrite {len(stuck)} files")
    for folder in (*plan.builds.names, *plan.loose[0].names):
        workspace.remove(f"{folder}/build.parquet")  # Without it, a folder is no build.
        workspace.remove_folder(folder)
    if plan.contents:
        Catalog(workspace).release(plan.contents)
    leases.remove_dead(workspace)
