"""Results go to standard output, and everything else to standard error. Users' text is printed as plain text."""

import dataclasses
import json
import re
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

DIRECTION_MARK = re.compile("[\u202a-\u202c\u2066-\u2069]")
"""Subtitles in Hebrew and Arabic are full of these. Left in, one could turn the rest of the line around."""
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")
"""These are shown as escapes. The two that override the direction serve to disguise a name."""


def plain(value: object) -> str:
    """One line, with nothing that a terminal would act on."""
    text = DIRECTION_MARK.sub("", str(value))
    return CONTROL.sub(lambda match: " " if match[0] in "\n\t" else ascii(match[0])[1:-1], text)


def say(message: object) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def print_json(value: Any) -> None:
    def convert(item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.repr}
        return float(item) if isinstance(item, Decimal) else str(item)

    # Reading it back turns NaN, which JSON lacks, into null.
    print(json.dumps(json.loads(json.dumps(value, default=convert), parse_constant=lambda _: None), indent=2))


def print_table(rows: Sequence[dict[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Numbers are set to the right. Of `columns`, those that no row has are left out.

    Rich's table is thirty times slower, and wraps or cuts long cells, such as paths.
    """
    if columns:
        names = [name for name in columns if any(row.get(name) is not None for row in rows)]
    else:
        names = list(dict.fromkeys(name for row in rows for name in row))
    padded_columns = [_column(name, [row.get(name) for row in rows]) for name in names]
    for line in zip(*padded_columns, strict=True):
        print("  ".join(line).rstrip())


def show(rows: Sequence[Any], as_json: bool, columns: Sequence[str] | None = None) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table([row if isinstance(row, dict) else vars(row) for row in rows], columns)


def _column(name: str, values: list[Any]) -> list[str]:
    """The heading and the cells, all as wide as the widest in a terminal."""
    from rich.cells import cell_len

    cells = [plain(name), *(_cell(value) for value in values)]
    width = max(cell_len(cell) for cell in cells)
    if all(isinstance(value, int | float | Decimal | None) for value in values):
        return [" " * (width - cell_len(cell)) + cell for cell in cells]
    return [cell + " " * (width - cell_len(cell)) for cell in cells]


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    text = plain(value)
    if isinstance(value, list) and len(text) > 80:
        return f"{text[:77]}..."
    return text
