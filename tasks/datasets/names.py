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
        self._by_spelling: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name in names:
            parts = unicodedata.normalize("NFC", name).split("/")
            for start in range(len(parts)):
                for rank, spelling in enumerate(_spellings("/".join(parts[start:]))):
                    self._by_spelling[2 * rank + (start > 0), spelling].append(name)

    def find(self, annotated: str) -> str | None:
        name = unicodedata.normalize("NFC", annotated).replace("\\", "/").removeprefix("./")
        for candidate in dict.fromkeys([name, name.rpartition("/")[2]]):
            for rank, spelling in enumerate(_spellings(candidate)):
                if found := self._by_spelling.get((2 * rank, spelling)) or self._by_spelling.get(
                    (2 * rank + 1, spelling)
                ):
                    if len(found) > 1:
                        raise UserError(f"the video {annotated} could be {' or '.join(found[:3])}; name it in full")
                    return found[0]
        return None


def _spellings(name: str) -> tuple[str, str, str, str]:
    stem, suffix = os.path.splitext(name)
    stem = stem if suffix.lower() in SUFFIXES else name
    bare = re.sub(r"(^|/)v_(?=[^/]*$)", r"\1", stem)
    return name, stem, bare, bare.casefold()
