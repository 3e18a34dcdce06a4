"""The text that a video shows: slides, captions, signs and screens."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import residents
from ..engine.pieces import Piece, in_pieces
from .lines import Lines, LinesStage

BRIEFEST_S = 2.05
"""While no text is on screen, the frames that are looked at are up to this far apart."""


class ReadScreen(LinesStage):
    origin = "screen"
    most_rows = 20
    commit_every_s = 0

    def identity(self) -> Any:
        return ["screen", "PP-OCRv6 small"]

    def typical_seconds(self) -> float:
        return 5

    def read(self, source: Path) -> Lines:
        import torch

        from ...media.containers import open_video, promised_seconds
        from ...media.decoding import Frame
        from ...media.pictures import Painter
        from ...media.skimming import Skimmer
        from ...model.encoders.screen import ScreenReader, TextModels, TextRow
        from ...model.encoders.showings import screen_lines

        threads = torch.get_num_threads()
        models = residents.resident(residents.LIGHT, ("screen", threads), lambda: TextModels(threads))
        with open_video(source) as container:
            skimmer, reader, paint = Skimmer(container), ScreenReader(models), Painter(1440)

            def rows(frame: Frame) -> list[TextRow]:
                picture, pixel_aspect = paint(frame.pixels, skimmer.pixel_aspect)
                return reader.rows(np.asarray(picture), pixel_aspect)

            def produce(from_s: float) -> Iterator[tuple[float, Piece]]:
                before = None
                for frame, found in _looked_at(skimmer.skimmed(from_s), rows):
                    time_s = max(from_s, frame.time_s)
                    yield time_s, {} if found == before else {"time_s": time_s, "rows": found}
                    before = found

            pieces = in_pieces(self, source, produce, promised_seconds(container))
        readings = [(piece["time_s"], piece["rows"]) for piece in pieces if piece]
        return self.to_row(screen_lines(readings, skimmer.end_s))


def _looked_at(frames: Iterable[Any], rows: Callable[[Any], list[Any]]) -> Iterator[tuple[Any, list[Any]]]:
    """Frames with their rows of text. A frame that was passed over is read after all if the next one has text."""
    found, looked_s, passed = [], -BRIEFEST_S, None
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        if not found and following and following.time_s - looked_s < BRIEFEST_S:
            passed = frame
            continue
        if (found := rows(frame)) and passed:
            yield passed, rows(passed)
            found = rows(frame)
        looked_s, passed = frame.time_s, None
        yield frame, found
