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
        with_spans = np.flatnonzero([bool(query.spans) for query in self.queries])
        queries = [self.queries[index] for index in with_spans.tolist()]
        by_task = {}
        for task, ranking in self.rankings.items():
            if len(queries) < len(self.queries):
                ranking = ranking.take(with_spans)
            by_task[task] = Scores.of(task, ranking, queries)

        rated = [index for index in range(len(self.saliency)) if self.queries[index].ratings]
        if rated:
            curves = [self.saliency[index] for index in rated]
            by_task["hd"] = Scores.of_highlights(curves, [self.queries[index] for index in rated])
        return by_task


def read_predictions(path: Path, queries: Sequence[Query]) -> Predictions:
    """The format is recognised from the content."""
    was_collecting = gc.isenabled()
    gc.disable()  # The garbage collector would walk millions of new lists many times over, and they hold no cycle.
    try:
        return _read_either_format(path, queries)
    finally:
        if was_collecting:
            gc.enable()


def _read_either_format(path: Path, queries: Sequence[Query]) -> Predictions:
    records = [record for _, record in json_records(read_text(path, limits.ANNOTATION_BYTES), path)]
    first = records[0] if records and isinstance(records[0], dict) else {}
    if "video2idx" in first:
        return Predictions(queries, _read_tvr(first, path, queries))
    if "pred_relevant_windows" in first or "pred_saliency_scores" in first:
        return _read_qvhighlights(records, path, queries)
    raise UserError(f"{path}: neither TVR predictions (`video2idx`) nor QVHighlights' (`pred_relevant_windows`)")


def _read_qvhighlights(records: list[Any], path: Path, queries: Sequence[Query]) -> Predictions:
    has_ratings = any(query.ratings for query in queries)
    rankings = {}
    if "pred_relevant_windows" in records[0]:
        counts, rows = _rows(records, "qid", "pred_relevant_windows", 3, str(path), queries)
        in_true_video = np.ones(len(rows), bool)
        rankings["svmr"] = Ranking.from_rows(counts, rows, in_true_video)
    elif not has_ratings:
        raise UserError(f"{path}: holds only saliency, and the annotations have no `saliency_scores`")
    if has_ratings and "pred_saliency_scores" in records[0]:
        return Predictions(queries, rankings, _read_saliency(records, path, queries))
    return Predictions(queries, rankings)


def _read_saliency(records: list[Any], path: Path, queries: Sequence[Query]) -> list[list[float]]:
    try:
        entries = pair(records, "qid", str(path), queries)
        curves = [list(map(float, entry["pred_saliency_scores"])) for entry in entries]
        if not np.isfinite(np.concatenate(curves)).all():
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path}: each entry needs `qid`, and `pred_saliency_scores` as a list of numbers") from None
    return curves


def _read_tvr(file: dict[str, Any], path: Path, queries: Sequence[Query]) -> dict[str, Ranking]:
    video_numbers = file["video2idx"]
    if not isinstance(video_numbers, dict) or not all(isinstance(number, int) for number in video_numbers.values()):
        raise UserError(f"{path}: `video2idx` must map each video's name to a whole number")
    rows_by_task = {}
    for task in TASKS:
        heading = task.upper()
        if heading in file:
            rows_by_task[task] = _rows(file[heading], "desc_id", "predictions", 4, f"{path}, {heading}", queries)
    if not rows_by_task:
        raise UserError(f"{path}: has none of SVMR, VCMR and VR")
    unlisted = {query.video or "" for query in queries} - video_numbers.keys()
    if unlisted:
        raise UserError(f"{path}: `video2idx` lacks {len(unlisted)} annotated videos, such as {min(unlisted)}")

    true_videos = np.array([video_numbers[query.video] for query in queries])
    rankings = {}
    for task, (counts, rows) in rows_by_task.items():
        # A row is a video's number, a start, an end and a score.
        in_true_video = rows[:, 0] == np.repeat(true_videos, counts)
        rankings[task] = Ranking.from_rows(counts, rows[:, 1:].astype(np.float32), in_true_video)
    return rankings


def _rows(
    entries: Any, id_name: str, list_name: str, width: int, origin: str, queries: Sequence[Query]
) -> tuple[np.ndarray, np.ndarray]:
    """How many answers each query has, and all of their rows, as (answers, width)."""
    try:
        rows_by_query = [entry[list_name] for entry in pair(entries, id_name, origin, queries)]
        rows = list(itertools.chain.from_iterable(rows_by_query))
        other_widths = set(map(len, rows)) - {width}
        if other_widths:  # The score is optional, and anything after it is ignored.
            rows = [[*row, 0.0][:width] for row in rows]
        values = np.fromiter(itertools.chain.from_iterable(rows), float).reshape(len(rows), width)
        if np.isnan(values).any():
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{origin}: each entry needs `{id_name}`, and `{list_name}` as rows of {width} numbers"
        ) from None
    counts = np.array([len(query_rows) for query_rows in rows_by_query])
    return counts, values


def to_qvhighlights(queries: Sequence[Query], answers: Answers, saliency: Sequence[list[float]]) -> bytes:
    """A query without a video of its own gets the moments in the video that ranks first in the corpus."""
    lines = []
    for index, query in enumerate(queries):
        moments_by_query = answers.get("svmr" if query.video else "vcmr")
        moments = moments_by_query[index] if moments_by_query else []
        top_video = moments[0][0] if moments else None
        video = query.video or top_video
        entry = {
            "qid": query.id,
            "query": query.text,
            "vid": video,
            "pred_relevant_windows": [window for moment_video, *window in moments if moment_video == video],
            "pred_saliency_scores": saliency[index],
        }
        lines.append(orjson.dumps(entry))
    return b"\n".join(lines) + b"\n"


def to_tvr(queries: Sequence[Query], answers: Answers) -> bytes:
    videos = {query.video for query in queries if query.video}
    for moments_by_query in answers.values():
        for moments in moments_by_query:
            videos.update(moment[0] for moment in moments)
    video_numbers = {video: number for number, video in enumerate(sorted(videos))}

    file: dict[str, Any] = {"video2idx": video_numbers}
    for task, moments_by_query in answers.items():
        entries = []
        for query, moments in zip(queries, moments_by_query, strict=True):
            rows = [(video_numbers[video], *window) for video, *window in moments]
            entries.append({"desc_id": query.id, "desc": query.text, "predictions": rows})
        file[task.upper()] = entries
    return orjson.dumps(file)
