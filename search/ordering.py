"""Where a library lists its hits in another order than that of their scores.

Each step reads the ranked moments lazily and only a little ahead, so a shorter list is still the start of a longer one.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .snapshot import Snapshot

if TYPE_CHECKING:
    from ..model.retrieval.candidates import Candidate

LOOK_AHEAD = 30
"""How many moments are set aside, at most, while one that should come before them is sought."""
LIVE_PHOTO_SHARE = 0.5
"""A Live Photo is placed as if it had this share of its score."""


def reorder(ranked: Iterator["Candidate"], snapshot: Snapshot) -> Iterator["Candidate"]:
    return _live_photos_lower(ranked, snapshot)


def _live_photos_lower(ranked: Iterator["Candidate"], snapshot: Snapshot) -> Iterator["Candidate"]:
    """A phone holds many Live Photos of a scene, and they would crowd out its one video."""
    waiting: deque[Candidate] = deque()
    for candidate in ranked:
        while waiting and (len(waiting) >= LOOK_AHEAD or _is_clearly_better(waiting[0], candidate)):
            yield waiting.popleft()
        if snapshot.is_live_photo(candidate.video):
            waiting.append(candidate)
        else:
            yield candidate
    yield from waiting


def _is_clearly_better(live_photo: "Candidate", other: "Candidate") -> bool:
    if other.is_weak and not live_photo.is_weak:
        return True
    return live_photo.log_score + math.log(LIVE_PHOTO_SHARE) > other.log_score
