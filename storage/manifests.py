"""A build's manifest: its config and prompts, and the keys that each of its queries and videos is bound to."""

import contextlib
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from .arrow import to_parquet, to_table, with_columns
from .damage import DamagedError, is_damaged, quarantine, read_parquet
from .workspace import Workspace

TEXT, NUMBER, FLAG, TIME = pa.string(), pa.float64(), pa.bool_(), pa.timestamp("us")
_COLUMNS: dict[str, dict[str, Any]] = {
    "queries": {
        "split": TEXT,
        "query_id": TEXT,
        "query": TEXT,
        "video_id": TEXT,
        "spans": pa.list_(pa.list_(NUMBER)),
        "type": TEXT,
        "status": TEXT,
        "decompose_key": TEXT,
        "scores_key": TEXT,
        "text_key": TEXT,
        "svmr_key": TEXT,
        "corpus_key": TEXT,
        "duration_s": NUMBER,
        "ratings": pa.list_(pa.list_(pa.int32())),
    },
    "scopes": {
        "split": TEXT,
        "query_id": TEXT,
        "scope": TEXT,
        "kept": pa.list_(pa.int32()),
        "fuse_key": TEXT,
        "render_key": TEXT,
        "prior_key": TEXT,
        # With several samples, the two keys above are the first sample's.
        "render_keys": pa.list_(TEXT),
        "prior_keys": pa.list_(TEXT),
        "pooled_key": TEXT,
    },
    "videos": {
        "video_id": TEXT,
        "path": TEXT,
        "status": TEXT,
        "features_key": TEXT,
        "subtitles_key": TEXT,
        "text_key": TEXT,
    },
    "metrics": {
        "split": TEXT,
        "task": TEXT,
        "subset": TEXT,
        "metric": TEXT,
        "value": NUMBER,
        "queries": pa.int32(),
        "held_out": FLAG,
        "unrounded": NUMBER,
    },
    "failures": {"stage": TEXT, "row_key": TEXT, "subject": TEXT, "reason": TEXT, "message": TEXT, "permanent": FLAG},
    # Written last: a folder without it is no build.
    "build": {
        "kind": TEXT,
        "status": TEXT,
        "config_id": TEXT,
        "config": TEXT,
        "bindings": TEXT,
        "model_key": TEXT,
        "study": TEXT,
        "variant": TEXT,
        "stages": pa.list_(TEXT),
        "updated": TIME,
        "name": TEXT,
        "workspace": TEXT,
        "method": TEXT,
        "resolved": TEXT,
        "prompts": TEXT,
        "experiment": TEXT,
        "oracle": FLAG,
        "pinned": TIME,
    },
}
SCHEMAS = {part: pa.schema({"build_id": TEXT, "dataset": TEXT} | columns) for part, columns in _COLUMNS.items()}
EMPTY = "empty"
"""A folder of files without rows, which lets SQL read the views before the first build."""


@dataclass(frozen=True)
class BuildRecord:
    """The fields with a default are None in builds that are older than the field."""

    build_id: str
    dataset: str
    kind: str
    """`build`, `pilot`, `ablation` or `export`."""
    status: str
    """`running` (or killed), `partial` (out of budget), `failed` or `complete`."""
    config_id: str
    config: str
    """The settings that the user stated, as JSON."""
    bindings: str
    """A hash of the manifest's other parts."""
    model_key: str | None
    study: str | None
    """For an ablation, the `config_id` that it varies."""
    variant: str | None
    stages: list[str]
    updated: datetime
    """In UTC."""
    name: str | None = None
    """What the user called the run."""
    workspace: str | None = None
    """Where the workspace lay at the time."""
    method: str | None = None
    """A hash of the prompts, models and code behind its answers."""
    resolved: str | None = None
    """Every setting as it was used, with the defaults and the preset filled in, as JSON."""
    prompts: str | None = None
    """The text of each prompt file, by its name, as JSON."""
    experiment: str | None = None
    """A hash that builds share if they differ in their seed alone."""
    oracle: bool | None = None
    """Whether its priors were made from the true moments."""
    pinned: datetime | None = None
    """When the user pinned it, in UTC."""

    @property
    def label(self) -> str:
        """Its id and, if it has one, its name."""
        name = self.name or self.variant
        return f"{self.build_id} ({name})" if name else self.build_id


def now() -> datetime:
    """As a record states times."""
    return datetime.now(UTC).replace(tzinfo=None)


def save(workspace: Workspace, record: BuildRecord, parts: dict[str, list[dict[str, Any]]]) -> None:
    for part, rows in (parts | {"build": [asdict(record)]}).items():
        schema = SCHEMAS[part]
        table = to_table(rows, schema)
        for index, value in enumerate((record.build_id, record.dataset)):
            table = table.set_column(index, schema.field(index), pa.repeat(value, len(rows)))
        workspace.write(f"builds/{record.build_id}/{part}.parquet", to_parquet(table))


def read_part(workspace: Workspace, build_id: str, part: str) -> pa.Table:
    return with_columns(read_parquet(workspace, f"builds/{build_id}/{part}.parquet"), SCHEMAS[part])


def records(workspace: Workspace) -> list[BuildRecord]:
    """Every build, the most recently updated first."""
    found = []
    for build_id in workspace.list("builds"):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, DamagedError):
            found += [BuildRecord(**row) for row in read_part(workspace, build_id, "build").to_pylist()]
    return sorted(found, key=lambda record: record.updated, reverse=True)


def bound_keys(workspace: Workspace, record: BuildRecord, parts: tuple[str, ...] = tuple(SCHEMAS)) -> set[str]:
    keys = set()
    for part in parts:
        table = read_part(workspace, record.build_id, part)
        for name in table.column_names:
            if name.endswith("_key"):
                keys.update(table[name].to_pylist())
            elif name.endswith("_keys"):
                keys.update(table[name].combine_chunks().flatten().to_pylist())
    return keys - {None}


def set_aside_damaged(workspace: Workspace) -> list[str]:
    """Move builds with an unreadable file to the quarantine, since one such file breaks a view for all builds."""
    damaged = []
    for name, _ in list(workspace.walk("builds")):
        if name.endswith(".parquet") and is_damaged(workspace, name):
            damaged.append(name)
            for sibling, _ in list(workspace.walk(name.rpartition("/")[0])):
                quarantine(workspace, sibling)
            workspace.remove_folder(name.rpartition("/")[0])
    return damaged
