"""The command that searches a user's own videos."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..base import limits
from ..base.errors import UserError
from .library import Checkpoint, Language, Paths, Transcribe, Workers, name_skipped, open_library
from .options import Json, Overrides, WorkspaceOption
from .output import counted, plain, print_json, say

if TYPE_CHECKING:
    from ..search import Hit, Library

Timeline = Annotated[Path | None, typer.Option(help="Write them as .otio, .fcpxml, .xml, .mlt, .edl or .csv.")]
Program = Annotated[
    str | None,
    typer.Option(help="The editing program that opens it: final-cut, premiere, resolve, shotcut, kdenlive or avid."),
]
Like = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE[@SECONDS]", help="A picture, clip or frame that the moment looks like. Repeatable."),
]
Unlike = Annotated[list[str] | None, typer.Option(metavar="FILE[@SECONDS]", help="A wrong example. Repeatable.")]

MOST_COPIES_NAMED = 3


def search(
    query: str,
    paths: Paths = None,
    top: Annotated[int, typer.Option(min=1, max=limits.HITS, help="How many moments.")] = 5,
    all: Annotated[bool, typer.Option("--all", help="Every good moment, in place of the best few.")] = False,
    like: Like = None,
    unlike: Unlike = None,
    in_: Annotated[str | None, typer.Option("--in", help="Some of picture,speech,text. By default all.")] = None,
    folder: Annotated[list[Path] | None, typer.Option(help="Only videos in this folder. Repeatable.")] = None,
    after: Annotated[str | None, typer.Option(metavar="DATE", help="Only videos recorded on or after it.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Only videos recorded before it.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave these out. Repeatable.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="Cut the moments into clips here.")] = None,
    timeline: Timeline = None,
    program: Program = None,
    handles: Annotated[float, typer.Option(min=0, max=3600, help="Seconds around each clip of the timeline.")] = 0,
    checkpoint: Checkpoint = None,
    language: Language = None,
    transcribe: Transcribe = False,
    workers: Workers = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Find moments in your own videos. The picture of new and changed files is indexed first."""
    from ..search.examples import checked_examples
    from ..search.export import check_timeline, worth_keeping
    from ..search.filters import video_filter
    from ..search.question import check_question, check_tracks

    right, wrong = checked_examples(like), checked_examples(unlike)
    check_question(query, has_example=bool(right))
    tracks = check_tracks(in_)
    filters = {"folders": folder or (), "after": after, "before": before, "exclude": exclude or ()}
    is_filtered = video_filter(**filters) is not None
    if export and export.exists() and not export.is_dir():
        raise UserError(f"--export {export}: this is a file; give a folder")
    library = open_library(workspace, set, checkpoint, language, transcribe, workers)
    if timeline:
        check_timeline(timeline, library.workspace, program)

    with _indexed(library, paths or []):
        _note_pending(library, tracks)
        hits = library.search(query, top, right, unlike=wrong, in_=tracks, all=all, **filters)
        _note_quality(library, hits, is_filtered)
        if json:
            print_json(hits)
        else:
            for rank, hit in enumerate(hits, 1):
                _print_hit(rank, hit)

        kept = worth_keeping(hits)
        if timeline and kept:
            clips = library.timeline(kept, timeline, handles, program)
            say(f"wrote {counted(clips, 'clip')} to {timeline}{_about_weak(hits, kept)}")
        if export and kept:
            clips = len(library.export(kept, export))
            say(f"wrote {counted(clips, 'clip')} to {export}{_about_weak(hits, kept)}")


@contextlib.contextmanager
def _indexed(library: "Library", paths: list[Path]) -> Iterator[None]:
    """Index first. If a fault of ours shows on one file, the others are still searched before it ends the command."""
    from .progress import Terminal

    try:
        with contextlib.closing(library), Terminal() as terminal:
            skipped = library.add(*paths, observer=terminal, best_effort=True)
    except UserError:
        raise
    except Exception:
        if not library.videos:
            raise
        yield
        raise
    name_skipped(skipped)
    yield


def _note_pending(library: "Library", tracks: list[str]) -> None:
    from ..tasks.tracks.table import TRACKS

    pending = library.pending
    waiting = [f"{pending[track]:,} not yet {TRACKS[track].done_word}" for track in tracks if pending[track]]
    if waiting:
        say(f"videos: {', '.join(waiting)}; `mamba-vmr index` does that")


def _note_quality(library: "Library", hits: list["Hit"], is_filtered: bool) -> None:
    if not library.calibrated:
        say(f"scores are not calibrated for {library.settings.encoder.model}: they rank, but `weak` is a guess")
    if not hits:
        say("nothing matches among the videos that pass the filters" if is_filtered else "nothing matches")
    elif all(hit.weak for hit in hits):
        say("nothing matches well; these are the closest moments")


def _about_weak(hits: list["Hit"], kept: list["Hit"]) -> str:
    if kept[0].weak:
        return ", all weak"
    if len(kept) < len(hits):
        return f", and left out {counted(len(hits) - len(kept), 'weak hit')}"
    return ""


def _print_hit(rank: int, hit: "Hit") -> None:
    from ..tasks.tracks.table import TRACKS

    marks = [f"score {hit.score:.2f}"]
    if hit.matched:
        marks.append("+".join(hit.matched))
    if hit.weak:
        marks.append("weak")
    if hit.missing:
        marks.append(f"missing: {plain(', '.join(hit.missing))}")
    if hit.live_photo:
        marks.append("Live Photo")
    if hit.offline:
        marks.append("offline")
    print(f"{rank}. {plain(hit.video)}  at {_clock(hit.at_s)}  {_span(hit.start_s, hit.end_s)}  {'  '.join(marks)}")
    if len(hit.events) > 1:
        for event in hit.events:
            remark = "" if event.found else "  (not found)"
            print(f"     {_span(event.start_s, event.end_s)}  {plain(event.text)}{remark}")
    for track, lines in hit.lines.items():
        for line in lines:
            print(f"     {_span(line.start_s, line.end_s)}  {TRACKS[track].line_format.format(plain(line.text))}")
    for copy in hit.copies[:MOST_COPIES_NAMED]:
        print(f"     copy: {plain(copy)}")
    if len(hit.copies) > MOST_COPIES_NAMED:
        print(f"     and {len(hit.copies) - MOST_COPIES_NAMED:,} more, which --json lists")


def _span(start_s: float, end_s: float) -> str:
    return f"{_clock(start_s)}-{_clock(end_s)}"


def _clock(seconds: float) -> str:
    """As `2:03.4`, or `1:02:03.4` from an hour on."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{tenths / 10:04.1f}"
    return f"{minutes}:{tenths / 10:04.1f}"
