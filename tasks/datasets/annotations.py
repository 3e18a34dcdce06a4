"""Annotation files, as the data sets' authors publish them. The format is recognised from the content."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...base import limits
from ...base.errors import UserError
from ...base.text import json_records, read_text
from .records import Query, make_query
from .spreadsheet import read_spreadsheet

CHARADES = re.compile(r"\s*(\S.*?)\s+(-?[\d.]+)\s+(-?[\d.]+)\s*##(.*)")


def read_annotations(path: Path) -> list[Query]:
    text = read_text(path, limits.ANNOTATION_BYTES)
    first_line = text.lstrip()[:4096].partition("\n")[0]
    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text)
    is_charades = re.search(r"\d\s+-?[\d.]+\s*##", first_line)
    if is_json:
        queries = list(_read_json(text, path))
    elif is_charades:
        queries = list(_read_charades(text, path))
    elif text.strip():
        queries = read_spreadsheet(text, path)
    else:
        queries = []

    if not queries:
        raise UserError(f"{path}: holds no queries")
    id_counts = Counter(str(query.id) for query in queries)
    repeated = [id for id, count in id_counts.items() if count > 1]
    if repeated:
        raise UserError(f"{path}: {len(repeated)} duplicate query ids, such as {', '.join(repeated[:5])}")
    return queries


def _read_charades(text: str, path: Path) -> Iterator[Query]:
    id = 0
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        where = f"{path}:{line_number}"
        match = CHARADES.match(line)
        if not match:
            raise UserError(f"{where}: expected `VIDEO start end##sentence`")
        video, start, end, sentence = match.groups()
        yield make_query(where, id, sentence, video, [(start, end)])
        id += 1


def _tvr(where: str, row: dict[str, Any]) -> Query:
    spans = [] if row.get("ts") is None else [row["ts"]]
    video = row["vid_name"] if spans else row.get("vid_name")
    return make_query(where, row["desc_id"], row["desc"], video, spans, row.get("duration"), row.get("type"))


def _qvhighlights(where: str, row: dict[str, Any]) -> Query:
    spans = row.get("relevant_windows") or []
    query = make_query(where, row["qid"], row["query"], row["vid"], spans, row.get("duration"), row.get("type"))
    return dataclasses.replace(query, ratings=_ratings(row, query.duration_s or 0))


def _ratings(row: dict[str, Any], duration_s: float) -> list[list[int]] | None:
    """For each rated two-second clip, its number and three people's ratings from 0 to 4.

    Other data sets borrow this format, and leave these fields empty or on another grid. They give None.
    """
    try:
        rated = zip(row["relevant_clip_ids"], row["saliency_scores"], strict=True)
        ratings = [[int(clip), int(first), int(second), int(third)] for clip, (first, second, third) in rated]
    except (KeyError, TypeError, ValueError):
        return None
    clip_count = duration_s // 2
    if not ratings or clip_count >= 2**20:
        return None
    for clip, *scores in ratings:
        if not 0 <= clip < clip_count or not all(0 <= score <= 4 for score in scores):
            return None
    return ratings


ROW_FORMATS: dict[str, Callable[[str, dict[str, Any]], Query]] = {"desc_id": _tvr, "qid": _qvhighlights}
"""Formats with a JSON object for each query, by the name of its id."""


def _read_json(text: str, path: Path) -> Iterator[Query]:
    for where, row in json_records(text, path):
        if not isinstance(row, dict):
            raise UserError(f"{where}: expected a JSON object")
        id_name = next((name for name in ROW_FORMATS if name in row), None)
        try:
            if id_name:
                yield ROW_FORMATS[id_name](where, row)
            elif all(isinstance(video, dict) for video in row.values()):
                yield from _activitynet(row, path)
            else:
                raise UserError(f"{where}: has neither TVR's `desc_id` nor QVHighlights' `qid`")
        except KeyError as error:
            raise UserError(f"{where}: {error} is missing") from None


def _activitynet(videos: dict[str, dict[str, Any]], path: Path) -> Iterator[Query]:
    id = 0
    for video, row in videos.items():
        where = f"{path}, video {video}"
        sentences = row.get("sentences")
        spans = row.get("timestamps")
        if not (isinstance(sentences, list) and isinstance(spans, list) and len(sentences) == len(spans)):
            raise UserError(f"{where}: expected `sentences` and `timestamps`, as lists of one length")
        for sentence, span in zip(sentences, spans, strict=True):
            yield make_query(where, id, sentence, video, [span], row.get("duration"))
            id += 1
