"""What a library returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..model.retrieval.hits import TimedEvent, TimedText


@dataclass(frozen=True)
class Hit:
    video: Path
    start_s: float
    end_s: float
    at_s: float
    """Its best instant."""
    score: float
    """From 0 to 1: the probability that it is right."""
    weak: bool
    """Whether it is likely a mere nearest neighbour, and no match."""
    events: list[TimedEvent]
    """The query's events, each with its part of the moment."""
    subtitles: list[TimedText]
    """The spoken lines that support it."""
    on_screen: list[TimedText]
    """The written lines that support it."""
    lines: dict[str, list[TimedText]]
    """The lines that support it, by their track."""
    matched: list[str]
    """The tracks that support it, such as `picture`, `speech` or `text`."""
    missing: list[str]
    """Words of the query that nothing in it supports. Only a few words of each event are checked."""
    copies: list[Path]
    """Other files with the same content."""
    offline: bool
    """Whether the video's drive or folder is away."""
    relevance: list[tuple[float, float]] = field(repr=False)
    """Around the moment: seconds, and how well the video matches there, from 0 to 1."""
    video_id: str = field(repr=False)
    """It follows the video's content, so it outlasts a new name."""
    duration_s: float = field(repr=False)
    """Of the whole video."""
    live_photo: bool = False
    """Whether the video is the moving part of an iPhone's photo."""


@dataclass(frozen=True)
class Skipped:
    """A file that could not be read, or only in part."""

    path: Path
    reason: str


@dataclass(frozen=True)
class Folder:
    path: Path
    videos: int
    hours: float
    offline: bool


@dataclass(frozen=True)
class Activity:
    """What an indexer is doing."""

    path: Path
    track: str
    share: float


@dataclass(frozen=True)
class Status:
    folders: list[Folder]
    videos: int
    """Those that can be searched."""
    hours: float
    pending: dict[str, int]
    """For each track, how many videos still wait."""
    offline: int
    skipped: list[Skipped]
    working: Activity | None
    problem: str | None
    """What keeps a running indexer from going on."""
    settings: dict[str, Any]
    """The remembered or given settings that decide what is indexed, and the checkpoint if there is one."""
