"""A stored build's predictions and scores, read through its manifest."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...model.retrieval.metrics import Ranking
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.dataset import Query
from ..language.verbs import count_verbs
from .formats import Answers
from .highlights import saliency
from .scores import Scores

PLACES = {"svmr": ("svmr_key", "moments"), "vcmr": ("corpus_key", "moments"), "vr": ("corpus_key", "videos")}
"""For each ranking task, the manifest's column with the key and the `evaluate` table's column with the answers."""
TASKS = (*PLACES, "hd")
QUERIES_AT_ONCE = 4096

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
        rated = [row for row in rows if row["ratings"]]
        predicted = saliencies(workspace, rated)
        return Scores.of_highlights(predicted, list(map(query_of, rated))) if any(predicted) else None

    key_column, answers_column = PLACES[task]
    rows = [row for row in rows if row["spans"]]
    unscored = defaultdict(list)  # The numbers of the rows, by the key of their answers.
    for number, row in enumerate(rows):
        unscored[row[key_column]].append(number)

    # A hundred answers for each of a large split's queries would not fit in memory, so they are scored in batches.
    parts, order, answer_lists = [], [], None
    for stored in open_table(workspace, "evaluate").scan(filter(None, unscored), [answers_column]):
        for batch in stored.to_batches(QUERIES_AT_ONCE):
            users = [unscored.pop(key) for key in batch["key"].to_pylist()]
            numbers = [number for group in users for number in group]
            answer_lists = batch[answers_column].take(np.repeat(np.arange(len(users)), list(map(len, users))))
            parts.append(_score_answers(task, answer_lists, [rows[number] for number in numbers]))
            order += numbers
    if answer_lists is None:
        return None
    if misses := [number for group in unscored.values() for number in group]:
        no_answers = pa.array([[]] * len(misses), answer_lists.type)
        parts.append(_score_answers(task, no_answers, [rows[number] for number in misses]))
    return Scores.joined(parts).take(np.argsort(order + misses))


def _score_answers(task: str, answer_lists: pa.ListArray, rows: Sequence[QueryRow]) -> Scores:
    """`answer_lists` has each row's ranked answers."""
    counts = answer_lists.value_lengths().fill_null(0).to_numpy()
    every_answer = answer_lists.flatten()
    values = np.stack([every_answer.field(name).to_numpy() for name in ("start_s", "end_s", "score")], 1)
    in_right_video = np.ones(len(values), bool)
    if task != "svmr":
        videos = every_answer.field("video").dictionary_encode()
        numbers = {video: number for number, video in enumerate(videos.dictionary.to_pylist())}
        right_numbers = [numbers.get(row["video_id"], -1) for row in rows]
        in_right_video = videos.indices.to_numpy() == np.repeat(right_numbers, counts)
    return Scores.of(task, Ranking.from_rows(counts, values, in_right_video), list(map(query_of, rows)))


def verb_counts(workspace: Workspace, rows: Sequence[QueryRow], queries: Sequence[Query]) -> list[int]:
    """For each of `queries`. One that was never split into events, as when its video is missing, is counted now."""
    keys = {row["query_id"]: row["decompose_key"] for row in rows}
    stored = open_table(workspace, "decompose").read(filter(None, keys.values()), "verbs")
    return [stored[keys[query.id]] if keys[query.id] in stored else count_verbs(query.text) for query in queries]


def is_held_out(split: str, trained: bool) -> bool:
    """Whether the split had no say in the model. `val` chooses its epoch."""
    return split == "test" or not trained


def metric_rows(workspace: Workspace, rows: Sequence[QueryRow], trained: bool) -> list[dict[str, Any]]:
    """A manifest's `metrics`. Each states how many queries it was computed on."""
    metrics = []
    for split in dict.fromkeys(row["split"] for row in rows):
        split_rows = [row for row in rows if row["split"] == split]
        for task in TASKS:
            if not (whole := scores(workspace, split_rows, task)):
                continue
            subsets = {"all": whole} | whole.subsets(verb_counts(workspace, split_rows, whole.queries))
            for subset, part in subsets.items():
                place = {"split": split, "task": task, "subset": subset, "queries": len(part.queries)}
                place["held_out"] = is_held_out(split, trained)
                unrounded = part.unrounded_means()
                for name, value in part.means().items():
                    metrics.append(place | {"metric": name, "value": value, "unrounded": unrounded[name]})
    return metrics
