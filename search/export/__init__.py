"""The ways out of a library: moments as clips, and as a timeline for an editing program."""

from .clips import export_clips
from .cuts import Cut, from_header, to_header, worth_keeping
from .timelines import FORMATS, check_timeline, export_timeline

__all__ = [
    "FORMATS",
    "Cut",
    "check_timeline",
    "export_clips",
    "export_timeline",
    "from_header",
    "to_header",
    "worth_keeping",
]
