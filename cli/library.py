"""The commands that keep a library of videos."""

import contextlib
import gc
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.errors import UserError
from .options import Json, Overrides, WorkspaceOption
from .output import counted, plain, print_json, print_table, say

if TYPE_CHECKING:
    from ..search import Library, Skipped, Status

Paths = Annotated[
    list[Path] | None, typer.Argument(help="Videos, or folders of them. By default the remembered folders.")
]
Checkpoint = Annotated[Path | None, typer.Option(help="A trained model's folder. By default `zero-shot`.")]
Language = Annotated[str | None, typer.Option(help="Which subtitles to prefer. By default English.")]
Transcribe = Annotated[bool, typer.Option("--transcribe", help="First transcribe the videos that have no subtitles.")]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes that index. By default as many as suit the machine.")
]

MOST_NAMED = 10


def index(
    paths: Paths = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep following the folders, until Ctrl-C.")] = False,
    workers: Workers = None,
    checkpoint: Checkpoint = None,
    language: Language = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
) -> None:
    """Remember folders and settings, and index the picture, speech and on-screen text. Searching works meanwhile."""
    from .progress import Terminal

    library = open_library(workspace, set, checkpoint, language, workers=workers)
    with contextlib.closing(library), Terminal() as terminal:
        skipped = library.index(*paths or (), watch=watch, observer=terminal)
    name_skipped(skipped)
    state = library.status(look=False)
    if not state.videos:
        raise UserError("no video could be read")
    print(f"{counted(state.videos, 'video')} can be searched, {_length(state.hours)} in all")


def status(
    paths: Paths = None,
    checkpoint: Checkpoint = None,
    language: Language = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Show the library's folders, and what is pending, offline or skipped."""
    gc.disable()  # A large library makes a million objects, and none is garbage before the command ends.
    library = open_library(workspace, set, checkpoint, language)
    state = library.status(*paths or ())
    if json:
        print_json(state)
    elif state.folders:
        _print_status(state)
    else:
        say("no folder is remembered; `mamba-vmr index FOLDER` adds one")


def _print_status(state: "Status") -> None:
    print_table([vars(folder) | {"offline": "yes" if folder.offline else "no"} for folder in state.folders])
    offline = f", {state.offline:,} of them offline" if state.offline else ""
    print(f"\n{counted(state.videos, 'video')} can be searched{offline}, {_length(state.hours)} in all")
    if state.settings:
        print("settings: " + ", ".join(plain(f"{key}={value}") for key, value in state.settings.items()))
    waiting = ", ".join(f"{track} {count:,}" for track, count in state.pending.items() if count)
    print(f"pending: {waiting or 'nothing'}")
    if state.working:
        print(f"indexing: the {state.working.track} of {plain(state.working.path)}, {state.working.share:.0%}")
    if state.problem:
        print(f"the indexer is waiting: {plain(state.problem)}")
    if state.skipped:
        print("skipped, or read in part:")
    for skipped in state.skipped:
        print(f"  {plain(skipped.path)}: {plain(skipped.reason)}")


def forget(
    path: Annotated[Path, typer.Argument(help="A folder or a video.")], workspace: WorkspaceOption = None
) -> None:
    """Drop a folder from the library. Its files are left alone."""
    from ..search.filters import absolute

    # It needs no model, so it must work even if the remembered checkpoint is gone.
    library = open_library(workspace, ["model.preset=zero-shot"])
    library.forget(path)
    if any(absolute(path).is_relative_to(root) and path.exists() for root in library.roots):
        say(f"forgot {path}; its videos stay, since it lies in another remembered folder")
    else:
        command = f"mamba-vmr gc --delete --workspace {shlex.quote(library.workspace.location)}"
        say(f"forgot {path}; `{command}` frees its index")


def transcript(
    video: Path,
    out: Annotated[Path | None, typer.Option(help="A new .srt or .vtt file. By default SRT is printed.")] = None,
    language: Language = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
) -> None:
    """Save what is said in a video. If it has no subtitles, it is transcribed."""
    from ..media.subtitles import write_subtitles
    from ..storage.files import write_atomically
    from .progress import Terminal

    format = out.suffix.lower().removeprefix(".") if out else "srt"
    if format not in ("srt", "vtt"):
        raise UserError(f"--out {out}: the name must end in .srt or .vtt")
    if out and out.exists():
        raise UserError(f"{out} exists; choose another --out, or move it")
    if video.is_dir():
        raise UserError(f"{video} is a folder; give one video")
    library = open_library(workspace, set, None, language, transcribe=True)
    with contextlib.closing(library), Terminal() as terminal:
        name_skipped(library.add(video, observer=terminal))
    lines = library.transcript(video)
    if not lines:
        raise UserError(f"no speech was found in {video}")
    # Only a terminal needs plain text. A file keeps the direction marks of Hebrew and Arabic.
    shown = plain if not out and sys.stdout.isatty() else str
    text = write_subtitles(((shown(line.text), line.start_s, line.end_s) for line in lines), format)
    if out:
        write_atomically(out, text.encode())
    else:
        print(text, end="")


def open_library(
    workspace: str | None,
    set: list[str] | None = None,
    checkpoint: Path | None = None,
    language: str | None = None,
    transcribe: bool = False,
    workers: int | None = None,
) -> "Library":
    from ..search import Library

    return Library(
        workspace, checkpoint=checkpoint, language=language, transcribe=transcribe, overrides=set or (), workers=workers
    )


def name_skipped(skipped: list["Skipped"]) -> None:
    for problem in skipped[:MOST_NAMED]:
        say(f"{problem.path}: {problem.reason}")
    unnamed = len(skipped) - MOST_NAMED
    if unnamed > 0:
        say(f"{counted(unnamed, 'more file')} could not be read in full; `mamba-vmr status` lists them")


def _length(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
