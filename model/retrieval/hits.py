"""What the Retriever returns. Importing this module loads no heavy library."""

from dataclasses import dataclass, field

WEAK_BELOW = 0.25
"""A hit with a lower score is weak. It is under a half, since to miss a right hit is worse than to see a wrong one."""
SHORTEST_S = 0.25
"""No hit is shorter than this, unless its whole video is."""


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
    at_s: float
    """Its best instant: the time of the frame or line that matches best."""
    score: float
    """The probability that it is right."""
    weak: bool
    """Whether it is likely a mere nearest neighbour, and no match."""
    events: list[TimedEvent]
    """The query's events, each with its part of the moment."""
    lines: dict[str, list[TimedText]]
    """The lines that support it, by the name of their track. A track that has none is left out."""
    matched: list[str]
    """The names of the tracks that support it."""
    missing: list[str]
    """Words of the query that nothing in it supports. Only a few words of each event are checked."""
    relevance: list[tuple[float, float]] = field(repr=False)
    """Around the moment: seconds, and how well the video matches there, from 0 to 1."""
