"""From stored rows to an Index, and to the vectors of queries."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...model.retrieval.arrays import QueryArrays, VideoArrays
from ...model.retrieval.index import Index, Lines, Samples, Track
from ...model.retrieval.sketch import sketch_of
from ...storage.packed import Column, packed
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from .keys import QueryKeys, VideoKeys

PICTURE = {"vectors": "f2", "duration_s": "f8", "clip_seconds": "f8", "starts_s": "f8", "cuts_s": "f8", "blank": "?"}
LINES = {"texts": "u1", "starts_s": "f8", "ends_s": "f8"}
TEXT = {"vectors": "f2", "sentence_vectors": "f2"}


def load_index(workspace: Workspace, videos: Sequence[VideoKeys]) -> Index:
    """The videos, numbered in their order. A video's rows are touched only when a search looks into it."""
    columns = packed(open_table(workspace, "embed-videos"), PICTURE, [video.features for video in videos])
    vectors, blank = columns["vectors"], columns["blank"]
    durations_s = columns["duration_s"].flat[columns["duration_s"].places[:, 0]]

    @functools.lru_cache(maxsize=4096)
    def samples(video: int) -> Samples:
        own, flags, duration_s = vectors[video], blank.list(video), float(durations_s[video])
        flags = np.zeros(len(own), bool) if flags is None else flags
        if (starts_s := columns["starts_s"].list(video)) is None:
            return Samples.even(own, columns["clip_seconds"][video].item(), duration_s, flags)
        return Samples(own, np.r_[starts_s, duration_s], flags, columns["cuts_s"].list(video))

    return Index(
        durations_s,
        Track(
            vectors.flat,
            vectors.places,
            samples,
            _flagged(blank),
            sketch_of(vectors.file, vectors.flat, vectors.places),
        ),
        _lines(workspace, [(video.subtitles, video.text) for video in videos]),
        _lines(workspace, [(video.screen, video.screen_text) for video in videos]),
    )


def load_queries(workspace: Workspace, queries: Sequence[QueryKeys]) -> list[QueryArrays]:
    texts, sentences = packed(open_table(workspace, "embed-text"), TEXT, [query.text for query in queries]).values()
    (priors,) = packed(open_table(workspace, "embed-priors"), {"vectors": "f2"}, [q.prior for q in queries]).values()
    return [QueryArrays(texts[n], sentences[n], priors[n] if query.prior else None) for n, query in enumerate(queries)]


def load_pairs(
    workspace: Workspace, videos: Sequence[VideoKeys], queries: Sequence[QueryKeys]
) -> tuple[list[VideoArrays], list[QueryArrays]]:
    """As a network reads them. A video that comes several times is the same object."""
    index = load_index(workspace, unique := list(dict.fromkeys(videos)))
    grids = {keys: index[number].on_grid() for number, keys in enumerate(unique)}
    return [grids[keys] for keys in videos], load_queries(workspace, queries)


def _lines(workspace: Workspace, keys: list[tuple[str | None, str | None]]) -> Track[Lines]:
    """`keys` names each video's lines and their vectors."""
    rows = packed(open_table(workspace, "read-subtitles"), LINES, [text and lines for lines, text in keys])
    vectors, sentences = packed(
        open_table(workspace, "embed-text"), TEXT, [lines and text for lines, text in keys]
    ).values()

    @functools.lru_cache(maxsize=4096)
    def lines(video: int) -> Lines:
        if not sentences.places[video, 1]:
            return Lines()
        times_s = np.c_[rows["starts_s"][video], rows["ends_s"][video]]
        return Lines(pa.array(rows["texts"].texts(video), pa.string()), times_s, sentences[video], vectors[video])

    return Track(
        sentences.flat, sentences.places, lines, None, sketch_of(sentences.file, sentences.flat, sentences.places)
    )


def _flagged(flags: Column) -> np.ndarray:
    """Pairs of a video and a row in it."""
    offsets, counts, _ = flags.places.T
    places = np.flatnonzero(flags.flat)
    first, last = np.searchsorted(places, offsets), np.searchsorted(places, offsets + counts)
    videos = np.repeat(np.arange(len(offsets)), last - first)
    own = places[np.arange(len(videos)) + (last - (last - first).cumsum())[videos]]
    return np.c_[videos, own - offsets[videos]]
