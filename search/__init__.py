"""Search over a user's own videos."""

from ..base.errors import UserError
from ..model.retrieval.hits import TimedEvent, TimedText
from .library import Library
from .results import Activity, Folder, Hit, Skipped, Status

__all__ = ["Activity", "Folder", "Hit", "Library", "Skipped", "Status", "TimedEvent", "TimedText", "UserError"]
