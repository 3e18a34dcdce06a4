"""The commands that query and tidy a workspace."""

from typing import Annotated

import typer

from ..base.errors import UserError
from .options import Json, Place, Set, open_workspace
from .output import say, show


def sql(statement: str, workspace: Place = None, json: Json = False) -> None:
    """Query the workspace's views with DuckDB. `SHOW TABLES` lists them."""
    import duckdb

    from ..storage import views
    from ..tasks.pipeline import graph

    store = open_workspace(workspace, must_exist=True)
    if not store.exists("views.sql"):
        views.publish(store, graph.schemas())
    try:
        rows = views.query(store, graph.schemas(), statement)
    except duckdb.Error as error:
        raise UserError(str(error).partition("\n\nLINE")[0]) from error
    show(rows, json) if rows or json else say("no rows")


def gc(
    delete: Annotated[bool, typer.Option("--delete", help="Do it. Otherwise nothing changes.")] = False,
    renders: Annotated[bool, typer.Option("--renders", help="Also renders that no kept build uses.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Complete builds to keep of each config.")] = 2,
    grace: Annotated[float, typer.Option(min=0, help="Seconds for running queries to finish with old files.")] = 10,
    workspace: Place = None,
    json: Json = False,
) -> None:
    """Show what no kept build refers to. With --delete, free it and merge small files."""
    from ..storage.collect import collect

    found = collect(
        open_workspace(workspace, must_exist=True), delete=delete, renders=renders, keep=keep, grace_s=grace
    )
    if found or json:
        show(found, json, ["what", "items", "bytes", "merged_files"])
    size = f"{sum(garbage.bytes for garbage in found) / 1e6:.1f} MB"
    say(f"freed {size}" if delete else f"--delete would free {size}")


def export_priors(
    source: Annotated[str, typer.Argument(help="A config, or a data set's name.")],
    target: Annotated[str, typer.Argument(help="A new folder or s3:// URL.")],
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Copy the priors of the latest complete build, for another workspace to import."""
    from ..tasks.pipeline import exchange

    copied = exchange.export_priors(
        open_workspace(workspace, must_exist=True), source, open_workspace(target), set or ()
    )
    show([{"stage": stage, "rows": rows} for stage, rows in copied.items()], json)


def import_priors(source: str, workspace: Place = None, json: Json = False) -> None:
    """Add exported priors to the workspace."""
    from ..tasks.pipeline import exchange

    copied = exchange.import_priors(open_workspace(workspace), open_workspace(source))
    show([{"stage": stage, "rows": rows} for stage, rows in copied.items()], json)
