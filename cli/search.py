"""The commands that search a user's own videos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base.errors import UserError
from .options import Json, Place, Set
from .output import plain, print_json, say

if TYPE_CHECKING:
    from ..search import Library

Paths = Annotated[list[Path], typer.Argument(help="Videos, or folders of them.")]
Checkpoint = Annotated[Path | None, typer.Option(help="A trained model's folder. By default `zero-shot`.")]
Language = Annotated[str | None, typer.Option(help="Which subtitles to prefer. By default English.")]
Transcribe = Annotated[bool, typer.Option("--transcribe", help="Let Whisper supply missing subtitles.")]


def search(
    query: str,
    paths: Paths,
    top: Annotated[int, typer.Option(min=1, max=1000)] = 5,
    like: Annotated[Path | None, typer.Option(help="A picture or a clip that the moment looks like.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="Cut the moments into clips here.")] = None,
    checkpoint: Checkpoint = None,
    language: Language = None,
    transcribe: Transcribe = False,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Find moments in your own videos. New and changed files are indexed first."""
    from ..search.question import check_question

    check_question(query, like)
    if export and export.exists() and not export.is_dir():
        raise UserError(f"--export {export}: this is a file; give a folder")
    library = _library(paths, workspace, set, checkpoint, language, transcribe)
    hits = library.search(query, top=top, like=like)
    if all(hit.weak for hit in hits):
        say("nothing matches well; these are the closest moments")
    if json:
        print_json(hits)
    for rank, hit in enumerate(() if json else hits, 1):
        print(
            f"{rank}. {plain(hit.video)}  {_span(hit.start_s, hit.end_s)}  score {hit.score:.2f}{'  weak' * hit.weak}"
        )
        for event in hit.events if len(hit.events) > 1 else ():
            print(f"     {_span(event.start_s, event.end_s)}  {plain(event.text)}")
        for line in hit.subtitles:
            print(f'     {_span(line.start_s, line.end_s)}  "{plain(line.text)}"')
    if export:
        say(f"wrote {len(library.export(hits, export))} clips to {export}")


def _library(
    paths: list[Path],
    workspace: str | None,
    set: list[str] | None,
    checkpoint: Path | None,
    language: str | None,
    transcribe: bool,
) -> "Library":
    from ..search import Library
    from .progress import Terminal

    library = Library(workspace, checkpoint=checkpoint, language=language, transcribe=transcribe, overrides=set or ())
    with Terminal() as terminal:
        library.add(*paths, observer=terminal)
    return library


def _span(start_s: float, end_s: float) -> str:
    def clock(seconds: float) -> str:
        minutes, tenths = divmod(round(seconds * 10), 600)
        return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}") + f":{tenths / 10:04.1f}"

    return f"{clock(start_s)}-{clock(end_s)}"
