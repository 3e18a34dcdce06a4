"""Finds the video that a name refers to. A name is looked up, never joined to a path."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from ...base.errors import UserError
from ...media.features import FEATURE_SUFFIXES
from ...media.files import VIDEO_SUFFIXES

SUFFIXES = VIDEO_SUFFIXES | FEATURE_SUFFIXES


class NameIndex:
    """Matches an annotated name with or without its suffix, its folders, its case or ActivityNet's `v_`."""

    def __init__(self, names: Iterable[str]) -> None:
        # Both are keyed by a spelling's looseness, which is its position in `_spellings`, and by that spelling.
        self._by_whole_path: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._by_end_of_path: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name in names:
            parts = unicodedata.normalize("NFC", name).split("/")
            for start in range(len(parts)):
                index = self._by_whole_path if start == 0 else self._by_end_of_path
                for looseness, spelling in enumerate(_spellings("/".join(parts[start:]))):
                    index[looseness, spelling].append(name)

    def find(self, annotated: str) -> str | None:
        """The name that matches most exactly. Raises `UserError` if several match equally well."""
        path = unicodedata.normalize("NFC", annotated).replace("\\", "/").removeprefix("./")
        file_name = path.rpartition("/")[2]
        matches = self._closest_matches(path)
        if not matches and file_name != path:
            matches = self._closest_matches(file_name)
        if len(matches) > 1:
            raise UserError(f"the video {annotated} could be {' or '.join(matches[:3])}; name it in full")
        return matches[0] if matches else None

    def _closest_matches(self, name: str) -> list[str]:
        for looseness, spelling in enumerate(_spellings(name)):
            key = (looseness, spelling)
            matches = self._by_whole_path.get(key) or self._by_end_of_path.get(key)
            if matches:
                return matches
        return []


def _spellings(name: str) -> tuple[str, str, str, str]:
    """From exact to loose: as it is, without its suffix, without `v_` too, and then in lower case."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() not in SUFFIXES:
        stem = name
    unprefixed = re.sub(r"(^|/)v_(?=[^/]*$)", r"\1", stem)
    return name, stem, unprefixed, unprefixed.casefold()
