"""Results go to standard output, and everything else to standard error. Users' text is printed as plain text."""

import dataclasses
import json
import re
import sys
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object) -> str:
    """One line, with nothing that a terminal would act on."""
    return CONTROL.sub(lambda match: " " if match[0] in "\n\t" else ascii(match[0])[1:-1], str(value))


def say(message: object) -> None:
    print(plain(message), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_json(value: Any) -> None:
    def convert(item: Any) -> Any:
        if dataclasses.is_dataclass(item):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.repr}
        return float(item) if isinstance(item, Decimal) else str(item)

    # Reading it back turns NaN, which JSON lacks, into null.
    print(json.dumps(json.loads(json.dumps(value, default=convert), parse_constant=lambda _: None), indent=2))


def print_table(rows: Sequence[dict[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Numbers are set to the right. Of `columns`, those that no row has are left out."""
    from rich.cells import cell_len

    present = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None or not columns)
    shown = [name for name in columns or present if name in present]
    lines = [[plain(name) for name in shown]] + [[_cell(row.get(name)) for name in shown] for row in rows]
    widths = [max(cell_len(line[index]) for line in lines) for index in range(len(shown))]
    numeric = [all(isinstance(row.get(name), int | float | Decimal | None) for row in rows) for name in shown]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print(
            "  ".join(
                gap + cell if right else cell + gap for cell, gap, right in zip(line, gaps, numeric, strict=True)
            ).rstrip()
        )


def show(rows: Sequence[Any], as_json: bool, columns: Sequence[str] | None = None) -> None:
    if as_json:
        print_json(rows)
    else:
        print_table([row if isinstance(row, dict) else vars(row) for row in rows], columns)


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(text := plain(value)) > 80:
        return f"{text[:77]}..."
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else plain(value)
