"""A diff as tables of text, for the terminal and for Prefect's page."""

import json
from typing import Any

from ..evaluation.scores import NO_INTERVALS
from ..pipeline.build import Rows
from .diff import Diff
from .documents import Sheet

MAIN_METRICS = ("R1@0.5", "R1@0.7", "R10@0.5", "R10@0.7", "mIoU", "mAP", "R1", "R10")
MAIN_METRICS += ("HL-min-VeryGood-mAP", "HL-min-VeryGood-Hit1")
CHANGE_LABELS = {
    "queries": "queries added, removed or annotated otherwise",
    "events": "queries with other events",
    "kept lines": "queries with other kept subtitle lines",
    "prompts": "prompts with another text",
    "renders": "renders that are new",
    "answers": "first answers in the query's video that moved",
    "corpus answers": "first answers in the corpus that moved",
}
INTERVALS = "The interval is a 95% bootstrap interval over videos. Where it holds 0, the change may be noise."


def diff_sheets(diff: Diff) -> list[Sheet]:
    """The tables that are not empty. A sheet without columns is plain lines."""
    settings = [[row["setting"], _setting(row["before"]), _setting(row["after"])] for row in diff.settings]
    changes = [[CHANGE_LABELS[row["what"]], str(row["changed"]), str(row["of"])] for row in diff.changes]
    sheets = [
        Sheet("Settings", ["setting", "before", "after"], settings, []),
        *(Sheet(edit["file"], [], [[line] for line in edit["lines"]], []) for edit in diff.prompts),
        Sheet("Changes", ["what", "changed", "of"], changes, []),
        _metrics(diff.metrics),
        _queries("Queries that won most, by the first answer's IoU", diff.won),
        _queries("Queries that lost most", diff.lost),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def _setting(value: Any) -> str:
    if value is None:
        return "(not set)"
    return value if isinstance(value, str) else json.dumps(value)


def _metrics(metrics: Rows) -> Sheet:
    has_intervals = any(row["low"] is not None for row in metrics)
    columns = ["split", "task", "metric", "before", "after", "change"]
    if has_intervals:
        columns.append("interval")
    lines = []
    for row in metrics:
        if row["metric"] in MAIN_METRICS:
            interval = "" if row["low"] is None else f"{row['low']:+z.2f} to {row['high']:+z.2f}"
            figures = [f"{row['before']:.2f}", f"{row['after']:.2f}", f"{row['change']:+z.2f}", interval]
            lines.append([row["split"], row["task"].upper(), row["metric"], *figures][: len(columns)])
    return Sheet("Metrics, in percent", columns, lines, [INTERVALS if has_intervals else NO_INTERVALS])


def _queries(title: str, rows: Rows) -> Sheet:
    lines = [
        [row["split"], row["query_id"], f"{row['before']:.2f}", f"{row['after']:.2f}", row["query"]] for row in rows
    ]
    return Sheet(title, ["split", "id", "before", "after", "query"], lines, [])
