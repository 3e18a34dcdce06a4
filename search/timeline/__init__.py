"""Moments as a timeline that points at their master files, for a video editor."""

from .files import FORMATS, check_timeline, render_timeline, write_timeline
from .sequence import Cut

__all__ = ["FORMATS", "Cut", "check_timeline", "render_timeline", "write_timeline"]
