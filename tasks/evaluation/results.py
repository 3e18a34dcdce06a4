"""A stored build's predictions and scores, read through its manifest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...model.retrieval.metrics import Ranking
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.dataset import Query
from .formats import Answers
from .highlights import saliency
from .scores import Scores

PLACES = {"svmr": ("svmr_key", "moments"), "vcmr": ("corpus_key", "moments"), "vr": ("corpus_key", "videos")}
"""For each ranking task, the manifest's column with the key and the `evaluate` table's column with the answers."""
TASKS = (*PLACES, "hd")

QueryRow = dict[str, Any]
"""A row of a manifest's `queries`."""


def query_of(row: QueryRow) -> Query:
    return Query(*(row[name] for name in ("query_id", "query", "video_id", "spans", "duration_s", "type", "ratings")))


def answers(workspace: Workspace, rows: Sequence[QueryRow]) -> Answers:
    """Of each task that was run. A query that has no prediction gets an empty list."""
    found = {}
    for task, (key, column) in PLACES.items():
        if stored := open_table(workspace, "evaluate").read((row[key] for row in rows if row[key]), column):
            found[task] = [
                [
                    (a["video"] or row["video_id"], a["start_s"], a["end_s"], a["score"])
                    for a in stored.get(row[key], ())
                ]
                for row in rows
            ]
    return found


def saliencies(workspace: Workspace, rows: Sequence[QueryRow]) -> list[list[float]]:
    curves = open_table(workspace, "evaluate").read((row["svmr_key"] for row in rows if row["svmr_key"]), "relevance")
    return [saliency(curves.get(row["svmr_key"]), row["duration_s"]) for row in rows]


def scores(workspace: Workspace, rows: Sequence[QueryRow], task: str) -> Scores | None:
    """Of every query that has true moments: one without an answer is a miss. None if the task was not run."""
    if task == "hd":
        predicted = saliencies(workspace, rows := [row for row in rows if row["ratings"]])
        return Scores.of_highlights(predicted, list(map(query_of, rows))) if any(predicted) else None
    (key, column), table = PLACES[task], open_table(workspace, "evaluate")
    rows = [row for row in rows if row["spans"]]
    if not (parts := list(table.scan((row[key] for row in rows if row[key]), [column]))):
        return None
    stored = pa.concat_tables(parts)
    places = {key: index for index, key in enumerate(stored["key"].to_pylist())}
    lists = stored[column].take(pa.array([places.get(row[key]) for row in rows], pa.int64())).combine_chunks()
    counts, flat = lists.value_lengths().fill_null(0).to_numpy(), lists.flatten()
    values = np.stack([flat.field(name).to_numpy() for name in ("start_s", "end_s", "score")], 1)
    right = np.ones(len(values), bool)
    if task != "svmr":
        videos = flat.field("video").dictionary_encode()
        numbers = {video: number for number, video in enumerate(videos.dictionary.to_pylist())}
        right = videos.indices.to_numpy() == np.repeat([numbers.get(row["video_id"], -1) for row in rows], counts)
    return Scores.of(task, Ranking.from_rows(counts, values, right), list(map(query_of, rows)))


def verb_counts(workspace: Workspace, rows: Sequence[QueryRow], queries: Sequence[Query]) -> list[int]:
    """For each of `queries`; 0 if it was never split into events, as when its video is missing."""
    keys = {row["query_id"]: row["decompose_key"] for row in rows}
    verbs = open_table(workspace, "decompose").read(filter(None, keys.values()), "verbs")
    return [max(1, verbs[key]) if (key := keys[query.id]) in verbs else 0 for query in queries]


def is_held_out(split: str, trained: bool) -> bool:
    """Whether the split had no say in the model. `val` chooses its epoch."""
    return split == "test" or not trained


def metric_rows(workspace: Workspace, rows: Sequence[QueryRow], trained: bool) -> list[dict[str, Any]]:
    """A manifest's `metrics`. Each states how many queries it was computed on."""
    metrics = []
    for split in dict.fromkeys(row["split"] for row in rows):
        own = [row for row in rows if row["split"] == split]
        for task in TASKS:
            if found := scores(workspace, own, task):
                for subset, part in (
                    {"all": found} | found.subsets(verb_counts(workspace, own, found.queries))
                ).items():
                    place = {"split": split, "task": task, "subset": subset, "queries": len(part.queries)}
                    place["held_out"] = is_held_out(split, trained)
                    metrics += [place | {"metric": name, "value": value} for name, value in part.means().items()]
    return metrics
