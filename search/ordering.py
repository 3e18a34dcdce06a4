"""Where a library lists its hits in another order than that of their scores.

Each step reads the ranked moments lazily and only a little ahead, so a shorter list is still the start of a longer one.
"""

import itertools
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
CHAPTER_EDGE_S = 1.0
"""A moment that comes this near to the end of a chapter may go on in the next."""
EARLIER, LATER = -1, 1


def reorder(ranked: Iterator["Candidate"], snapshot: Snapshot) -> Iterator["Candidate"]:
    return _live_photos_lower(_chapters_in_order(ranked, snapshot), snapshot)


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


def _chapters_in_order(ranked: Iterator["Candidate"], snapshot: Snapshot) -> Iterator["Candidate"]:
    """The parts of a moment that runs over a chapter's end are listed in a row, at the place of the best one."""
    ahead: list[Candidate] = []

    def take_neighbour(part: "Candidate", step: int) -> "Candidate | None":
        chapter = snapshot.chapter(part.video, step)
        if chapter is None or part.is_weak or not _reaches_edge(part, step, snapshot):
            return None
        for place in range(LOOK_AHEAD):
            if place == len(ahead):
                ahead.extend(itertools.islice(ranked, 1))
            if place == len(ahead) or ahead[place].is_weak:
                break
            if ahead[place].video == chapter and _reaches_edge(ahead[place], -step, snapshot):
                return ahead.pop(place)
        return None

    while True:
        best = ahead.pop(0) if ahead else next(ranked, None)
        if best is None:
            return
        parts = [best]
        while earlier := take_neighbour(parts[0], EARLIER):
            parts.insert(0, earlier)
        while later := take_neighbour(parts[-1], LATER):
            parts.append(later)
        yield from parts


def _reaches_edge(candidate: "Candidate", step: int, snapshot: Snapshot) -> bool:
    if step == EARLIER:
        return candidate.start_s <= CHAPTER_EDGE_S
    return candidate.end_s >= snapshot.duration_s(candidate.video) - CHAPTER_EDGE_S
