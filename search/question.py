"""Checks a query before any model is loaded or any video is read."""

from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

from ..base.errors import UserError
from ..model.retrieval.hits import EVIDENCE
from ..tasks.datasets.records import checked_text


def check_question(query: str, like: Path | None) -> str:
    """The query as one line. It may be empty if there is an example to go by."""
    if like is not None and not like.is_file():
        raise UserError(f"{like}: no such picture or clip")
    query = query.encode(errors="replace").decode()
    return "" if like and not query.strip() else checked_text(query, "search")


def check_evidence(kinds: str | Iterable[str]) -> list[str]:
    """From a list, or from names with commas between."""
    names = [name.strip().lower() for own in ([kinds] if isinstance(kinds, str) else kinds) for name in own.split(",")]
    if not names or not set(names) <= set(EVIDENCE):
        raise UserError(f"in: give some of {', '.join(EVIDENCE)}, not `{','.join(names)[:60]}`")
    return [name for name in EVIDENCE if name in names]


def check_top(top: int) -> int:
    if not isinstance(top, Integral) or top < 1:
        raise UserError("`top` must be a whole number, at least 1")
    return int(top)
