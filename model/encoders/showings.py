"""From the rows of text in a video's pictures to lines, each with the time for which it is shown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

FLICKER_S = 2.5
"""A row that is missed for no longer than this has stayed."""
LINE_CHARACTERS = 120


@dataclass
class Showing:
    text: str
    confidence: float
    box: Sequence[float]
    start_s: float
    end_s: float

    @property
    def letters(self) -> str:
        return re.sub(r"\W", "", self.text.casefold())


def screen_lines(readings: Sequence[tuple[float, Iterable[Any]]], duration_s: float) -> list[tuple[str, float, float]]:
    """Each reading is a time and the `TextRow`s on screen from then on."""
    showings: list[Showing] = []
    recent: list[Showing] = []
    for (time_s, rows), until_s in zip(readings, [*(time_s for time_s, _ in readings[1:]), duration_s], strict=False):
        recent = [showing for showing in recent if showing.end_s > time_s - FLICKER_S]
        exact = {showing.letters: showing for showing in recent}
        for new in (Showing(text, confidence, box, time_s, until_s) for text, confidence, box in rows):
            if old := exact.get(new.letters) or next((own for own in recent if _is_misread(new, own)), None):
                old.end_s = until_s
                old.confidence, old.text = max((old.confidence, old.text), (new.confidence, new.text))
            else:
                showings.append(new)
                recent.append(new)
    return _joined(_logos_once(_finished(showings), duration_s))


def _is_misread(new: Showing, old: Showing) -> bool:
    """Whether they differ by a letter, in one place. Another number is another text."""
    if not _touch(new.box, old.box, 0) or re.findall(r"\d", new.text) != re.findall(r"\d", old.text):
        return False
    return (
        len(new.letters) >= 8
        and min(new.confidence, old.confidence) < 0.97
        and Levenshtein.distance(new.letters, old.letters) <= 1
    )


def _finished(showings: list[Showing]) -> list[Showing]:
    """Without what was on screen for a moment while it was being typed or written."""
    by_start = defaultdict(list)
    for showing in showings:
        by_start[showing.start_s].append(showing)

    def grows(own: Showing, later: Showing) -> bool:
        is_longer = len(later.letters) > len(own.letters) and later.letters.startswith(own.letters[:-1])
        return is_longer and own.end_s - own.start_s < 1.5 and _touch(own.box, later.box, 0)

    return [own for own in showings if not any(grows(own, later) for later in by_start.get(own.end_s, ()))]


def _logos_once(showings: list[Showing], duration_s: float) -> list[Showing]:
    """Text that is there for most of a video is one line, however often it was hidden or misread."""
    by_letters = defaultdict(list)
    for showing in showings:
        by_letters[showing.letters].append(showing)
    for same in by_letters.values():
        if sum(showing.end_s - showing.start_s for showing in same) > max(20, 0.6 * duration_s):
            logo = same[0]
            logo.end_s = same[-1].end_s

            def is_logo(own: Showing, logo: Showing = logo) -> bool:
                misread = (
                    own.confidence < 0.95
                    and _touch(own.box, logo.box, 0)
                    and fuzz.ratio(own.letters, logo.letters) > 60
                )
                return misread or own.letters == logo.letters

            showings = [own for own in showings if own is logo or not is_logo(own)]
    return showings


def _joined(showings: list[Showing]) -> list[tuple[str, float, float]]:
    """Neighbouring rows that come and go together are one line, such as a title that is broken in two."""
    blocks: dict[float, list[list[Showing]]] = defaultdict(list)
    for showing in showings:
        for block in blocks[showing.start_s]:
            fits = sum(len(own.text) for own in (*block, showing)) <= LINE_CHARACTERS
            if fits and abs(block[0].end_s - showing.end_s) < FLICKER_S and _touch(block[-1].box, showing.box, 0.7):
                block.append(showing)
                break
        else:
            blocks[showing.start_s].append([showing])
    return [
        (" ".join(own.text for own in block), round(start_s, 2), round(max(own.end_s for own in block), 2))
        for start_s, together in blocks.items()
        for block in together
    ]


def _touch(box: Sequence[float], other: Sequence[float], heights: float) -> bool:
    """Whether the gap between them is less than that many of the smaller one's height."""
    reach = heights * min(box[3] - box[1], other[3] - other[1])
    return all(box[n] - reach < other[n + 2] and other[n] - reach < box[n + 2] for n in (0, 1))
