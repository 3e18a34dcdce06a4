"""DuckDB views over the Parquet files. There is no database file, so nothing is ever locked."""

import contextlib
import glob
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import manifests, tables
from .arrow import to_parquet
from .damage import DamagedError, is_damaged
from .workspace import Workspace, reaching

if TYPE_CHECKING:
    import duckdb


def publish(workspace: Workspace, schemas: dict[str, pa.Schema]) -> None:
    """Write `views.sql`, and a file without rows wherever a view would otherwise find none."""
    empty = {f"tables/{name}/{tables.EMPTY}": schema for name, schema in schemas.items()}
    empty |= {f"builds/{manifests.EMPTY}/{part}.parquet": schema for part, schema in manifests.SCHEMAS.items()}
    for name, schema in empty.items():
        if not workspace.exists(name) or is_damaged(workspace, name):
            workspace.write(name, to_parquet(schema.empty_table()))
    workspace.write("views.sql", definitions(workspace, schemas).encode())


def connect(
    workspace: Workspace, schemas: dict[str, pa.Schema], build_id: str | None = None
) -> "duckdb.DuckDBPyConnection":
    """The views show the build `build_id`, or else each data set's latest."""
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    if not workspace.is_local:
        connection.register_filesystem(workspace.fs)
    try:
        connection.execute(definitions(workspace, schemas))
    except duckdb.Error:
        connection.execute(definitions(workspace, schemas, empty_first=True))
    if build_id:
        connection.execute(f"SET VARIABLE build = {_quoted(build_id)}")
    return connection


def query(
    workspace: Workspace, schemas: dict[str, pa.Schema], statement: str, build_id: str | None = None
) -> list[dict[str, Any]]:
    """A damaged file fails only the statements that read it."""
    import duckdb

    def answer() -> list[dict[str, Any]]:
        with reaching(workspace.location):
            result = connect(workspace, schemas, build_id).sql(statement)
            return result.to_arrow_table().to_pylist() if result is not None else []

    try:
        with contextlib.suppress(duckdb.IOException, FileNotFoundError):  # A run may have merged files meanwhile.
            return answer()
        return answer()
    except (duckdb.Error, OSError) as error:
        message = str(error)
        if ".parquet" in message or "TProtocolException" in message:  # The latter names no file.
            for name, _ in (*workspace.walk("tables"), *workspace.walk("builds")):
                suspect = name in message or (".parquet" not in message and name.endswith(".parquet"))
                if suspect and is_damaged(workspace, name):
                    raise DamagedError(workspace, name) from error
        raise


def definitions(workspace: Workspace, schemas: dict[str, pa.Schema], empty_first: bool = False) -> str:
    """DuckDB opens a view's first file, and guesses its size from that. `empty_first` avoids a damaged one."""

    def files(pattern: str, empty: str, schema: pa.Schema) -> str:
        names = [empty, pattern] if empty_first else [pattern]
        paths = ", ".join(_quoted(f"{glob.escape(workspace.location)}/{name}") for name in names)
        # With a schema, a column that an older file lacks is null. `union_by_name` would open every file for that.
        columns = (
            f"'{f.name}': {{name: '{f.name}', type: '{_sql_type(f.type)}', default_value: NULL}}" for f in schema
        )
        return f"read_parquet([{paths}], hive_partitioning = false, schema = MAP {{{', '.join(columns)}}})"

    sources = {}
    for part, schema in manifests.SCHEMAS.items():
        rows = files(f"builds/*/{part}.parquet", f"builds/{manifests.EMPTY}/{part}.parquet", schema)
        sources[f"manifest_{part}"] = f"FROM {rows}"
    for stage, schema in schemas.items():
        if not workspace.list(f"tables/{stage}"):  # The stage is newer than the workspace's last run.
            nulls = ", ".join(f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in schema)
            sources[_rows(stage)] = f"SELECT {nulls} WHERE false"
            continue
        # Joining to the winners, unlike a window over the rows, never has to hold the vectors.
        rows = files(f"tables/{stage}/*.parquet", f"tables/{stage}/{tables.EMPTY}", schema)
        sources[_rows(stage)] = (
            f"SELECT r.* FROM {rows} r\nSEMI JOIN (SELECT key, min(filename) AS file, writer FROM {rows}\n"
            "GROUP BY key, writer QUALIFY writer = min(writer) OVER (PARTITION BY key)) w\n"
            "ON w.key = r.key AND w.file = r.filename"
        )
    return Template(Path(__file__).with_suffix(".sql").read_text("utf-8")).substitute(
        sources="\n".join(f"CREATE OR REPLACE TEMP VIEW {name} AS {body};" for name, body in sources.items()),
        root=_quoted(workspace.path("")),
        timings=" UNION ALL ".join(f"SELECT '{stage}' AS stage, seconds FROM {_rows(stage)}" for stage in schemas),
    )


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"{_sql_type(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        return "STRUCT(" + ", ".join(f'"{field.name}" {_sql_type(field.type)}' for field in kind) + ")"
    return {"halffloat": "float", "int8": "tinyint", "timestamp[us]": "timestamp"}.get(str(kind), str(kind))


def _rows(stage: str) -> str:
    return "rows_" + stage.replace("-", "_")


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
