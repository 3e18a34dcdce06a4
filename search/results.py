"""What a search returns."""

from dataclasses import dataclass, field
from pathlib import Path

from ..model.retrieval.hits import TimedEvent, TimedText


@dataclass(frozen=True)
class Hit:
    video: Path
    start_s: float
    end_s: float
    score: float
    """From 0 to 1, comparable between videos."""
    weak: bool
    """Whether it is more likely a mere nearest neighbour than a match."""
    events: list[TimedEvent]
    """The query's events, each with its part of the moment."""
    subtitles: list[TimedText]
    """The lines in the moment that support it."""
    on_screen: list[TimedText]
    matched: list[str]
    relevance: list[tuple[float, float]] = field(default_factory=list, repr=False)
    """Around the moment: seconds, and how well the video matches there, from 0 to 1."""


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str
