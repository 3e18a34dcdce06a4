"""The command that searches a user's own videos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base import limits
from ..base.errors import UserError
from .library import Checkpoint, Language, Paths, Transcribe, name_skipped, open_library
from .options import Json, Place, Set
from .output import counted, plain, print_json, say

if TYPE_CHECKING:
    from ..search import Hit, Library


def search(
    query: str,
    paths: Paths = None,
    top: Annotated[int, typer.Option(min=1, max=limits.HITS, help="How many moments.")] = 5,
    all: Annotated[bool, typer.Option("--all", help="Every good moment, in place of the best few.")] = False,
    like: Annotated[Path | None, typer.Option(help="A picture or a clip that the moment looks like.")] = None,
    in_: Annotated[str, typer.Option("--in", help="Which evidence counts.")] = "picture,speech,text",
    folder: Annotated[list[Path] | None, typer.Option(help="Only videos in this folder. Repeatable.")] = None,
    after: Annotated[str | None, typer.Option(metavar="DATE", help="Only videos recorded on or after it.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Only videos recorded before it.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave these out. Repeatable.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="Cut the moments into clips here.")] = None,
    timeline: Annotated[Path | None, typer.Option(help="Write them as .otio, .fcpxml, .xml, .edl or .csv.")] = None,
    handles: Annotated[float, typer.Option(min=0, max=3600, help="Seconds around each clip of the timeline.")] = 0,
    checkpoint: Checkpoint = None,
    language: Language = None,
    transcribe: Transcribe = False,
    workspace: Place = None,
    set: Set = None,
    json: Json = False,
) -> None:
    """Find moments in your own videos. The picture of new and changed files is indexed first."""
    from ..search.exporting import worth_keeping
    from ..search.filters import video_filter
    from ..search.question import check_evidence, check_question
    from .progress import Terminal

    check_question(query, like)
    evidence = check_evidence(in_)
    is_filtered = video_filter(folder or (), after, before, exclude or ())
    if export and export.exists() and not export.is_dir():
        raise UserError(f"--export {export}: this is a file; give a folder")
    library = open_library(workspace, set, checkpoint, language, transcribe)
    if timeline:
        from ..search.timeline import check_timeline

        check_timeline(timeline, library.workspace)
    with Terminal() as terminal:
        name_skipped(library.add(*paths or (), observer=terminal))
    _note_pending(library, evidence)
    hits = library.search(
        query, top, like, in_=evidence, all=all, folders=folder or (), after=after, before=before, exclude=exclude or ()
    )
    if not library.calibrated:
        say(f"scores are not calibrated for {library.settings.encoder.model}: they rank, but `weak` is a guess")
    if not hits:
        say("nothing matches" + " among the videos that pass the filters" * bool(is_filtered))
    elif not any(not hit.weak for hit in hits):
        say("nothing matches well; these are the closest moments")
    if json:
        print_json(hits)
    for rank, hit in enumerate(() if json else hits, 1):
        _print_hit(rank, hit)
    kept = worth_keeping(hits)
    weak = f", and left out {counted(len(hits) - len(kept), 'weak hit')}" if len(kept) < len(hits) else ""
    weak = ", all weak" if kept and kept[0].weak else weak
    if timeline and kept:
        library.timeline(kept, timeline, handles)
        say(f"wrote {counted(len(kept), 'clip')} to {timeline}{weak}")
    if export and kept:
        say(f"wrote {counted(len(library.export(kept, export)), 'clip')} to {export}{weak}")


def _note_pending(library: "Library", evidence: list[str]) -> None:
    pending = library.pending
    words = {"picture": "indexed", "speech": "transcribed", "text": "scanned for text"}
    if waiting := [f"{pending[track]:,} not yet {words[track]}" for track in evidence if pending[track]]:
        say(f"videos: {', '.join(waiting)}; `mamba-vmr index` does that")


def _print_hit(rank: int, hit: "Hit") -> None:
    marks = [f"score {hit.score:.2f}", "+".join(hit.matched), "weak" * hit.weak, "offline" * hit.offline]
    print(f"{rank}. {plain(hit.video)}  {_span(hit.start_s, hit.end_s)}  {'  '.join(filter(None, marks))}")
    for event in hit.events if len(hit.events) > 1 else ():
        print(f"     {_span(event.start_s, event.end_s)}  {plain(event.text)}{'  (not found)' * (not event.found)}")
    for line in hit.subtitles:
        print(f'     {_span(line.start_s, line.end_s)}  "{plain(line.text)}"')
    for line in hit.on_screen:
        print(f"     {_span(line.start_s, line.end_s)}  on screen: {plain(line.text)}")
    for copy in hit.copies:
        print(f"     copy: {plain(copy)}")


def _span(start_s: float, end_s: float) -> str:
    def clock(seconds: float) -> str:
        minutes, tenths = divmod(round(seconds * 10), 600)
        return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else f"{minutes}") + f":{tenths / 10:04.1f}"

    return f"{clock(start_s)}-{clock(end_s)}"
