"""The results and the ablations as tables of text, and those as Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..evaluation.scores import NO_INTERVALS
from .runs import Table
from .study import Study
from .tables import ESTIMATED_METRICS, RECALLS

MARK = "†"
CHOSE = f"{MARK} This split chose the model's epoch, which flatters the figure. Add a `dataset.test` to report on."
ORACLE = "An oracle's prior is made from the true moment, so its figures are a ceiling and not a result."
VIDEOS_LISTED = 20
MOMENT_COLUMNS = [*(f"R{rank}@{iou}" for iou in (0.5, 0.7) for rank in (1, 10, 100)), "SumR@0.7", "mIoU"]
HIGHLIGHT_COLUMNS = [f"HL-min-{level}-{metric}" for level in ("Fair", "Good", "VeryGood") for metric in ("mAP", "Hit1")]
TASKS = {
    "SVMR": ("The moment in the query's own video (SVMR)", [*MOMENT_COLUMNS, "mAP"]),
    "VCMR": ("The moment in all of the split's videos (VCMR)", MOMENT_COLUMNS),
    "VR": ("The video (VR)", ["R1", "R5", "R10", "R100", "SumR"]),
    "HD": ("Highlights (HD)", HIGHLIGHT_COLUMNS),
}
CHANGES = [f"change in {metric}" for metric in ESTIMATED_METRICS]


class Sheet(NamedTuple):
    """A table, ready to print."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str]


def cell(row: dict[str, Any], name: str) -> str:
    value = row.get(name, "")
    if name in ("system", "variant"):
        return _marked(value, row)
    if not isinstance(value, float):
        return str(value)
    text = f"{value:+z.2f}" if name in CHANGES else f"{value:z.2f}"
    if f"{name} sd" in row:
        text += f" ± {row[f'{name} sd']:.2f}"
    if f"{name} low" in row:
        text += f" ({row[f'{name} low']:z.1f} to {row[f'{name} high']:z.1f})"
    return text


def _marked(system: str, row: dict[str, Any]) -> str:
    if row.get("oracle"):
        system += " (oracle)"
    return system + MARK if row.get("held out") is False else system


def sheet(title: str, rows: Table, columns: Sequence[str], notes: Sequence[str] = ()) -> Sheet:
    """Of `columns`, those that no row has are left out."""
    shown = [name for name in columns if any(name in row for row in rows)]
    cells = [[cell(row, name) for name in shown] for row in rows]
    notes = list(notes)
    if any(f"{name} sd" in row for row in rows for name in shown):
        notes.insert(0, "The mean over seeds ± their standard deviation.")
    if any(row.get("oracle") for row in rows):
        notes.append(ORACLE)
    if any(row.get("held out") is False for row in rows):
        notes.append(CHOSE)
    return Sheet(title, shown, cells, notes)


def missing_video_notes(study: Study) -> list[str]:
    videos = study.videos_without_answers
    if not videos:
        return []
    queries = sum(row["video_id"] in videos for row in study.rows)
    listed = [f"{video} ({status})" for video, status in videos.items()]
    if len(listed) > VIDEOS_LISTED:
        listed[VIDEOS_LISTED:] = [f"and {len(listed) - VIDEOS_LISTED} more in the view `videos`"]
    return [f"{queries} queries count as misses, for want of their video: {', '.join(listed)}."]


def result_sheets(study: Study, results: Table) -> list[Sheet]:
    """One for each task and, if runs were compared, one of their changes."""
    sheets = []
    for task, (title, metrics) in TASKS.items():
        rows = [row for row in results if row["task"] == task]
        if rows:
            columns = ["system", "queries", "seeds", *metrics]
            sheets.append(sheet(f"{title}{_where(study)}", rows, columns, missing_video_notes(study)))
    compared = [row for row in results if any(change in row for change in CHANGES)]
    if compared:
        title = f"Changes from {results[0]['system']}{_where(study)}"
        sheets.append(sheet(title, compared, ["system", "task", "pairs", *CHANGES], [_pairing_note(compared)]))
    return sheets


