"""The ways in which a track is matched with a query. Importing this module loads no heavy library."""

from dataclasses import dataclass

PICTURE = "picture"
"""The name of the one track that holds frames. Every other track holds lines, and may have any name."""


@dataclass(frozen=True)
class LineMatching:
    """How a track of lines is searched. Lines match by their meaning and by their exact words."""

    calibration_part: str
    """The part of the calibration that turns a match into a probability."""
    lines_per_passage: int
    """Up to this many lines in a row can match as one."""
    known_to_network: bool
    """Whether a trained network reads these lines as the video's subtitles."""
    may_be_misheard: bool = False
    """Whether names are also sought by their sound."""


SPOKEN = LineMatching(calibration_part="speech", lines_per_passage=4, known_to_network=True, may_be_misheard=True)
WRITTEN = LineMatching(calibration_part="text", lines_per_passage=1, known_to_network=False)
