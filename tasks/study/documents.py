"""The results and the ablations as tables of text, and those as Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..evaluation.scores import NO_INTERVALS
from .runs import Table
from .study import Study
from .tables import RECALLS

MARK = "†"
CHOSE = f"{MARK} This split chose the model's epoch, which flatters the figure. Add a `dataset.test` to report on."
ORACLE = "An oracle's prior is made from the true moment, so its figures are a ceiling and not a result."
VIDEOS_LISTED = 20
MOMENT_COLUMNS = [*(f"R{rank}@{iou}" for iou in (0.5, 0.7) for rank in (1, 10, 100)), "SumR@0.7", "mIoU"]
TASKS = {
    "SVMR": ("The moment in the query's own video (SVMR)", [*MOMENT_COLUMNS, "mAP"]),
    "VCMR": ("The moment in all of the split's videos (VCMR)", MOMENT_COLUMNS),
    "VR": ("The video (VR)", ["R1", "R5", "R10", "R100", "SumR"]),
    "HD": ("Highlights (HD)", [f"HL-min-{a}-{b}" for a in ("Fair", "Good", "VeryGood") for b in ("mAP", "Hit1")]),
}
CHANGES = [f"change in {metric}" for metric in (*RECALLS, "R1")]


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
    sheets = [
        sheet(f"{title}{_where(study)}", rows, ["system", "queries", "seeds", *columns], missing_video_notes(study))
        for task, (title, columns) in TASKS.items()
        if (rows := [row for row in results if row["task"] == task])
    ]
    if compared := [row for row in results if row.keys() & CHANGES]:
        title = f"Changes from {results[0]['system']}{_where(study)}"
        sheets.append(sheet(title, compared, ["system", "task", "pairs", *CHANGES], [_paired(compared)]))
    return sheets


def ablation_sheet(study: Study, ablations: Table) -> Sheet:
    pairs = ["pairs"] * any(row.get("pairs", 0) != row["seeds"] for row in ablations[1:])
    columns = ["variant", "seeds", *RECALLS, *pairs, *CHANGES, *(f"published {metric}" for metric in RECALLS)]
    notes = [_paired(ablations), *missing_video_notes(study)]
    return sheet(f"Ablations (SVMR){_where(study)}", ablations, columns, notes)


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def to_markdown(sheets: Sequence[Sheet]) -> str:
    lines = []
    for title, columns, rows, notes in sheets:
        lines += [f"### {escape_markdown(title)}", ""]
        if columns:
            head, *body = ([escape_markdown(text) for text in row] for row in (columns, *rows))
            alignment = [":--", *["--:"] * (len(columns) - 1)]
            lines += [f"| {' | '.join(row)} |" for row in (head, alignment, *body)]
        else:  # Indented, the lines are a block of code, which nothing in them can end.
            lines += [f"    {line}" for (line,) in rows]
        lines.append("")
        if notes:
            lines += [escape_markdown(" ".join(notes).replace("`", "")), ""]
    return "\n".join(lines)


def to_latex(sheets: Sequence[Sheet]) -> str:
    """A whole document. Each `table` in it needs only `graphicx`."""
    lines = [r"\documentclass{article}", r"\usepackage{graphicx}", r"\begin{document}"]
    for title, columns, rows, notes in sheets:
        # Without the braces, a row that begins with `[` or `*` would be read as part of the line break before it.
        head, *body = (" & ".join([f"{{{_tex(row[0])}}}", *map(_tex, row[1:])]) + r" \\" for row in (columns, *rows))
        caption = _tex(" ".join([f"{title}.", *notes]).replace("`", ""))
        lines += ["", r"\begin{table}[htbp]", r"\centering", rf"\caption{{{caption}}}", r"\smallskip"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        lines += [r"\end{tabular}}", r"\end{table}"]
    return "\n".join([*lines, "", r"\end{document}", ""])


_TEX = {"±": r"$\pm$", MARK: r"$^\dagger$", "\\": r"$\backslash$", "^": r"\^{}", "~": r"\~{}", "ß": r"\ss{}"}
_TEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"${sign}$" for sign in "<>|"}


def _tex(text: str) -> str:
    def letter(sign: str) -> str:
        accented = sign <= "ÿ" and len(unicodedata.normalize("NFD", sign)) == 2
        return _TEX.get(sign) or (sign if " " <= sign <= "~" or accented else f"U+{ord(sign):04X}")

    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", "".join(map(letter, text)))


def _where(study: Study) -> str:
    return f" on {study.settings.dataset.name}, {study.split} split, in percent"


def has_intervals(rows: Table) -> bool:
    return any(name.endswith(" low") for row in rows for name in row)


def _paired(rows: Table) -> str:
    bounds = "In brackets, a 95% bootstrap interval over videos and seeds." if has_intervals(rows) else NO_INTERVALS
    return f"A change pairs each seed with the same seed. {bounds}"
