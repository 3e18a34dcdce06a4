"""From stored rows to an Index, and to the vectors of queries."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...model.retrieval.arrays import QueryArrays, VideoArrays
from ...model.retrieval.index import Index, Lines, Samples, Track, pairs
from ...storage.tables import open_table
from ...storage.vectors import Vectors
from ...storage.workspace import Workspace
from .keys import QueryKeys, VideoKeys

COLUMNS = {
    "embed-videos": ["duration_s", "clip_seconds", "starts_s", "cuts_s", "blank"],
    "read-subtitles": ["texts", "starts_s", "ends_s"],
}
NO_ROWS = np.zeros(0, int)


class _Row(NamedTuple):
    """A row stays in Arrow until a search needs it: there may be a million lines."""

    part: pa.Table
    number: int
    duration_s: float = 0.0
    blanks: np.ndarray = NO_ROWS

    def array(self, column: str) -> np.ndarray | None:
        cell = self.part[column][self.number]
        return cell.values.to_numpy(zero_copy_only=False).astype(float) if cell.is_valid else None


def load_index(workspace: Workspace, videos: Sequence[VideoKeys]) -> Index:
    """The videos, numbered in their order. Rows that this process has read for an earlier Index are not read again."""
    keys = [video.features for video in videos]
    vectors, rows = (
        Vectors(open_table(workspace, "embed-videos"), "vectors", keys),
        _rows(workspace, "embed-videos", keys),
    )

    @functools.lru_cache(maxsize=4096)
    def samples(video: int) -> Samples:
        row, own = rows[video], vectors[keys[video]]
        blank = np.zeros(len(own), bool)
        blank[row.blanks] = True
        if (starts_s := row.array("starts_s")) is None:
            return Samples.even(own, row.part["clip_seconds"][row.number].as_py(), row.duration_s, blank)
        return Samples(own, np.r_[starts_s, row.duration_s], blank, row.array("cuts_s"))

    return Index(
        np.array([row.duration_s for row in rows]),
        Track(vectors.flat, vectors.places_of(keys), samples, pairs([row.blanks for row in rows])),
        _lines(workspace, [(video.subtitles, video.text) for video in videos]),
        _lines(workspace, [(video.screen, video.screen_text) for video in videos]),
    )


def load_queries(workspace: Workspace, queries: Sequence[QueryKeys]) -> list[QueryArrays]:
    keys, table = [query.text for query in queries], open_table(workspace, "embed-text")
    texts, sentences = Vectors(table, "vectors", keys), Vectors(table, "sentence_vectors", keys)
    priors = Vectors(open_table(workspace, "embed-priors"), "vectors", {q.prior for q in queries if q.prior})
    return [QueryArrays(texts[q.text], sentences[q.text], priors[q.prior] if q.prior else None) for q in queries]


def load_pairs(
    workspace: Workspace, videos: Sequence[VideoKeys], queries: Sequence[QueryKeys]
) -> tuple[list[VideoArrays], list[QueryArrays]]:
    """As a network reads them. A video that comes several times is the same object."""
    index = load_index(workspace, unique := list(dict.fromkeys(videos)))
    grids = {keys: index[number].on_grid() for number, keys in enumerate(unique)}
    return [grids[keys] for keys in videos], load_queries(workspace, queries)


def _lines(workspace: Workspace, keys: list[tuple[str | None, str | None]]) -> Track[Lines]:
    """`keys` names each video's lines and their vectors."""
    used = {video: (lines, text) for video, (lines, text) in enumerate(keys) if lines and text}
    rows = dict(zip(used, _rows(workspace, "read-subtitles", [lines for lines, _ in used.values()]), strict=True))
    table, texts = open_table(workspace, "embed-text"), [text for _, text in used.values()]
    vectors, sentences = Vectors(table, "vectors", texts), Vectors(table, "sentence_vectors", texts)
    places, none = np.zeros((len(keys), 3), int), Lines()
    places[list(used)] = sentences.places_of(texts)

    @functools.lru_cache(maxsize=4096)
    def lines(video: int) -> Lines:
        if (row := rows.get(video)) is None:
            return none
        times_s, text = np.c_[row.array("starts_s"), row.array("ends_s")], used[video][1]
        return Lines(row.part["texts"][row.number].values, times_s, sentences[text], vectors[text])

    return Track(sentences.flat, places, lines)


def _rows(workspace: Workspace, table: str, keys: Iterable[str]) -> list[_Row]:
    known, keys = _known(workspace, table), list(keys)
    for part in open_table(workspace, table).scan(set(keys) - known.keys(), COLUMNS[table]):
        for number, key in enumerate(part["key"].to_pylist()):
            known[key] = row = _Row(part, number)
            if table == "embed-videos":
                blank, duration_s = row.array("blank"), part["duration_s"][number].as_py()
                known[key] = _Row(part, number, duration_s, NO_ROWS if blank is None else np.flatnonzero(blank))
    return [known[key] for key in keys]


@functools.lru_cache(maxsize=8)
def _known(workspace: Workspace, table: str) -> dict[str, _Row]:
    """A key's row never changes."""
    return {}
