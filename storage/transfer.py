"""Copies a build's priors between workspaces. An export is itself a small workspace."""

import dataclasses
import re
from collections.abc import Callable

import pyarrow as pa

from . import leases, manifests
from .arrow import with_columns
from .tables import open_table
from .workspace import Workspace, WorkspaceError

PRIVATE = ("resolved", "prompts", "model_key", "workspace", "pinned")
"""The fields of a build's record that stay with the exporter."""


def copy_build(
    source: Workspace,
    target: Workspace,
    record: manifests.BuildRecord,
    schemas: dict[str, pa.Schema],
    media_of: Callable[[str], str],
) -> dict[str, int]:
    """Copy the build's rows of the tables in `schemas`, and count them. Rows that `target` has are left as they are."""
    keys = manifests.bound_keys(source, record, ("queries", "scopes"))
    # An export may come from someone else, and these become file names.
    if not re.fullmatch(r"\d+-[0-9a-f]+", record.build_id) or not all(
        re.fullmatch(r"[0-9a-f]{32}", key) for key in keys
    ):
        raise WorkspaceError(f"{source.location}: the manifest is not one that Mamba-VMR wrote")
    copied = dict.fromkeys(schemas, 0)
    with leases.hold(target, f"import {record.build_id}"):
        for key in sorted(keys & open_table(source, "render").keys()):
            if not target.exists(media_of(key)):
                target.write(media_of(key), source.read(media_of(key)))
        for name, schema in schemas.items():
            origin, table = open_table(source, name), open_table(target, name)
            copied[name] = table.add_merged(with_columns(part, schema) for part in origin.scan(keys - table.keys()))
            if file := origin.first_damaged:
                raise WorkspaceError(f"{source.path(file)} is damaged; copy it again")
        # The manifest keeps the rows from `gc`. It holds neither the exporter's paths nor their config.
        rows = {part: manifests.read_part(source, record.build_id, part).to_pylist() for part in ("queries", "scopes")}
        if not target.exists(f"builds/{record.build_id}/build.parquet"):
            bare = dataclasses.replace(record, kind="export", config="{}", **dict.fromkeys(PRIVATE))
            manifests.save(target, bare, rows | {"videos": [], "metrics": [], "failures": []})
    return copied
