"""From stored rows to an Index, and to the vectors of queries. A key that is not stored raises `KeyError`."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...model.retrieval.arrays import QueryArrays, VideoArrays
from ...model.retrieval.footage import Frames, Lines
from ...model.retrieval.index import Index, LineTrack, PictureTrack
from ...model.retrieval.matching import SPOKEN
from ...model.retrieval.nearest import TrackVectors, positions_in_groups
from ...model.retrieval.sketch import sketch_of
from ...storage.packed import Column, packed
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..priors.pool_priors import load_priors
from .keys import QueryKeys, StoredLines, VideoKeys
from .stored_words import load_words

FRAME_COLUMNS = {
    "vectors": np.float16,
    "duration_s": np.float64,
    "clip_seconds": np.float64,
    "starts_s": np.float64,
    "cuts_s": np.float64,
    "blank": np.bool_,
}
LINE_COLUMNS = {"texts": np.uint8, "starts_s": np.float64, "ends_s": np.float64}
TEXT_COLUMNS = {"vectors": np.float16, "sentence_vectors": np.float16}
CACHED_VIDEOS = 4096


def load_tracks(workspace: Workspace, pictures: Sequence[str], lines: Mapping[str, StoredLines]) -> Index:
    """`pictures` has each video's key in `embed-videos`, and `lines` the other tracks, by name.

    The videos are numbered in their order. A video's rows are touched only when a search looks into it.
    """
    columns = packed(open_table(workspace, "embed-videos"), FRAME_COLUMNS, pictures)
    durations_s = columns["duration_s"].flat[columns["duration_s"].places[:, 0]]
    line_tracks = {name: _line_track(workspace, stored) for name, stored in lines.items()}
    return Index(durations_s, _picture_track(columns), line_tracks)


def load_index(workspace: Workspace, videos: Sequence[VideoKeys]) -> Index:
    """A data set's videos, which have a picture and may have subtitles."""
    subtitles = [(video.subtitles, video.text) if video.subtitles and video.text else None for video in videos]
    lines = {"speech": StoredLines(SPOKEN, subtitles)}
    return load_tracks(workspace, [video.features for video in videos], lines)


def load_queries(workspace: Workspace, queries: Sequence[QueryKeys]) -> list[QueryArrays]:
    texts = packed(open_table(workspace, "embed-text"), TEXT_COLUMNS, [query.text for query in queries])
    priors = load_priors(workspace, [query.prior for query in queries])
    return [
        QueryArrays(texts["vectors"][number], texts["sentence_vectors"][number], prior)
        for number, prior in enumerate(priors)
    ]


def load_pairs(
    workspace: Workspace, videos: Sequence[VideoKeys], queries: Sequence[QueryKeys]
) -> tuple[list[VideoArrays], list[QueryArrays]]:
    """As a network reads them. A video that comes several times is the same object."""
    distinct_videos = list(dict.fromkeys(videos))
    index = load_index(workspace, distinct_videos)
    grids = {keys: index[number].on_grid() for number, keys in enumerate(distinct_videos)}
    return [grids[keys] for keys in videos], load_queries(workspace, queries)


def _picture_track(columns: Mapping[str, Column]) -> PictureTrack:
    @functools.lru_cache(maxsize=CACHED_VIDEOS)
    def read(video: int) -> Frames:
        vectors = columns["vectors"][video]
        duration_s = columns["duration_s"][video].item()
        blank = columns["blank"].list(video)
        if blank is None:
            blank = np.zeros(len(vectors), bool)
        starts_s = columns["starts_s"].list(video)
        if starts_s is None:
            return Frames.even(vectors, columns["clip_seconds"][video].item(), duration_s, blank)
        return Frames(vectors, np.append(starts_s, duration_s), blank, columns["cuts_s"].list(video))

    return PictureTrack(_searchable(columns["vectors"], excluded=_true_rows(columns["blank"])), read)


def _line_track(workspace: Workspace, stored: StoredLines) -> LineTrack:
    line_keys = [keys[0] if keys else None for keys in stored.keys]
    vector_keys = [keys[1] if keys else None for keys in stored.keys]
    lines = packed(open_table(workspace, stored.table), LINE_COLUMNS, line_keys)
    embedded = packed(open_table(workspace, "embed-text"), TEXT_COLUMNS, vector_keys)

    @functools.lru_cache(maxsize=CACHED_VIDEOS)
    def read(video: int) -> Lines:
        sentences = embedded["sentence_vectors"][video]
        if not len(sentences):
            return Lines(stored.matching)
        texts = pa.array(lines["texts"].texts(video), pa.string())
        times_s = np.column_stack([lines["starts_s"][video], lines["ends_s"][video]])
        return Lines(stored.matching, texts, times_s, sentences, embedded["vectors"][video])

    sentences = _searchable(embedded["sentence_vectors"])
    return LineTrack(stored.matching, sentences, read, lambda: load_words(lines["texts"], sentences.counts))


def _searchable(vectors: Column, excluded: np.ndarray | None = None) -> TrackVectors:
    sketch = sketch_of(vectors.file, vectors.flat, vectors.places) if vectors.file else None
    return TrackVectors(vectors.flat, vectors.places, excluded, sketch)


def _true_rows(flags: Column) -> np.ndarray:
    """Pairs of a video and a row of it whose flag is set. Videos may share their rows in the file."""
    offsets, counts, _ = flags.places.T
    set_positions = np.flatnonzero(flags.flat)
    first = np.searchsorted(set_positions, offsets)
    set_counts = np.searchsorted(set_positions, offsets + counts) - first
    videos = np.repeat(np.arange(len(offsets)), set_counts)
    positions = set_positions[first[videos] + positions_in_groups(set_counts)]
    return np.column_stack([videos, positions - offsets[videos]])
