"""The command that lists and exports the selects that were chosen in the page."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.errors import UserError
from .library import open_library
from .options import Json, Overrides, WorkspaceOption
from .output import counted, plain, print_json, say

if TYPE_CHECKING:
    from ..search.export.selects import SelectList


def selects(
    name: Annotated[str | None, typer.Argument(help="A list of selects. It may be left out if there is one.")] = None,
    timeline: Annotated[Path | None, typer.Option(help="Write it as .fcpxml, .xml, .otio, .mlt, .edl or .csv.")] = None,
    program: Annotated[
        str | None,
        typer.Option(
            help="The editing program that opens it: final-cut, premiere, resolve, shotcut, kdenlive or avid."
        ),
    ] = None,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="Cut its selects into clips here.")] = None,
    handles: Annotated[float, typer.Option(min=0, max=3600, help="Seconds more at both ends of each.")] = 0,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """List the selects that you chose in the page, or export them."""
    from ..search.export import export_clips, export_timeline
    from ..search.export.selects import SelectLists

    library = open_library(workspace, set)
    lists, problems = SelectLists(library.home).read_all()
    for problem in problems:
        say(problem)
    if name is not None or timeline or export:
        lists = [_chosen(lists, name)]

    if timeline:
        count = export_timeline(lists[0].selects, library.cut, timeline, library.workspace, handles, program)
        say(f"wrote {counted(count, 'clip')} to {timeline}")
    if export:
        files = export_clips(lists[0].selects, library.cut, export, handles)
        say(f"wrote {counted(len(files), 'clip')} to {export}")
    if json:
        print_json([select_list.model_dump(exclude={"selects": {"__all__": {"evidence"}}}) for select_list in lists])
    elif not lists:
        say("there are no selects; choose some in the page of `mamba-vmr serve`")
    elif not timeline and not export:
        for select_list in lists:
            _print_list(select_list)


def _chosen(lists: list["SelectList"], name: str | None) -> "SelectList":
    matching = [select_list for select_list in lists if name in (None, select_list.name)]
    if len(matching) == 1:
        return matching[0]
    if not lists:
        raise UserError("there are no selects; choose some in the page of `mamba-vmr serve`")
    raise UserError(f"name one of the lists: {', '.join(f'`{select_list.name}`' for select_list in lists)}")


def _print_list(select_list: "SelectList") -> None:
    print(f"{plain(select_list.name)}: {counted(len(select_list.selects), 'select')}")
    for number, select in enumerate(select_list.selects, 1):
        print(f"  {number}. {plain(select.video or select.video_id)}  {select.start_s:.2f}-{select.end_s:.2f} s")
