"""From the rows of text that `screen.py` reads to lines, each with the time for which it is shown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from ...base.iterators import with_next

FLICKER_S = 2.5
"""A row that is missed for no longer than this has stayed."""

LINE_CHARACTERS = 120


@dataclass
class Showing:
    """A row of text, for as long as it stays on screen."""

    text: str
    confidence: float
    box: Sequence[float]
    """Left, top, right and bottom."""
    start_s: float
    end_s: float

    @property
    def letters(self) -> str:
        return re.sub(r"\W", "", self.text.casefold())

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def screen_lines(readings: Sequence[tuple[float, Iterable[Any]]], duration_s: float) -> list[tuple[str, float, float]]:
    """Each reading is a time and the `TextRow`s on screen from then on. Each line is a text, a start and an end."""
    showings = _follow_rows(readings, duration_s)
    showings = _without_typing(showings)
    showings = _with_logos_once(showings, duration_s)
    return _join_neighbours(showings)


def _follow_rows(readings: Sequence[tuple[float, Iterable[Any]]], duration_s: float) -> list[Showing]:
    """A row that is read again extends its showing, which keeps the surest text."""
    showings: list[Showing] = []
    recent: list[Showing] = []
    for (time_s, rows), following in with_next(readings):
        until_s = following[0] if following else duration_s
        recent = [showing for showing in recent if showing.end_s > time_s - FLICKER_S]
        by_letters = {showing.letters: showing for showing in recent}
        for text, confidence, box in rows:
            new = Showing(text, confidence, box, time_s, until_s)
            misread = (showing for showing in recent if _is_misread(new, showing))
            old = by_letters.get(new.letters) or next(misread, None)
            if old:
                old.end_s = until_s
                old.confidence, old.text = max((old.confidence, old.text), (confidence, text))
            else:
                showings.append(new)
                recent.append(new)
    return showings


def _is_misread(new: Showing, old: Showing) -> bool:
    """Whether they differ by a letter, in one place. Another number is another text."""
    if not _are_near(new, old) or re.findall(r"\d", new.text) != re.findall(r"\d", old.text):
        return False
    is_unsure = min(new.confidence, old.confidence) < 0.97
    return is_unsure and len(new.letters) >= 8 and Levenshtein.distance(new.letters, old.letters) <= 1


def _without_typing(showings: list[Showing]) -> list[Showing]:
    """Without what was on screen for a moment while it was being typed or written."""
    by_start = defaultdict(list)
    for showing in showings:
        by_start[showing.start_s].append(showing)
    return [
        showing
        for showing in showings
        if not any(_grows_into(showing, later) for later in by_start.get(showing.end_s, ()))
    ]


def _grows_into(showing: Showing, later: Showing) -> bool:
    is_longer = len(later.letters) > len(showing.letters) and later.letters.startswith(showing.letters[:-1])
    return is_longer and showing.duration_s < 1.5 and _are_near(showing, later)


def _with_logos_once(showings: list[Showing], duration_s: float) -> list[Showing]:
    """Text that is there for most of a video is one line, however often it was hidden or misread."""
    by_letters = defaultdict(list)
    for showing in showings:
        by_letters[showing.letters].append(showing)
    for repeats in by_letters.values():
        if sum(showing.duration_s for showing in repeats) > max(20, 0.6 * duration_s):
            logo = repeats[0]
            logo.end_s = repeats[-1].end_s
            showings = [showing for showing in showings if showing is logo or not _repeats_logo(showing, logo)]
    return showings


def _repeats_logo(showing: Showing, logo: Showing) -> bool:
    if showing.letters == logo.letters:
        return True
    return showing.confidence < 0.95 and _are_near(showing, logo) and fuzz.ratio(showing.letters, logo.letters) > 60


def _join_neighbours(showings: list[Showing]) -> list[tuple[str, float, float]]:
    """Neighbouring rows that come and go together are one line, such as a title that is broken in two."""
    blocks_by_start: dict[float, list[list[Showing]]] = defaultdict(list)
    for showing in showings:
        blocks = blocks_by_start[showing.start_s]
        for block in blocks:
            if _continues(block, showing):
                block.append(showing)
                break
        else:
            blocks.append([showing])

    lines = []
    for start_s, blocks in blocks_by_start.items():
        for block in blocks:
            text = " ".join(showing.text for showing in block)
            end_s = max(showing.end_s for showing in block)
            lines.append((text, round(start_s, 2), round(end_s, 2)))
    return lines


def _continues(block: list[Showing], showing: Showing) -> bool:
    fits = sum(len(row.text) for row in block) + len(showing.text) <= LINE_CHARACTERS
    ends_together = abs(block[0].end_s - showing.end_s) < FLICKER_S
    return fits and ends_together and _are_near(block[-1], showing, heights=0.7)


def _are_near(one: Showing, other: Showing, heights: float = 0.0) -> bool:
    """Whether their boxes overlap, or are less than that many of the smaller one's height apart."""
    left, top, right, bottom = one.box
    other_left, other_top, other_right, other_bottom = other.box
    reach = heights * min(bottom - top, other_bottom - other_top)
    across = left - reach < other_right and other_left - reach < right
    down = top - reach < other_bottom and other_top - reach < bottom
    return across and down
