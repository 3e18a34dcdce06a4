"""The checks that a query passes, whatever its annotation format."""

import math
from typing import Any

from ...base import limits
from ...base.errors import UserError
from ..engine.dataset import Query


def make_query(
    where: str, id: Any, text: Any, video: Any = None, spans: Any = (), duration_s: Any = None, type: Any = None
) -> Query:
    """A checked query. `where` names the file and line for the error."""
    if isinstance(id, float) and id.is_integer():
        id = int(id)
    if isinstance(id, bool) or not isinstance(id, int | str):
        raise UserError(f"{where}: the id must be a whole number or text")
    if not isinstance(video, str | int | None) or video == "":
        raise UserError(f"{where}: the video's name must be text")
    try:
        times = tuple((float(start), float(end)) for start, end in spans)
        duration_s = None if duration_s is None else float(duration_s)
    except (TypeError, ValueError):
        raise UserError(f"{where}: a moment must be [start, end] and a duration a number, in seconds") from None
    if not all(math.isfinite(start + end) for start, end in times) or not math.isfinite(duration_s or 0):
        raise UserError(f"{where}: a time is not a finite number")
    video = None if video is None else str(video).strip()
    type = None if type is None else str(type).strip()
    return Query(id, checked_text(text, where), video, times, duration_s, type)


def checked_text(text: Any, where: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise UserError(f"{where}: the query is empty")
    if len(text) > limits.QUERY_CHARACTERS:
        raise UserError(f"{where}: the query has {len(text)} characters; the limit is {limits.QUERY_CHARACTERS}")
    return " ".join(text.replace("\0", " ").split())
