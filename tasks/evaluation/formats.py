"""The two official prediction formats: TVR's JSON and QVHighlights' JSON Lines."""

import gc
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from ..datasets.records import Query
from .metrics import Ranking
from .pairing import pair

TASKS = ("svmr", "vcmr", "vr")
Answers = Mapping[str, Sequence[Sequence[tuple[str, float, float, float]]]]
"""For each task and query, its ranked video, start, end and score."""


def read_predictions(path: Path, queries: Sequence[Query]) -> dict[str, Ranking]:
    """The ranking for each task in the file, in the order of `queries`."""
    collecting = gc.isenabled()
    gc.disable()  # It would walk millions of new lists many times over, and they hold no cycle.
    try:
        records = list(json_records(read_text(path, limits.ANNOTATION_BYTES), path))
        first = records[0][1] if records else None
        if isinstance(first, dict) and "video2idx" in first:
            return _read_tvr(first, path, queries)
        if not isinstance(first, dict) or "pred_relevant_windows" not in first:
            raise UserError(
                f"{path}: neither TVR predictions (`video2idx`) nor QVHighlights' (`pred_relevant_windows`)"
            )
        counts, rows = _rows([row for _, row in records], "qid", "pred_relevant_windows", 3, str(path), queries)
        return {"svmr": Ranking.from_rows(counts, rows, np.ones(len(rows), bool))}
    finally:
        records = first = None
        if collecting:
            gc.enable()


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


def to_qvhighlights(queries: Sequence[Query], answers: Answers) -> bytes:
    """A query without a video of its own gets the moments in the video that ranks first in the corpus."""
    lines = []
    for index, query in enumerate(queries):
        ranked = answers.get("svmr" if query.video else "vcmr")
        moments = ranked[index] if ranked else []
        video = query.video or (moments[0][0] if moments else None)
        windows = [moment[1:] for moment in moments if moment[0] == video]
        lines.append(
            orjson.dumps({"qid": query.id, "query": query.text, "vid": video, "pred_relevant_windows": windows})
        )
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


WRITERS = {"qvhighlights": to_qvhighlights, "tvr": to_tvr}
_VALUE = rb'(?:-?\d+|null|"(?:[^"\\]|\\.)*")'
OPENING = rb'\{"video2idx":\{|\{"qid":%b,"query":%b,"vid":%b,"pred_relevant_windows":[^"]*\}\n' % ((_VALUE,) * 3)
"""How the writers' files begin."""
