"""Libraries of any size, whose files are empty and whose rows are made up."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mamba_vmr.search import Library
from mamba_vmr.search.catalog.database import Catalog
from mamba_vmr.search.catalog.records import Video
from mamba_vmr.search.indexing.stages import Stages
from mamba_vmr.storage.keys import digest
from mamba_vmr.tasks.engine.stage import Stage
from mamba_vmr.tasks.text.embed_text import TextVectors
from mamba_vmr.tasks.tracks.lines import Lines
from mamba_vmr.tasks.video.embed_videos import VideoVectors

PICTURE_WIDTH = 768
SENTENCE_WIDTH = 384
RANDOM = np.random.default_rng(0)


def random_vectors(count: int, width: int) -> np.ndarray:
    vectors = RANDOM.random((count, width), np.float32) - 0.5
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def random_picture(duration_s: float, frames: int = 2) -> VideoVectors:
    starts_s = np.linspace(0, duration_s, frames, endpoint=False).tolist()
    return VideoVectors(random_vectors(frames, PICTURE_WIDTH), frames, 1.0, duration_s, starts_s, [])


def stocked(
    folder: Path,
    files: int,
    duration_s: float,
    picture: Callable[[float], VideoVectors],
    speech: Callable[[], list[str]] | None = None,
) -> Library:
    """A remembered folder of empty files, each with stored rows as if it had been indexed."""
    for number in range(files):
        (inner := folder / "videos" / str(number // 200)).mkdir(parents=True, exist_ok=True)
        (inner / f"{number}.mp4").touch()
    library = Library(folder / "workspace")
    library.remember(folder / "videos")
    library.status()  # This lists the files in the catalog.
    catalog, stages = Catalog(library.workspace), Stages(library.settings, library.workspace)
    videos = {
        location: Video(digest(location.hex()), duration_s, None, True, speech is not None)
        for location in catalog.files(library.roots)
    }

    def keys(track: str) -> list[str]:
        return [stages.row_key(track, video) for video in videos.values()]

    _store(stages.picture, keys("picture"), lambda _: picture(duration_s), max(1, round(60_000 / duration_s)))
    _store(stages.of_track["text"], keys("text"), lambda _: Lines(0, [], [], [], "screen"), files)
    if speech:
        transcripts = [_transcript(speech(), duration_s) for _ in videos]
        _store(stages.of_track["speech"], keys("speech"), transcripts.__getitem__, 100)
        vector_keys = [stages.vectors_key(key) for key in keys("speech")]
        _store(stages.sentences, vector_keys, lambda video: _sentences(transcripts[video].lines), 50)
    with catalog._change() as database:
        for location, video in videos.items():
            database.execute("INSERT INTO videos VALUES (?, ?, ?, ?, ?, NULL, 0, ?, 0)", (*video, location))
            database.execute(
                "UPDATE files SET content = ?, is_hashed = 1 WHERE location = ?", (video.content, location)
            )
            database.execute(
                "INSERT INTO subtitles VALUES (?, ?, '', NULL, NULL)", (location, stages.subtitles_variant)
            )
    return library


def _store(stage: Stage, keys: Sequence[str], row_of: Callable[[int], Any], rows_per_file: int) -> None:
    for first in range(0, len(keys), rows_per_file):
        numbers = range(first, min(first + rows_per_file, len(keys)))
        stage.table.commit([{"key": keys[number], **row_of(number)._asdict()} for number in numbers], stage.schema())


def _transcript(texts: list[str], duration_s: float) -> Lines:
    edges_s = np.linspace(0, duration_s, len(texts) + 1).tolist()
    return Lines(len(texts), texts, edges_s[:-1], edges_s[1:], "speech")


def _sentences(count: int) -> TextVectors:
    return TextVectors(np.zeros((0, PICTURE_WIDTH)), random_vectors(count, SENTENCE_WIDTH), 0)