def ablation_sheet(study: Study, ablations: Table) -> Sheet:
    columns = ["variant", "seeds", *RECALLS]
    variant_rows = ablations[1:]  # The first row is the full model's.
    if any(row.get("pairs", 0) != row["seeds"] for row in variant_rows):
        columns.append("pairs")
    columns += CHANGES
    columns += [f"published {metric}" for metric in RECALLS]
    notes = [_pairing_note(ablations), *missing_video_notes(study)]
    return sheet(f"Ablations (SVMR){_where(study)}", ablations, columns, notes)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def to_markdown(sheets: Sequence[Sheet]) -> str:
    lines = []
    for title, columns, rows, notes in sheets:
        lines += [f"### {escape_markdown(title)}", ""]
        if columns:
            lines += _markdown_table(columns, rows)
        else:  # Indented, the lines are a block of code, which nothing in them can end.
            lines += [f"    {line}" for (line,) in rows]
        lines.append("")
        if notes:
            lines += [escape_markdown(" ".join(notes).replace("`", "")), ""]
    return "\n".join(lines)


def _markdown_table(columns: list[str], rows: list[list[str]]) -> list[str]:
    header = [escape_markdown(name) for name in columns]
    alignment = [":--"] + ["--:"] * (len(columns) - 1)
    body = [[escape_markdown(text) for text in row] for row in rows]
    return [f"| {' | '.join(cells)} |" for cells in (header, alignment, *body)]


def to_latex(sheets: Sequence[Sheet]) -> str:
    """A whole document. Each `table` in it needs only `graphicx`."""
    lines = [r"\documentclass{article}", r"\usepackage{graphicx}", r"\begin{document}"]
    for table in sheets:
        lines += ["", *_latex_table(table)]
    lines += ["", r"\end{document}", ""]
    return "\n".join(lines)


def _latex_table(table: Sheet) -> list[str]:
    caption = " ".join([f"{table.title}.", *table.notes]).replace("`", "")
    alignment = "l" + "r" * (len(table.columns) - 1)
    return [
        r"\begin{table}[htbp]",
        r"\centering",
        r"\caption{" + _escape_latex(caption) + "}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # Shrinks a table that is too wide.
        r"\begin{tabular}{" + alignment + "}",
        r"\hline",
        _latex_row(table.columns),
        r"\hline",
        *[_latex_row(row) for row in table.rows],
        r"\hline",
        r"\end{tabular}}",
        r"\end{table}",
    ]


def _latex_row(row: list[str]) -> str:
    cells = [_escape_latex(text) for text in row]
    # Without the braces, a row that begins with `[` or `*` would be read as part of the line break before it.
    cells[0] = "{" + cells[0] + "}"
    return " & ".join(cells) + r" \\"


_TEX = {"±": r"$\pm$", MARK: r"$^\dagger$", "\\": r"$\backslash$", "^": r"\^{}", "~": r"\~{}", "ß": r"\ss{}"}
_TEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_TEX |= {character: f"${character}$" for character in "<>|"}


def _escape_latex(text: str) -> str:
    escaped = "".join(_latex_character(character) for character in text)
    # A hyphen at the start of a number becomes a minus sign.
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", escaped)


def _latex_character(character: str) -> str:
    """A character that pdfLaTeX may not know is written as its code point."""
    if character in _TEX:
        return _TEX[character]
    is_printable_ascii = " " <= character <= "~"
    is_accented_latin_1 = character <= "ÿ" and len(unicodedata.normalize("NFD", character)) == 2
    if is_printable_ascii or is_accented_latin_1:
        return character
    return f"U+{ord(character):04X}"


def _where(study: Study) -> str:
    return f" on {study.settings.dataset.name}, {study.split} split, in percent"


def has_intervals(rows: Table) -> bool:
    return any(name.endswith(" low") for row in rows for name in row)


def _pairing_note(rows: Table) -> str:
    bounds = "In brackets, a 95% bootstrap interval over videos and seeds." if has_intervals(rows) else NO_INTERVALS
    return f"A change pairs each seed with the same seed. {bounds}"
