"""Checks that predictions answer the annotated queries. An id may be a mere row number, so it proves little."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import UserError
from ..datasets.names import NameIndex
from ..datasets.records import Query


def pair(entries: Sequence[Mapping[str, Any]], id_name: str, origin: str, queries: Sequence[Query]) -> list[Any]:
    """Each query's entry."""
    by_id, ids = {str(entry[id_name]): entry for entry in entries}, [str(query.id) for query in queries]
    problems = {"missing": [id for id in ids if id not in by_id], "unknown": sorted(by_id.keys() - set(ids))}
    found = [f"{len(some)} {kind} query ids (such as {some[0]})" for kind, some in problems.items() if some]
    found += [f"{len(entries) - len(by_id)} repeated query ids"] * (len(entries) > len(by_id))
    if found:
        raise UserError(f"{origin}: {' and '.join(found)}")
    paired = [by_id[id] for id in ids]
    if others := [found for both in zip(paired, queries, strict=True) if (found := _difference(*both))]:
        raise UserError(
            f"{origin}: {len(others)} of {len(queries)} predictions are for other queries, as when the annotations "
            f"were reordered or are another split's; {others[0]}"
        )
    return paired


def _difference(entry: Mapping[str, Any], query: Query) -> str | None:
    text, video = entry.get("desc") or entry.get("query"), entry.get("vid")
    if text != query.text and isinstance(text, str) and _letters(text) not in ("", _letters(query.text)):
        return f'id {query.id} is "{text[:200]}" here and "{query.text[:200]}" in the annotations'
    if video != query.video and query.video and isinstance(video, str | int) and (name := str(video).strip()):
        same = _names(name, query.video) or _names(query.video, name)
        return None if same else f"id {query.id} is in {name[:200]} here and in {query.video} in the annotations"
    return None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", text).casefold())


def _names(name: str, video: str) -> bool:
    """Whether `name` is the video's, perhaps with an ending such as `.mp4` or `_0_150`."""
    index = NameIndex([video])
    return any(index.find(name[: cut.start()]) for cut in reversed(list(re.finditer(r"[._-]|$", name))))
