"""Checks a search's arguments before any model is loaded or any video is read."""

from collections.abc import Iterable
from numbers import Integral

from ..base.errors import UserError
from ..tasks.datasets.records import checked_text
from ..tasks.tracks.table import TRACKS
from .filters import listed


def check_question(query: str, has_example: bool) -> str:
    """The query as one line. It may be empty if there is a right example to go by."""
    query = query.encode(errors="replace").decode()
    if has_example and not query.strip():
        return ""
    return checked_text(query, "search")


def check_tracks(names: str | Iterable[str] | None) -> list[str]:
    """From a list, or from names with commas between. None means all."""
    if names is None:
        return list(TRACKS)
    wanted = [name.strip().lower() for text in listed(names) for name in text.split(",")]
    if not wanted or not set(wanted) <= set(TRACKS):
        raise UserError(f"in: give some of {', '.join(TRACKS)}, not `{','.join(wanted)[:60]}`")
    return [name for name in TRACKS if name in wanted]


def check_top(top: int) -> int:
    if not isinstance(top, Integral) or top < 1:
        raise UserError("`top` must be a whole number, at least 1")
    return int(top)
