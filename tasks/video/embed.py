"""From a video to its picture vectors. Training and search both take this path."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ...base.errors import RowError
from ...media.changes import is_blank, stand_ins, thumbnail
from ...media.frames import Sample, sample_frames, sample_video
from ...media.pictures import Prepare
from ...model.encoders.picture import PictureEncoder
from ..engine.pieces import Piece
from ..engine.settings import Settings

PIECE_CLIPS = 32
"""The samples of this many clips are compared and encoded together."""


def embed_video(
    source: Path | IO[bytes], encoder: PictureEncoder, settings: Settings, from_s: float = 0.0
) -> Iterator[tuple[float, Piece]]:
    """The pieces from `from_s` on, each with the time where it ends. Decoding goes on while the encoder runs."""
    piece_s = PIECE_CLIPS * settings.dataset.clip_seconds
    samples = ahead(_samples(source, encoder.prepare, settings, from_s), settings.video.deadline_s)
    with contextlib.closing(samples):
        for number, group in itertools.groupby(samples, lambda sample: sample.at_s // piece_s):
            yield (number + 1) * piece_s, _piece(list(group), encoder, settings.video.sampling == "shots")


def _samples(source: Path | IO[bytes], prepare: Prepare, settings: Settings, from_s: float) -> Iterator[Sample]:
    clip_seconds = settings.dataset.clip_seconds
    if isinstance(source, Path) and source.is_dir():
        return sample_frames(source, settings.dataset.frame_rate, clip_seconds, prepare, from_s)
    if settings.video.decoder == "decord":
        from ...media.decord_frames import sample_with_decord

        path = source if isinstance(source, Path) else Path(source.name)
        return sample_with_decord(path, clip_seconds, prepare, settings.video.deadline_s, from_s)
    return sample_video(source, clip_seconds, prepare, from_s, settings.video.sampling == "shots")


def _piece(samples: list[Sample], encoder: PictureEncoder, by_shots: bool) -> Piece:
    """By shots, samples in a row that are alike share one vector. By clips, only equal ones are encoded once."""
    thumbnails = np.stack([thumbnail(sample.picture) for sample in samples])
    blank = np.array([is_blank(small) for small in thumbnails])
    if by_shots:
        edges = [0, *(n for n in range(1, len(samples)) if samples[n].cut or blank[n] != blank[n - 1]), len(samples)]
        sources = np.concatenate([a + stand_ins(thumbnails[a:b]) for a, b in itertools.pairwise(edges)])
        kept = np.flatnonzero(np.diff(sources, prepend=-1))
    else:
        first: dict[bytes, int] = {}
        sources = np.array([first.setdefault(sample.picture.tobytes(), n) for n, sample in enumerate(samples)])
        kept = np.arange(len(samples))
    encoded, rows = np.unique(sources[kept], return_inverse=True)
    vectors = encoder.embed_images(np.stack([samples[n].picture for n in encoded])).astype(np.float16)
    return {
        "vectors": vectors[rows],
        "starts_s": [samples[n].start_s for n in kept],
        "blank": blank[kept].tolist(),
        "cuts_s": [sample.start_s for sample in samples if sample.cut],
        "damaged_s": [time_s for sample in samples for time_s in sample.damaged_s],
        "shortfall": samples[-1].shortfall,
        "until_s": samples[-1].until_s,
    }


def ahead(samples: Iterator[Sample], deadline_s: float) -> Generator[Sample, None, None]:
    """Draw `samples` in a thread, up to two pieces ahead, and give up if one takes over `deadline_s`."""
    ready: queue.Queue[Sample | Exception | None] = queue.Queue(2 * PIECE_CLIPS)
    abandoned = threading.Event()

    def draw() -> None:
        try:
            for sample in samples:
                if abandoned.is_set():
                    return
                ready.put(sample)
            ready.put(None)
        except Exception as error:
            ready.put(error)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        while (item := ready.get(timeout=deadline_s)) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    except queue.Empty:
        raise RowError("timed out", f"no frame within {deadline_s:g} s (video.deadline_s)", permanent=False) from None
    finally:
        abandoned.set()
        with contextlib.suppress(queue.Empty):
            while ready.get_nowait():
                pass
        thread.join(1)
