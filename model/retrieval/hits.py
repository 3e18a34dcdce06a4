"""What the Retriever returns. Importing this module loads no heavy library."""

from dataclasses import dataclass, field

EVIDENCE = ("picture", "speech", "text")


@dataclass(frozen=True)
class TimedText:
    text: str
    start_s: float
    end_s: float


@dataclass(frozen=True)
class TimedEvent(TimedText):
    found: bool
    """Whether it is seen, said or written in its part of the moment."""
    at_s: float = field(repr=False)
    """The time of the frame or line that matches it best."""


@dataclass(frozen=True)
class Moment:
    video: int
    """Its number in the Index."""
    start_s: float
    end_s: float
    score: float
    """The chance that it is right."""
    weak: bool
    """Whether it is likely a mere nearest neighbour, and no match."""
    events: list[TimedEvent]
    """The query's events, each with its part of the moment."""
    subtitles: list[TimedText]
    """The spoken lines that support it."""
    on_screen: list[TimedText]
    """The written lines that support it."""
    matched: list[str]
    """The kinds of evidence that support it, of `EVIDENCE`."""
    relevance: list[tuple[float, float]] = field(repr=False)
    """Around the moment: seconds, and how well the video matches there, from 0 to 1."""
