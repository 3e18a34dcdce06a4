"""What a build made of single queries: their events, subtitle scores, prompts and priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..priors.render import clip_file
from .build import Build, Rows


class QueryId(NamedTuple):
    split: str
    query_id: str


class ScoredLine(NamedTuple):
    text: str
    start_s: float
    end_s: float
    score: float
    kept: bool
    reason: str | None


@dataclass(frozen=True)
class StoredQuery:
    """What the build has not computed is empty."""

    row: dict[str, Any]
    video: dict[str, Any]
    scope: dict[str, Any]
    """Its rows in the manifest. Of two scopes, this is the one that knows the video's subtitles."""
    events: Rows
    lines: list[ScoredLine]
    prompt: str | None

    @property
    def kept_lines(self) -> list[str]:
        return [line.text for line in self.lines if line.kept]

    @property
    def clip_files(self) -> list[str]:
        """In the workspace, one for each sample."""
        keys = self.scope.get("render_keys") or [self.scope.get("render_key")]
        return [clip_file(key) for key in keys if key]


def read_queries(build: Build, ids: Sequence[QueryId]) -> dict[QueryId, StoredQuery]:
    """Those of `ids` that the build has. Each table is read once, for all of them."""
    rows = _by_query(build, "queries", ids)
    scopes = _by_query(build, "scopes", ids)
    video_rows = _rows_among(build.table("videos"), "video_id", [row["video_id"] for row in rows.values()])
    videos = {video["video_id"]: video for video in video_rows}

    def read(stage: str, column: str, manifest_rows: dict[Any, dict[str, Any]], key_column: str) -> dict[Any, Any]:
        cells = build.read(stage, [row[key_column] for row in manifest_rows.values()], column)
        return {id: cells[row[key_column]] for id, row in manifest_rows.items() if row[key_column] in cells}

    events = read("decompose", "events", rows, "decompose_key")
    scores = read("score-subtitles", "scores", rows, "scores_key")
    prompts = read("fuse", "prompt", scopes, "fuse_key")
    reasons = read("fuse", "reasons", scopes, "fuse_key")
    subtitles = [read("read-subtitles", column, videos, "subtitles_key") for column in ("texts", "starts_s", "ends_s")]

    def scored_lines(id: QueryId) -> list[ScoredLine]:
        if id not in scores:
            return []
        kept = scopes[id]["kept"]
        reason_by_line = dict(zip(kept, reasons.get(id, ()), strict=False))
        lines = zip(*(column[rows[id]["video_id"]] for column in subtitles), scores[id], strict=True)
        return [
            ScoredLine(text, float(start_s), float(end_s), float(score), number in kept, reason_by_line.get(number))
            for number, (text, start_s, end_s, score) in enumerate(lines)
        ]

    return {
        id: StoredQuery(
            row=rows[id],
            video=videos.get(rows[id]["video_id"], {}),
            scope=scopes.get(id, {}),
            events=events.get(id, []),
            lines=scored_lines(id),
            prompt=prompts.get(id),
        )
        for id in ids
        if id in rows
    }


def _by_query(build: Build, part: str, ids: Sequence[QueryId]) -> dict[QueryId, dict[str, Any]]:
    """The first of each query's rows in that part of the manifest."""
    first_rows = {}
    for row in _rows_among(build.table(part), "query_id", [id.query_id for id in ids]):
        first_rows.setdefault(QueryId(row["split"], row["query_id"]), row)
    return {id: first_rows[id] for id in ids if id in first_rows}


def _rows_among(table: pa.Table, column: str, values: Sequence[str | None]) -> Rows:
    return table.filter(pc.field(column).isin(pa.array(values, pa.string()))).to_pylist()
