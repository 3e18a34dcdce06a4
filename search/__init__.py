"""Search over a user's own videos."""

from ..base.errors import UserError
from ..model.retrieval.hits import TimedEvent, TimedText
from .errors import StorageError
from .library import Library
from .results import Activity, Folder, Hit, Skipped, Status

__all__ = [
    "Activity",
    "Folder",
    "Hit",
    "Library",
    "Skipped",
    "Status",
    "StorageError",
    "TimedEvent",
    "TimedText",
    "UserError",
]
