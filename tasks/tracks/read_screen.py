"""The text that a video shows: slides, captions, signs and screens."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...base import platform
from ...base.iterators import with_next
from ..engine import residents
from ..engine.pieces import Piece, in_pieces
from .lines import Lines, LinesStage

BRIEFEST_S = 2.05
"""While no text is on screen, the frames that are looked at are up to this far apart."""
SHORT_SIDE = 1440
"""Larger frames are scaled down to this."""


class ReadScreen(LinesStage):
    origin = "screen"
    most_rows = 20
    commit_every_s = 0

    def identity(self) -> Any:
        return ["screen", "PP-OCRv6 small"]

    def typical_seconds(self) -> float:
        return 5

    def read(self, source: Path) -> Lines:
        from ...media.containers import open_video, promised_seconds
        from ...media.decoding import Frame
        from ...media.pictures import Painter
        from ...media.skimming import Skimmer
        from ...model.encoders.screen import ScreenReader, TextModels, TextRow
        from ...model.encoders.showings import screen_lines

        threads = platform.thread_count()
        is_plain = self.settings.run.engine == "plain"
        name = ("screen", threads, is_plain)
        models = residents.resident(residents.LIGHT, name, lambda: TextModels(threads, is_plain))
        with open_video(source) as container:
            skimmer = Skimmer(container)
            reader = ScreenReader(models)
            paint = Painter(SHORT_SIDE)

            def read_text(frame: Frame) -> list[TextRow]:
                picture, pixel_aspect = paint(frame.pixels, skimmer.pixel_aspect)
                return reader.rows(np.asarray(picture), pixel_aspect)

            def produce(from_s: float) -> Iterator[tuple[float, Piece]]:
                """A piece is empty if the text has not changed."""
                earlier_rows = None
                for frame, rows in _frames_with_text(skimmer.skimmed(from_s), read_text):
                    time_s = max(from_s, frame.time_s)
                    yield time_s, {} if rows == earlier_rows else {"time_s": time_s, "rows": rows}
                    earlier_rows = rows

            pieces = in_pieces(self, source, produce, promised_seconds(container))
        changes = [(piece["time_s"], piece["rows"]) for piece in pieces if piece]
        return self.to_row(screen_lines(changes, skimmer.end_s))


def _frames_with_text(frames: Iterable[Any], read_text: Callable[[Any], list[Any]]) -> Iterator[tuple[Any, list[Any]]]:
    """Frames with their rows of text. A frame that was skipped is read after all if the next one has text."""
    rows = []
    last_read_s = -BRIEFEST_S
    skipped = None
    for frame, following in with_next(frames):
        if not rows and following and following.time_s - last_read_s < BRIEFEST_S:
            skipped = frame
            continue
        rows = read_text(frame)
        if rows and skipped:
            yield skipped, read_text(skipped)
            rows = read_text(frame)  # The reader compares each frame with the one that it read before.
        last_read_s = frame.time_s
        skipped = None
        yield frame, rows
