"""The tracks of a library. The indexer, the index, hits, the API and the page all loop over this table."""

from dataclasses import dataclass
from typing import Literal

from ...model.retrieval.matching import PICTURE, SPOKEN, WRITTEN, LineMatching
from ..engine.stage import Stage
from ..video.embed_videos import EmbedVideos
from .read_screen import ReadScreen
from .transcribe import Transcribe


@dataclass(frozen=True)
class Track:
    """One kind of evidence. To add one, write a `LinesStage` that reads a video file, and list it in `TRACKS`."""

    name: str
    title: str
    """Its name for people."""
    verb: str
    """How the page says that something was found in it."""
    stage: type[Stage]
    """Makes the track's row from a video file."""
    matching: LineMatching | None
    """How its lines are compared with a query, after the sentence model has encoded them. None for the picture."""
    reads: Literal["picture", "sound"] = "picture"
    """A video that lacks this has no such track."""
    takes_subtitles: bool = False
    """Whether a video's subtitles, if it has any, are used in place of the stage."""
    line_format: str = "{}"
    """How the terminal shows one of its lines."""
    done_word: str = "indexed"
    """Completes the sentence "3 videos are not yet ..."."""
    core_minutes_an_hour: float = 3.0
    """Roughly what one CPU core needs for an hour of video. It is only used to tell the user what to expect."""

    @property
    def has_lines(self) -> bool:
        return self.matching is not None


TRACKS = {
    track.name: track
    for track in (
        Track(PICTURE, "Picture", "Seen", EmbedVideos, matching=None, core_minutes_an_hour=4),
        Track(
            "speech",
            "Speech",
            "Said",
            Transcribe,
            SPOKEN,
            reads="sound",
            takes_subtitles=True,
            line_format='"{}"',
            done_word="transcribed",
        ),
        Track(
            "text",
            "On-screen text",
            "Written",
            ReadScreen,
            WRITTEN,
            line_format="on screen: {}",
            done_word="scanned for text",
        ),
    )
}
"""By name, in the order in which they are indexed. The picture comes first."""
