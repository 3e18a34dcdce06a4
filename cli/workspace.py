"""The commands that query and tidy a workspace."""

from pathlib import Path
from typing import Annotated

import typer

from ..base.errors import UserError
from .options import Json, Overrides, WorkspaceOption, open_workspace
from .output import plain, say, show


def sql(
    statement: str,
    build: Annotated[
        str | None, typer.Option(help="Show this build, by its id or its run's name, not the latest.")
    ] = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Query the workspace's views with DuckDB. `SHOW TABLES` lists them."""
    import duckdb

    from ..storage import history, views
    from ..tasks.pipeline import graph

    store = open_workspace(workspace, must_exist=True)
    if not store.exists("views.sql"):
        views.publish(store, graph.schemas())
    build_id = history.find(store, build).build_id if build else None
    try:
        rows = views.query(store, graph.schemas(), statement, build_id)
    except duckdb.Error as error:
        raise UserError(str(error).partition("\n\nLINE")[0]) from error
    if rows or json:
        show(rows, json)
    elif build or history.latest_by_dataset(store):
        say("no rows")
    else:
        say("no rows; there is no complete build without a name, and --build NAME shows a named run")


def gc(
    delete: Annotated[bool, typer.Option("--delete", help="Do it. Otherwise nothing changes.")] = False,
    renders: Annotated[bool, typer.Option("--renders", help="Also renders that no kept build uses.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Complete builds to keep of each config.")] = 2,
    grace: Annotated[float, typer.Option(min=0, help="Seconds for running queries to finish with old files.")] = 10,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """List what old builds and deleted videos have left. With --delete, free it and merge small files."""
    from ..search.catalog.garbage import library_use
    from ..search.library import default_workspace
    from ..storage.collect import Plan, collect

    is_library = not workspace and not Path("workspace").exists() and default_workspace().exists()
    store = open_workspace(str(default_workspace()) if is_library else workspace, must_exist=True)

    def announce(plan: Plan) -> None:
        for note in plan.notes:
            say(note)
        if plan.garbage or json:
            show(plan.garbage, json, ["what", "items", "bytes", "merged_files"])
        for garbage in () if json else plan.garbage:
            print("".join(f"{garbage.what}: {plain(name)}\n" for name in garbage.names), end="", flush=True)

    options = {"delete": delete, "renders": renders, "keep": keep, "grace_s": grace}
    found = collect(store, **options, library=lambda: library_use(store, say), announce=announce)
    size = f"{sum(garbage.bytes for garbage in found) / 1e6:.1f} MB in {store.location}"
    say(f"freed {size}" if delete else f"--delete would free {size}")


def export_priors(
    source: Annotated[str, typer.Argument(help="A config, or a data set's name.")],
    target: Annotated[str, typer.Argument(help="A new folder or s3:// URL.")],
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Copy the priors of the latest complete build, for another workspace to import."""
    from ..tasks.pipeline import exchange

    copied = exchange.export_priors(
        open_workspace(workspace, must_exist=True), source, open_workspace(target), set or ()
    )
    show([{"stage": stage, "rows": rows} for stage, rows in copied.items()], json)


def import_priors(source: str, workspace: WorkspaceOption = None, json: Json = False) -> None:
    """Add exported priors to the workspace."""
    from ..tasks.pipeline import exchange

    copied = exchange.import_priors(open_workspace(workspace), open_workspace(source))
    show([{"stage": stage, "rows": rows} for stage, rows in copied.items()], json)
