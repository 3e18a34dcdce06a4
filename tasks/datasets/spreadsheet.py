"""Annotations that someone saved from a spreadsheet: video, start, end and query, as CSV or TSV."""

import csv
import dataclasses
import io
import itertools
import re
from pathlib import Path
from typing import Any

from ...base.errors import UserError
from .records import Query, make_query

HEADERS = {
    "video": r"(video|vid|file|clip|movie)(id|name|file|path)?",
    "start": r"(start|begin|from)(time)?(s|secs?|seconds|(hh?)?mmss)?",
    "end": r"(end|stop|to)(time)?(s|secs?|seconds|(hh?)?mmss)?",
    "query": r"query|sentence|text|description|desc|caption",
    "id": r"id|qid|queryid",
    "type": r"type",
    "duration": r"videoduration(s|secs?|seconds)?",
}
REQUIRED = ("video", "start", "end", "query")
# Hours, minutes, seconds and decimals, as in 75, 1:15.5 or 0:01:15,5.
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+|(?=[.,]\d))(?:[.,](\d+))?\s*(?:s|sec)?")
# A number with a thousands separator, as in 1,234.5 or 1.234,5.
GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[.,'’\s])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")

Row = tuple[str, dict[str, str]]
"""The file and line of a row, and its cells by column."""


def read_spreadsheet(text: str, path: Path) -> list[Query]:
    """Rows that repeat a video and a query add true spans to it."""
    rows, delimiter = _rows(text, path)
    _refuse_ambiguous_times(rows, delimiter)
    queries: dict[tuple[str, ...], Query] = {}
    for where, row in rows:
        query = _query(where, row, default_id=len(queries))
        key = (row.get("id", ""), row["video"], query.text)
        if key in queries:
            distinct_spans = tuple(dict.fromkeys(queries[key].spans + query.spans))
            query = dataclasses.replace(queries[key], spans=distinct_spans)
        queries[key] = query
    return list(queries.values())


def _query(where: str, row: dict[str, str], default_id: int) -> Query:
    if not row["video"]:
        raise UserError(f"{where}: the video is empty")
    spans = []
    if row["start"] or row["end"]:
        spans.append((_seconds(row["start"], where), _seconds(row["end"], where)))
    id = row.get("id") or default_id
    if re.fullmatch(r"0|[1-9]\d{0,17}", str(id)):  # An id such as 007 stays text.
        id = int(id)
    duration_s = _seconds(row["duration"], where) if row.get("duration") else None
    return make_query(where, id, row["query"], row["video"], spans, duration_s, row.get("type") or None)


def _rows(text: str, path: Path) -> tuple[list[Row], str]:
    """The rows, and the delimiter: the first with which one of the first 100 rows reads as a header."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            header = next((cells for cells in itertools.islice(reader, 100) if _columns(cells)), None)
        except csv.Error:
            continue
        if header is not None:
            return _rows_below_header(reader, header, delimiter, path), delimiter
    raise UserError(
        f"{path}: not TVR, ActivityNet, Charades-STA or QVHighlights annotations, "
        "nor a table with the header video, start, end, query (all four are needed)"
    )


def _rows_below_header(reader: Any, header: list[str], delimiter: str, path: Path) -> list[Row]:
    """`reader` is the CSV reader that has just read `header`. Blank rows and repeats of the header are left out."""
    columns = _columns(header)
    times_on_a_later_line = re.compile(rf"\n.*([{delimiter}]\s*[\d.,:]+\s*){{2}}")
    rows = []
    first_line = reader.line_num + 1
    try:
        for cells in reader:
            where = f"{path}:{first_line}"
            has_several_lines = reader.line_num != first_line
            first_line = reader.line_num + 1
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(f"{where}: more cells than the header; put quotes around text with `{delimiter}`")
            if has_several_lines and times_on_a_later_line.search("".join(cells)):
                raise UserError(f"{where}: a quote is never closed, and takes in the rows below")
            is_blank = not any(cell.strip() for cell in cells)
            if is_blank or _columns(cells) == columns:
                continue
            padded = cells + [""] * len(header)
            rows.append((where, {name: padded[index].strip() for name, index in columns.items()}))
    except csv.Error as error:
        raise UserError(f"{path}:{first_line}: {error}") from error
    return rows


def _columns(cells: list[str]) -> dict[str, int]:
    """Where each column is, if `cells` is a header. A column with the very name beats one with a synonym."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns = {}
    for column, pattern in HEADERS.items():
        matching = [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
        if matching:
            columns[column] = names.index(column) if column in names else matching[0]
    is_header = all(column in columns for column in REQUIRED)
    return columns if is_header else {}


def _refuse_ambiguous_times(rows: list[Row], delimiter: str) -> None:
    times = [(where, row[name]) for where, row in rows for name in ("start", "end") if row[name]]

    nonzero_clock_times = [(where, time) for where, time in times if time.count(":") == 2 and time.strip("0:")]
    if len(nonzero_clock_times) > 1 and all(time.endswith(":00") for _, time in nonzero_clock_times):
        where, time = nonzero_clock_times[0]
        raise UserError(
            f"{where}: every time ends in :00, as when a spreadsheet takes mm:ss for hours and minutes; "
            f"write {time} in seconds, or as {time}.0 if it is right"
        )

    decimal_marks = _decimal_marks([time for _, time in times], delimiter)
    for where, time in times:
        may_be_thousands = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", time)
        if may_be_thousands and may_be_thousands[1] not in decimal_marks:
            mark = may_be_thousands[1]
            raise UserError(f"{where}: `{mark}` in {time} may mark decimals or thousands; write {time}0 for decimals")


def _decimal_marks(times: list[str], delimiter: str) -> set[str]:
    """Which of `.` and `,` the file uses where they cannot separate thousands."""
    marks = set()
    for time in times:
        by_its_decimals = re.search(r"([.,])(?:\d{1,2}|\d{4,})$", time)  # 1,5 or 1,5000
        by_its_whole_part = re.fullmatch(r"(?:0|\d{4,})([.,])\d+", time)  # 0,500 or 1000,500
        match = by_its_decimals or by_its_whole_part
        if match:
            marks.add(match[1])
    # Semicolons come from countries where a full stop may separate thousands. Elsewhere it marks decimals.
    if not marks and delimiter != ";":
        marks.add(".")
    return marks


def _seconds(cell: str, where: str) -> float:
    is_scientific = re.fullmatch(r"\d([.,]\d+)?[eE][+-]?\d\d?", cell)
    if is_scientific:
        return float(cell.replace(",", "."))
    match = TIME.fullmatch(cell)
    grouped = GROUPED.fullmatch(cell)
    if grouped and not match:
        match = TIME.fullmatch(cell.replace(grouped["group"], ""))
    if match:
        hours, minutes, seconds, decimals = match.groups()
        seconds_fit = not minutes or int(seconds or 0) < 60
        minutes_fit = not hours or int(minutes) < 60
        if seconds_fit and minutes_fit:
            whole_seconds = 3600 * int(hours or 0) + 60 * int(minutes or 0) + int(seconds or 0)
            return float(f"{whole_seconds}.{decimals or 0}")
    raise UserError(f"{where}: `{cell[:40]}` is not a time; write seconds, mm:ss or hh:mm:ss")
