"""The commands that compare builds, look into them, and choose which is the latest."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.errors import UserError
from .options import Json, WorkspaceOption, open_workspace
from .output import plain, print_json, print_table, say

if TYPE_CHECKING:
    from ..tasks.study.diff import Diff

BUILD = "A build's id, or a run's name."


def diff(
    before: Annotated[str | None, typer.Argument(help=f"{BUILD} By default the one before the latest.")] = None,
    after: Annotated[str | None, typer.Argument(help=f"{BUILD} By default the latest.")] = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Show what differs between two builds: settings, prompts, rows, answers and metrics."""
    from ..storage import history
    from ..tasks.pipeline.build import Build
    from ..tasks.study.diff import compare

    store = open_workspace(workspace, must_exist=True)
    if before:
        old = history.find(store, before)
        new = history.find(store, after) if after else history.latest(store, old.dataset)
    else:
        new = history.latest(store)
        old = history.previous(store, new)
    if not old:
        raise UserError(f"{new.dataset} has no complete build before {new.label}; name two builds to compare")
    difference = compare(Build(store, old), Build(store, new))
    if json:
        return print_json(difference)
    print(plain(f"before: {old.label}"))
    print(plain(f"after:  {new.label}"))
    _print_diff(difference)


def _print_diff(difference: "Diff") -> None:
    from ..tasks.study.diff_tables import diff_sheets

    for sheet in diff_sheets(difference):
        print(f"\n{plain(sheet.title)}")
        if sheet.columns:
            print_table([dict(zip(sheet.columns, row, strict=True)) for row in sheet.rows])
        else:
            for (line,) in sheet.rows:
                print(plain(line))
        for note in sheet.notes:
            print(note)
    if difference.notes:
        print()
    for note in difference.notes:
        print(plain(note))


def show(
    builds: Annotated[
        list[str] | None, typer.Argument(help=f"{BUILD} By default the latest. Two stand side by side.")
    ] = None,
    query: Annotated[list[str] | None, typer.Option(metavar="ID", help="Or SPLIT:ID. Repeatable.")] = None,
    worst: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The lowest IoUs or, with two builds, the largest losses.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition on the view `queries` and on `iou`.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("show.html"),
    workspace: WorkspaceOption = None,
) -> None:
    """Write a page on chosen queries: events, subtitles, prior, frames, relevance and gate."""
    from ..tasks.pipeline.build import Build
    from ..tasks.study.show import write_page

    if builds and len(builds) > 2:
        raise UserError("give one build or two; queries are chosen with --query")
    store = open_workspace(workspace, must_exist=True)
    shown = [Build.find(store, name) for name in builds or [None]]
    count = write_page(shown, out, query or (), worst, where)
    say("wrote 1 query" if count == 1 else f"wrote {count} queries")
    print(plain(out))


def pin(build: Annotated[str, typer.Argument(help=BUILD)], workspace: WorkspaceOption = None) -> None:
    """Make a build the latest, and its config the one that the nightly run follows and the views show."""
    from ..storage import history

    store = open_workspace(workspace, must_exist=True)
    record = history.find(store, build)
    history.pin(store, record)
    say(f"{record.dataset} now follows the config of {record.label}, until `mamba-vmr unpin`")


def unpin(
    dataset: Annotated[str | None, typer.Argument(help="A data set's name. By default all.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Let the newest complete build without a name be the latest again."""
    from ..storage import history

    store = open_workspace(workspace, must_exist=True)
    released = history.unpin(store, dataset)
    latest = history.latest_by_dataset(store)
    for name in dict.fromkeys(record.dataset for record in released):
        say(f"the latest build of {name} is {latest[name].label}" if name in latest else f"{name} has no latest build")
    if not released:
        say(f"no build of {dataset} is pinned" if dataset else "no build is pinned")
