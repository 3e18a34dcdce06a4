"""Annotations that someone saved from a spreadsheet: video, start, end and query, as CSV or TSV."""

import csv
import dataclasses
import io
import itertools
import re
from pathlib import Path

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
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+|(?=[.,]\d))(?:[.,](\d+))?\s*(?:s|sec)?")
GROUPED = re.compile(r"[1-9]\d{0,2}(?P<group>[.,'’\s])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")

Row = tuple[str, dict[str, str]]


def read_spreadsheet(text: str, path: Path) -> list[Query]:
    """Rows that repeat a video and a query add true spans to it."""
    rows, delimiter = _rows(text, path)
    _refuse_ambiguous_times(rows, delimiter)
    queries: dict[tuple[str, ...], Query] = {}
    for where, row in rows:
        if not row["video"]:
            raise UserError(f"{where}: the video is empty")
        spans = [(_seconds(row["start"], where), _seconds(row["end"], where))] if row["start"] or row["end"] else []
        id = row.get("id") or len(queries)
        id = int(id) if re.fullmatch(r"0|[1-9]\d{0,17}", str(id)) else id
        duration = _seconds(row["duration"], where) if row.get("duration") else None
        query = make_query(where, id, row["query"], row["video"], spans, duration, row.get("type") or None)
        same = (row.get("id", ""), row["video"], query.text)
        if earlier := queries.get(same):
            query = dataclasses.replace(earlier, spans=tuple(dict.fromkeys(earlier.spans + query.spans)))
        queries[same] = query
    return list(queries.values())


def _rows(text: str, path: Path) -> tuple[list[Row], str]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            header = next((cells for cells in itertools.islice(reader, 100) if _columns(cells)), None)
        except csv.Error:
            continue
        if header is None:
            continue
        columns, rows, line = _columns(header), [], reader.line_num + 1
        try:
            for cells in reader:
                where, spanned, line = f"{path}:{line}", reader.line_num - line, reader.line_num + 1
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise UserError(f"{where}: more cells than the header; put quotes around text with `{delimiter}`")
                if spanned and re.search(rf"\n.*([{delimiter}]\s*[\d.,:]+\s*){{2}}", "".join(cells)):
                    raise UserError(f"{where}: a quote is never closed, and takes in the rows below")
                if any(cell.strip() for cell in cells) and _columns(cells) != columns:
                    cells = cells + [""] * len(header)
                    rows.append((where, {name: cells[index].strip() for name, index in columns.items()}))
        except csv.Error as error:
            raise UserError(f"{path}:{line}: {error}") from error
        return rows, delimiter
    raise UserError(
        f"{path}: not TVR, ActivityNet, Charades-STA or QVHighlights annotations, "
        "nor a table with the header video, start, end, query (all four are needed)"
    )


def _columns(cells: list[str]) -> dict[str, int]:
    """Where each column is, if `cells` is a header. A column with the very name beats one with a synonym."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    found = {
        column: names.index(column) if column in names else index
        for column, pattern in HEADERS.items()
        for index, name in reversed(list(enumerate(names)))
        if re.fullmatch(pattern, name)
    }
    return found if all(column in found for column in REQUIRED) else {}


def _refuse_ambiguous_times(rows: list[Row], delimiter: str) -> None:
    cells = [(where, row[name]) for where, row in rows for name in ("start", "end") if row[name]]
    clocks = [(where, cell) for where, cell in cells if cell.count(":") == 2 and cell.strip("0:")]
    if len(clocks) > 1 and all(cell.endswith(":00") for _, cell in clocks):
        where, cell = clocks[0]
        raise UserError(
            f"{where}: every time ends in :00, as when a spreadsheet takes mm:ss for hours and minutes; "
            f"write {cell} in seconds, or as {cell}.0 if it is right"
        )
    decimal_marks = {cell[-len(m[0])] for _, cell in cells if (m := re.search(r"[.,](\d{1,2}|\d{4,})$", cell))}
    decimal_marks |= {m[1] for _, cell in cells if (m := re.fullmatch(r"(?:0|\d{4,})([.,])\d+", cell))}
    decimal_marks = decimal_marks or (set() if delimiter == ";" else {"."})
    for where, cell in cells:
        if (match := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", cell)) and match[1] not in decimal_marks:
            raise UserError(
                f"{where}: `{match[1]}` in {cell} may mark decimals or thousands; write {cell}0 for decimals"
            )


def _seconds(cell: str, where: str) -> float:
    if re.fullmatch(r"\d([.,]\d+)?[eE][+-]?\d\d?", cell):
        return float(cell.replace(",", "."))
    plain = cell
    if (grouped := GROUPED.fullmatch(cell)) and not TIME.fullmatch(cell):
        plain = cell.replace(grouped["group"], "")
    match = TIME.fullmatch(plain)
    if not match or (match[2] and int(match[3] or 0) >= 60) or (match[1] and int(match[2]) >= 60):
        raise UserError(f"{where}: `{cell[:40]}` is not a time; write seconds, mm:ss or hh:mm:ss")
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    return float(f"{3600 * hours + 60 * minutes + seconds}.{match[4] or 0}")
