"""From a video to one CLIP vector a clip. Training and search both take this path."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ...base.errors import RowError
from ...media.containers import open_video, promised_seconds
from ...media.frames import Sample, sample_frames, sample_video
from ...model.encoders.picture import PictureEncoder
from ..engine.settings import Settings

BATCH = 32


def embed_video(
    path: Path, clip: PictureEncoder, settings: Settings, on_share: Callable[[float], None] | None = None
) -> tuple[np.ndarray, float]:
    """The (clips, width) vectors and the duration. The next frames are decoded while CLIP runs."""
    clip_seconds, deadline_s = settings.dataset.clip_seconds, settings.video.deadline_s
    if path.is_dir():
        samples = sample_frames(path, settings.dataset.frame_rate, clip_seconds, clip.image_size)
    elif settings.video.decoder == "decord":
        from ...media.decord_frames import sample_with_decord

        samples = sample_with_decord(path, clip_seconds, clip.image_size, deadline_s)
    else:
        samples = sample_video(path, clip_seconds, clip.image_size)
    promised_s = 0.0
    if on_share and path.is_file():
        with open_video(path) as container:
            promised_s = promised_seconds(container)
    vectors = bytearray()  # One block: many small ones among CLIP's large buffers would fragment the heap.
    batch: list[Sample] = []
    duration_s = 0.0

    def flush() -> None:
        embedded = clip.embed_images(np.stack([sample.picture for sample in batch])).astype(np.float16)
        vectors.extend(np.repeat(embedded, [sample.clips for sample in batch], 0).tobytes())
        batch.clear()
        if on_share and promised_s:
            on_share(min(1.0, duration_s / promised_s))

    for sample in ahead(samples, deadline_s):
        duration_s = sample.until_s
        if batch and np.array_equal(sample.picture, batch[-1].picture):
            batch[-1] = sample._replace(clips=sample.clips + batch[-1].clips)
        elif sample.clips:
            batch.append(sample)
        if len(batch) == BATCH:
            flush()
    if batch:
        flush()
    return np.frombuffer(vectors, np.float16).reshape(-1, clip.width), duration_s


def ahead(samples: Iterator[Sample], deadline_s: float) -> Iterator[Sample]:
    """Draw `samples` in a thread, up to two batches ahead, and give up if one takes over `deadline_s`."""
    ready: queue.Queue[Sample | Exception | None] = queue.Queue(2 * BATCH)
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
