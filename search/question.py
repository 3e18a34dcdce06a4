"""Checks a query before any model is loaded or any video is read."""

from pathlib import Path

from ..base.errors import UserError
from ..tasks.datasets.records import checked_text


def check_question(query: str, like: Path | None) -> str:
    """The query as one line. It may be empty if there is an example to go by."""
    if like is not None and not like.is_file():
        raise UserError(f"{like}: no such picture or clip")
    query = query.encode(errors="replace").decode()
    return "" if like and not query.strip() else checked_text(query, "search")
