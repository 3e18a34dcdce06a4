"""Search over a user's own videos."""

from ..base.errors import UserError
from .library import Library
from .results import Hit, Skipped, TimedText

__all__ = ["Hit", "Library", "Skipped", "TimedText", "UserError"]
