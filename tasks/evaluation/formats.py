"""The two official prediction formats: TVR's JSON and QVHighlights' JSON Lines."""

import gc
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from ...model.retrieval.metrics import Ranking
from ..datasets.records import Query
from .pairing import pair
from .scores import Scores

TASKS = ("svmr", "vcmr", "vr")
Answers = Mapping[str, Sequence[Sequence[tuple[str, float, float, float]]]]
"""For each task and query, its ranked video, start, end and score."""


class Predictions(NamedTuple):
    """A file's answers, in the order of `queries`."""

    queries: Sequence[Query]
    rankings: dict[str, Ranking]
    saliency: Sequence[Sequence[float]] = ()

    def scores(self) -> dict[str, Scores]:
        """For each task, over the queries that have its annotations."""
        timed = np.flatnonzero([bool(query.spans) for query in self.queries])
        queries = [self.queries[n] for n in timed.tolist()]
        found = {
            task: Scores.of(task, ranking if len(timed) == len(self.queries) else ranking.take(timed), queries)
            for task, ranking in self.rankings.items()
        }
        if rated := [(own, query) for own, query in zip(self.saliency, self.queries, strict=False) if query.ratings]:
            found["hd"] = Scores.of_highlights(*zip(*rated, strict=True))
        return found


def read_predictions(path: Path, queries: Sequence[Query]) -> Predictions:
    collecting = gc.isenabled()
    gc.disable()  # It would walk millions of new lists many times over, and they hold no cycle.
    try:
        records = [record for _, record in json_records(read_text(path, limits.ANNOTATION_BYTES), path)]
        first = records[0] if records and isinstance(records[0], dict) else {}
        if "video2idx" in first:
            return Predictions(queries, _read_tvr(first, path, queries))
        if not first.keys() & {"pred_relevant_windows", "pred_saliency_scores"}:
            raise UserError(
                f"{path}: neither TVR predictions (`video2idx`) nor QVHighlights' (`pred_relevant_windows`)"
            )
        rankings = {}
        if "pred_relevant_windows" in first:
            counts, rows = _rows(records, "qid", "pred_relevant_windows", 3, str(path), queries)
            rankings["svmr"] = Ranking.from_rows(counts, rows, np.ones(len(rows), bool))
        wanted = "pred_saliency_scores" in first and (not rankings or any(query.ratings for query in queries))
        return Predictions(queries, rankings, _read_saliency(records, path, queries) if wanted else ())
    finally:
        records = first = None
        if collecting:
            gc.enable()


def _read_saliency(records: list[Any], path: Path, queries: Sequence[Query]) -> list[list[float]]:
    if not any(query.ratings for query in queries):
        raise UserError(f"{path}: holds only saliency, and the annotations have no `saliency_scores`")
    try:
        curves = [list(map(float, entry["pred_saliency_scores"])) for entry in pair(records, "qid", str(path), queries)]
        if not np.isfinite(np.concatenate(curves)).all():
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path}: each entry needs `qid`, and `pred_saliency_scores` as a list of numbers") from None
    return curves


def _read_tvr(file: dict[str, Any], path: Path, queries: Sequence[Query]) -> dict[str, Ranking]:
    numbers = file["video2idx"]
    if not isinstance(numbers, dict) or not all(isinstance(number, int) for number in numbers.values()):
        raise UserError(f"{path}: `video2idx` must map each video's name to a whole number")
    tasks = {
        task: _rows(file[task.upper()], "desc_id", "predictions", 4, f"{path}, {task.upper()}", queries)
        for task in TASKS
        if task.upper() in file
    }
    if not tasks:
        raise UserError(f"{path}: has none of SVMR, VCMR and VR")
    if unknown := {query.video or "" for query in queries} - numbers.keys():
        raise UserError(f"{path}: `video2idx` lacks {len(unknown)} annotated videos, such as {min(unknown)}")
    true_videos = np.array([numbers[query.video] for query in queries])
    return {
        task: Ranking.from_rows(counts, rows[:, 1:].astype(np.float32), rows[:, 0] == np.repeat(true_videos, counts))
        for task, (counts, rows) in tasks.items()
    }


def _rows(
    entries: Any, id_name: str, list_name: str, width: int, origin: str, queries: Sequence[Query]
) -> tuple[np.ndarray, np.ndarray]:
    """How many answers each query has, and all of their rows."""
    try:
        ranked = [entry[list_name] for entry in pair(entries, id_name, origin, queries)]
        rows = list(itertools.chain.from_iterable(ranked))
        if set(map(len, rows)) - {width}:  # The score is optional, and anything after it is ignored.
            rows = [[*row, 0.0][:width] for row in rows]
        values = np.fromiter(itertools.chain.from_iterable(rows), float).reshape(len(rows), width)
        if np.isnan(values).any():
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{origin}: each entry needs `{id_name}`, and `{list_name}` as rows of {width} numbers"
        ) from None
    return np.array([len(own) for own in ranked]), values


def to_qvhighlights(queries: Sequence[Query], answers: Answers, saliency: Sequence[list[float]]) -> bytes:
    """A query without a video of its own gets the moments in the video that ranks first in the corpus."""
    lines = []
    for index, query in enumerate(queries):
        ranked = answers.get("svmr" if query.video else "vcmr")
        moments = ranked[index] if ranked else []
        video = query.video or (moments[0][0] if moments else None)
        windows = [moment[1:] for moment in moments if moment[0] == video]
        line = {"qid": query.id, "query": query.text, "vid": video, "pred_relevant_windows": windows}
        lines.append(orjson.dumps(line | {"pred_saliency_scores": saliency[index]}))
    return b"\n".join(lines) + b"\n"


def to_tvr(queries: Sequence[Query], answers: Answers) -> bytes:
    named = {answer[0] for ranked in answers.values() for own in ranked for answer in own}
    numbers = {video: number for number, video in enumerate(sorted(named | {q.video for q in queries if q.video}))}
    file: dict[str, Any] = {"video2idx": numbers}
    for task, ranked in answers.items():
        file[task.upper()] = [
            {"desc_id": query.id, "desc": query.text, "predictions": [(numbers[video], *rest) for video, *rest in own]}
            for query, own in zip(queries, ranked, strict=True)
        ]
    return orjson.dumps(file)
