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
from ...model.encoders.picture import PictureEncoder, Precision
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
            yield (number + 1) * piece_s, _piece(list(group), encoder, settings)


def _samples(source: Path | IO[bytes], prepare: Prepare, settings: Settings, from_s: float) -> Iterator[Sample]:
    clip_seconds = settings.dataset.clip_seconds
    if isinstance(source, Path) and source.is_dir():
        return sample_frames(source, settings.dataset.frame_rate, clip_seconds, prepare, from_s)
    if settings.video.decoder == "decord":
        from ...media.decord_frames import sample_with_decord

        path = source if isinstance(source, Path) else Path(source.name)
        return sample_with_decord(path, clip_seconds, prepare, settings.video.deadline_s, from_s)
    return sample_video(source, clip_seconds, prepare, from_s, settings.video.sampling == "shots")


def _piece(samples: list[Sample], encoder: PictureEncoder, settings: Settings) -> Piece:
    """By shots, samples in a row that are alike share one vector. By clips, only equal ones are encoded once."""
    thumbnails = np.stack([thumbnail(sample.picture) for sample in samples])
    blank = np.array([is_blank(small) for small in thumbnails])
    # `sources[n]` is the sample whose vector stands for sample `n`. The `kept` samples get a row.
    if settings.video.sampling == "shots":
        sources = _sources_within_shots(samples, thumbnails, blank)
        kept = np.flatnonzero(np.diff(sources, prepend=-1))
    else:
        first_with_pixels: dict[bytes, int] = {}
        pixels = (sample.picture.tobytes() for sample in samples)
        sources = np.array([first_with_pixels.setdefault(picture, n) for n, picture in enumerate(pixels)])
        kept = np.arange(len(samples))
    encoded, rows = np.unique(sources[kept], return_inverse=True)
    pictures = np.stack([samples[n].picture for n in encoded])
    vectors = encoder.embed_images(pictures, _lowest_precision(settings)).astype(np.float16)
    return {
        "vectors": vectors[rows],
        "starts_s": [samples[n].start_s for n in kept],
        "blank": blank[kept].tolist(),
        "cuts_s": [sample.start_s for sample in samples if sample.cut],
        "damaged_s": [time_s for sample in samples for time_s in sample.damaged_s],
        "shortfall": samples[-1].shortfall,
        "until_s": samples[-1].until_s,
    }


def _lowest_precision(settings: Settings) -> Precision | None:
    """Figures that are published come from sampling by clips, so no machine runs that in int8."""
    if settings.run.engine == "plain":
        return None
    return "int8" if settings.video.sampling == "shots" else "float"


def _sources_within_shots(samples: list[Sample], thumbnails: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """No sample stands for one across a cut, or where the picture turns blank or comes back."""
    breaks = [n for n in range(1, len(samples)) if samples[n].cut or blank[n] != blank[n - 1]]
    runs = itertools.pairwise([0, *breaks, len(samples)])
    return np.concatenate([start + stand_ins(thumbnails[start:end]) for start, end in runs])


def ahead(samples: Iterator[Sample], deadline_s: float) -> Generator[Sample, None, None]:
    """Draw `samples` in a thread, up to two pieces ahead, and give up if one takes over `deadline_s`."""
    ready: queue.Queue[Sample | BaseException | None] = queue.Queue(2 * PIECE_CLIPS)
    abandoned = threading.Event()

    def draw() -> None:
        try:
            for sample in samples:
                if abandoned.is_set():
                    return
                ready.put(sample)
            ready.put(None)
        except BaseException as error:  # It is raised again below, unchanged, in the caller's thread.
            ready.put(error)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        while True:
            item = ready.get(timeout=deadline_s)
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    except queue.Empty:
        raise RowError("timed out", f"no frame within {deadline_s:g} s (video.deadline_s)", permanent=False) from None
    finally:
        abandoned.set()
        while not ready.empty():  # This frees the thread if it waits for room.
            ready.get_nowait()
        thread.join(1)
