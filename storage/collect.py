"""Frees what no kept build refers to, and merges small files."""

import json
import os
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from . import leases, manifests
from .files import UNFINISHED
from .tables import MERGED_BYTES, open_table
from .workspace import Workspace, WorkspaceError

RENDERS = "render"


@dataclass
class Garbage:
    """What can be freed of one kind. The bytes of rows are estimated from their share of each file."""

    what: str
    items: int = 0
    bytes: int = 0
    merged_files: int = 0
    files: list[str] = field(default_factory=list, repr=False)


def collect(
    workspace: Workspace, *, delete: bool = False, renders: bool = False, keep: int = 2, grace_s: float = 10
) -> list[Garbage]:
    """List the garbage and, if told to, delete it. Renders count as garbage only with `renders`."""
    if not delete:
        return _find(workspace, renders, keep, rewrite=False)
    with leases.hold(workspace, leases.EXCLUSIVE) as own:
        # A running build may be about to use any stored row, whether or not its manifest says so yet.
        if running := [lease for lease in leases.others(workspace, own) if lease.purpose != leases.EXCLUSIVE]:
            raise WorkspaceError(f"process {running[0].pid} on {running[0].host} is using the workspace; try later")
        found = _find(workspace, renders, keep, rewrite=True)
        if any(garbage.files for garbage in found):
            time.sleep(grace_s)  # Queries that listed the old files finish with them.
        for garbage in found:
            for name in garbage.files:
                workspace.remove(name)
        for build_id in workspace.list("builds"):
            if not workspace.list(f"builds/{build_id}"):
                workspace.remove_folder(f"builds/{build_id}")
        leases.remove_dead(workspace)
        for folder in ("vectors", "indexes"):
            shutil.rmtree(workspace.cache / folder, ignore_errors=True)
        return found


def kept_builds(workspace: Workspace, keep: int) -> list[manifests.BuildRecord]:
    """Of each config, the newest `keep` complete builds, and the newest build whatever its status."""
    seen: Counter[tuple[str, str]] = Counter()
    complete: Counter[tuple[str, str]] = Counter()
    kept = []
    for record in manifests.records(workspace):
        config = (record.kind, record.config_id)
        seen[config] += 1
        complete[config] += record.status == "complete"
        if seen[config] == 1 or (record.status == "complete" and complete[config] <= keep):
            kept.append(record)
    return kept


def _find(workspace: Workspace, renders: bool, keep: int, rewrite: bool) -> list[Garbage]:
    builds = kept_builds(workspace, keep)
    needed = {key for record in builds for key in manifests.bound_keys(workspace, record)}
    for name, _ in workspace.walk("libraries"):
        if name.endswith(".json"):
            indexed = json.loads(workspace.read(name))
            needed.update(key for path, keys in indexed.items() if os.path.exists(path) for key in keys)
    # A killed run has not bound all that it computed, and its rerun needs those rows.
    since = min((record.build_id for record in builds if record.status == "running"), default="~")

    def files(what: str, found: list[tuple[str, int]]) -> Garbage:
        return Garbage(what, len(found), sum(size for _, size in found), files=[name for name, _ in found])

    kept_ids = {record.build_id for record in builds} | {manifests.EMPTY}
    everything = [file for folder in ("builds", "tables", "media") for file in workspace.walk(folder)]
    whole = [(name.split("/"), name, size) for name, size in everything if not name.endswith(UNFINISHED)]
    media = [(parts[1], name, size) for parts, name, size in whole if parts[0] == "media" and len(parts) > 3]
    local = [file for folder in ("vectors", "indexes") for file in (workspace.cache / folder).glob("*")]
    found = [
        files("old builds", [(n, s) for parts, n, s in whole if parts[0] == "builds" and parts[1] not in kept_ids]),
        files("models", [(n, s) for kind, n, s in media if kind == "models" and n.split("/")[2] not in needed]),
        files(
            "renders", [(n, s) for kind, n, s in media if renders and kind == "renders" and Path(n).stem not in needed]
        ),
        files("unfinished files", [(name, size) for name, size in everything if name.endswith(UNFINISHED)]),
        files("quarantine", list(workspace.walk("quarantine"))),
        Garbage("local caches", len(local), sum(file.stat().st_size for file in local)),
    ]
    for name in workspace.list("tables"):
        found.append(_sweep(workspace, name, None if name == RENDERS and not renders else needed, since, rewrite))
    return [garbage for garbage in found if garbage.items or garbage.merged_files]


def _sweep(workspace: Workspace, name: str, needed: set[str] | None, since: str, rewrite: bool) -> Garbage:
    """Replace the table's small files, and those with rows to drop, by a few large ones."""
    table, garbage = open_table(workspace, name), Garbage(f"{name} rows")
    sizes, wanted, seen = table.files(), {}, set()
    winners = table.winners()
    for file, size in sizes.items():
        if (rows := table.load(file, ["key", "writer"])) is not None:
            wanted[file] = [
                key
                for key, writer in zip(rows["key"].to_pylist(), rows["writer"].to_pylist(), strict=True)
                if winners[key] == (writer, file) and (needed is None or key in needed or writer > since)
            ]
            dropped = len(rows) - len(wanted[file])
            garbage.items += dropped
            garbage.bytes += size * dropped // max(len(rows), 1)
            if dropped or size < MERGED_BYTES // 4:
                seen.add(file)
    if not garbage.items and len(seen) < 2:
        return garbage
    garbage.merged_files, garbage.files = len(seen), [f"{table.folder}/{file}" for file in sorted(seen)]
    if rewrite:
        # The rows keep their `writer`, so each key has the same winner before, during and after the merge.
        table.add_merged(table.scan([key for file in seen for key in wanted[file]]))
    return garbage
