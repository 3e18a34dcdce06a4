"""Checks that predictions answer the annotated queries. An id may be a mere row number, so it proves little."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import UserError
from ..datasets.names import NameIndex
from ..datasets.records import Query


def pair(entries: Sequence[Mapping[str, Any]], id_name: str, origin: str, queries: Sequence[Query]) -> list[Any]:
    """Each query's entry. Raises `UserError` unless their ids agree and, where given, their texts and videos."""
    entries_by_id = {str(entry[id_name]): entry for entry in entries}
    query_ids = [str(query.id) for query in queries]
    missing = [id for id in query_ids if id not in entries_by_id]
    unknown = sorted(entries_by_id.keys() - set(query_ids))
    repeats = len(entries) - len(entries_by_id)
    problems = []
    if missing:
        problems.append(f"{len(missing)} missing query ids (such as {missing[0]})")
    if unknown:
        problems.append(f"{len(unknown)} unknown query ids (such as {unknown[0]})")
    if repeats:
        problems.append(f"{repeats} repeated query ids")
    if problems:
        raise UserError(f"{origin}: {' and '.join(problems)}")

    paired = [entries_by_id[id] for id in query_ids]
    mismatches = []
    for entry, query in zip(paired, queries, strict=True):
        mismatch = _text_mismatch(entry, query) or _video_mismatch(entry, query)
        if mismatch:
            mismatches.append(mismatch)
    if mismatches:
        raise UserError(
            f"{origin}: {len(mismatches)} of {len(queries)} predictions are for other queries, as when the annotations "
            f"were reordered or are another split's; {mismatches[0]}"
        )
    return paired


def _text_mismatch(entry: Mapping[str, Any], query: Query) -> str | None:
    text = entry.get("desc") or entry.get("query")
    if text == query.text or not isinstance(text, str):
        return None
    letters = _letters(text)
    if not letters or letters == _letters(query.text):
        return None
    return f'id {query.id} is "{text[:200]}" here and "{query.text[:200]}" in the annotations'


def _video_mismatch(entry: Mapping[str, Any], query: Query) -> str | None:
    video = entry.get("vid")
    if video == query.video or not query.video or not isinstance(video, str | int):
        return None
    name = str(video).strip()
    if not name or _is_name_of(name, query.video) or _is_name_of(query.video, name):
        return None
    return f"id {query.id} is in {name[:200]} here and in {query.video} in the annotations"


def _letters(text: str) -> str:
    """Without case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text).casefold())


def _is_name_of(name: str, video: str) -> bool:
    """Whether `name` is the video's, perhaps with an ending such as `.mp4` or `_0_150`."""
    index = NameIndex([video])
    prefixes = [name[: separator.start()] for separator in re.finditer(r"[._-]|$", name)]
    return any(index.find(prefix) for prefix in reversed(prefixes))
