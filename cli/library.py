"""The commands that keep a library of videos."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.errors import UserError
from .options import Json, Place, Set
from .output import counted, plain, print_json, print_table, say

if TYPE_CHECKING:
    from ..search import Library, Skipped

Paths = Annotated[
    list[Path] | None, typer.Argument(help="Videos, or folders of them. By default the remembered folders.")
]
Checkpoint = Annotated[Path | None, typer.Option(help="A trained model's folder. By default `zero-shot`.")]
Language = Annotated[str | None, typer.Option(help="Which subtitles to prefer. By default English.")]
Transcribe = Annotated[bool, typer.Option("--transcribe", help="First transcribe the videos that have no subtitles.")]

MOST_NAMED = 10


def index(
    paths: Paths = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep following the folders, until Ctrl-C.")] = False,
    checkpoint: Checkpoint = None,
    language: Language = None,
    workspace: Place = None,
    set: Set = None,
) -> None:
    """Remember folders, and index their picture, speech and on-screen text. Searching works meanwhile."""
    from .progress import Terminal

    library = open_library(workspace, set, checkpoint, language)
    with Terminal() as terminal:
        name_skipped(library.index(*paths or (), watch=watch, observer=terminal))
    found = library.status(look=False)
    if not found.videos:
        raise UserError("no video could be read")
    print(f"{counted(found.videos, 'video')} can be searched, {_length(found.hours)} in all")


def status(
    paths: Paths = None,
    checkpoint: Checkpoint = None,
    language: Language = None,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Show the library's folders, and what is pending, offline or skipped."""
    found = open_library(workspace, set, checkpoint, language).status(*paths or ())
    if json:
        return print_json(found)
    if not found.folders:
        return say("no folder is remembered; `mamba-vmr index FOLDER` adds one")
    print_table([dataclasses.asdict(own) | {"offline": "yes" if own.offline else "no"} for own in found.folders])
    away = f", {found.offline:,} of them offline" * bool(found.offline)
    print(f"\n{counted(found.videos, 'video')} can be searched{away}, {_length(found.hours)} in all")
    waiting = ", ".join(f"{track} {count:,}" for track, count in found.pending.items() if count)
    print(f"pending: {waiting or 'nothing'}")
    if now := found.working:
        print(f"indexing: the {now.track} of {plain(now.path)}, {now.share:.0%}")
    if found.problem:
        print(f"the indexer is waiting: {plain(found.problem)}")
    if found.skipped:
        print("skipped, or read in part:")
    for skipped in found.skipped:
        print(f"  {plain(skipped.path)}: {plain(skipped.reason)}")


def forget(path: Annotated[Path, typer.Argument(help="A folder or a video.")], workspace: Place = None) -> None:
    """Drop a folder from the library. Its files are left alone."""
    library = open_library(workspace)
    library.forget(path)
    say(f"forgot {path}; `mamba-vmr gc --delete --workspace {shlex.quote(library.workspace.location)}` frees its index")


def transcript(
    video: Path,
    out: Annotated[Path | None, typer.Option(help="A new .srt or .vtt file. By default SRT is printed.")] = None,
    language: Language = None,
    workspace: Place = None,
    set: Set = None,
) -> None:
    """Save what is said in a video. If it has no subtitles, it is transcribed."""
    from ..media.subtitles import write_subtitles
    from ..storage.files import write_atomically
    from .progress import Terminal

    if (format := out.suffix.lower()[1:] if out else "srt") not in ("srt", "vtt"):
        raise UserError(f"--out {out}: the name must end in .srt or .vtt")
    if out and out.exists():
        raise UserError(f"{out} exists; choose another --out, or move it")
    if video.is_dir():
        raise UserError(f"{video} is a folder; give one video")
    library = open_library(workspace, set, None, language, transcribe=True)
    with Terminal() as terminal:
        name_skipped(library.add(video, observer=terminal))
    if not (lines := library.transcript(video)):
        raise UserError(f"no speech was found in {video}")
    text = write_subtitles(((plain(line.text), line.start_s, line.end_s) for line in lines), format)
    write_atomically(out, text.encode()) if out else print(text, end="")


def open_library(
    workspace: str | None,
    set: list[str] | None = None,
    checkpoint: Path | None = None,
    language: str | None = None,
    transcribe: bool = False,
) -> "Library":
    from ..search import Library

    return Library(workspace, checkpoint=checkpoint, language=language, transcribe=transcribe, overrides=set or ())


def name_skipped(skipped: list["Skipped"]) -> None:
    for own in skipped[:MOST_NAMED]:
        say(f"{own.path}: {own.reason}")
    if more := skipped[MOST_NAMED:]:
        say(f"{counted(len(more), 'more file')} could not be read in full; `mamba-vmr status` lists them")


def _length(hours: float) -> str:
    return f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
