"""Search over a user's own videos."""

from ..base.errors import UserError
from ..model.retrieval.hits import TimedText
from .library import Library
from .results import Hit, Skipped

__all__ = ["Hit", "Library", "Skipped", "TimedText", "UserError"]
