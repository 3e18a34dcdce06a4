"""Writes the report: one HTML file that opens offline with its tables as CSV beside it, or LaTeX, or Markdown."""

import csv
import io
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ...base.errors import UserError
from ...base.spreadsheets import as_cell
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from ..engine.config import stated
from ..pipeline.manifest import changes_results
from ..pipeline.queries import QueryId
from . import documents, tables
from .figures import Figure, figures
from .pages import render_page
from .runs import Table
from .study import Study
from .variants import FULL

Chart = dict[str, list[tuple[float, float]]]
"""The points of each line, by its label."""

WRITERS = {".tex": documents.to_latex, ".md": documents.to_markdown}
EXAMPLES = 4
"""How many of the best queries are drawn, and of the worst."""
TABLES = {
    "results": tables.headline_rows,
    "ablations": tables.ablation_rows,
    "subsets": tables.subset_rows,
    "training": lambda study: tables.training_rows(study.runs[FULL]),
    "lengths": tables.length_rows,
    "memory": tables.memory_rows,
}


class Report:
    def __init__(self, workspace: Workspace, out: Path, config: str = "", overrides: Sequence[str] = ()) -> None:
        """Stops if a file is in the way. `config` and `overrides` are as the user gave them."""
        self.out = out
        self.config = config
        self.overrides = overrides
        self._report_outputs = Outputs(workspace, "a report")
        self._csv_outputs = Outputs(workspace, "a report's table")
        self._suffix = out.suffix.lower()

        self._report_outputs.check(out)
        if self._suffix in WRITERS:
            return
        if self._suffix not in (".html", ".htm"):
            raise UserError(f"{out}: a report's name ends in .html, .tex or .md; for a PDF, run pdflatex on the .tex")
        for name in TABLES:
            self._csv_outputs.check(self._csv_file(name))

    def write(self, study: Study) -> Table:
        """Returns the results."""
        is_html = self._suffix not in WRITERS
        table_names = list(TABLES) if is_html else ["results", "ablations"]
        content = {name: TABLES[name](study) for name in table_names}
        results = documents.result_sheets(study, content["results"])
        has_variants = len(study.runs) > 1
        ablations = [documents.ablation_sheet(study, content["ablations"])] if has_variants else []

        if is_html:
            self._write_report(self._page(study, content, results, ablations))
            self._write_csv_files(content)
        else:
            self._write_report(WRITERS[self._suffix](results + ablations))
        return content["results"]

    def _write_report(self, text: str) -> None:
        self._report_outputs.write(self.out, text.encode(errors="backslashreplace"))

    def _write_csv_files(self, content: dict[str, Table]) -> None:
        """An earlier report's file is removed if its table is now empty."""
        for name, rows in content.items():
            if rows:
                self._csv_outputs.write(self._csv_file(name), _to_csv(rows))
            else:
                self._csv_outputs.remove(self._csv_file(name))

    def _csv_file(self, table: str) -> Path:
        return self.out.with_name(f"{self.out.stem}-{table}.csv")

    def _page(
        self, study: Study, content: dict[str, Table], results: list[documents.Sheet], ablations: list[documents.Sheet]
    ) -> str:
        return render_page(
            "report.html",
            **content,
            study=study,
            result_sheets=results,
            ablation_sheets=ablations,
            examples=_examples(study),
            charts=_charts(content),
            config=self.config,
            overrides=[item for item in self.overrides if changes_results(item.partition("=")[0].strip())],
            settings={key: value for key, value in stated(study.settings).items() if changes_results(key)},
            written=datetime.now(UTC),
            axis=_axis,
            sheet=documents.sheet,
            has_intervals=documents.has_intervals,
        )


def _examples(study: Study) -> dict[str, list[Figure]]:
    """The answered queries with the highest IoU, and those with the lowest."""
    scores = study.scores(study.runs[FULL])[study.main.seed]
    order = np.argsort(-scores.values["mIoU"], kind="stable")
    best_first = [QueryId(study.split, str(scores.queries[index].id)) for index in order if scores.answered[index]]
    count = min(EXAMPLES, (len(best_first) + 1) // 2)
    best = best_first[:count]
    worst = list(reversed(best_first))[:count]
    (drawn,) = figures([study.main], best + worst)
    return {"Best": [drawn[id] for id in best], "Worst": [drawn[id] for id in worst]}


def _charts(content: dict[str, Table]) -> dict[str, Chart]:
    verb_rows = []
    for row in content["subsets"]:
        if row["subset"].startswith("verbs="):
            verb_count = int(row["subset"].removeprefix("verbs=").removesuffix("+"))
            verb_rows.append(row | {"verbs": verb_count})
    verbs_chart: Chart = {}
    for metric in tables.RECALLS:
        verbs_chart |= _chart(verb_rows, label=metric, x="verbs", y=metric)
    return {
        "verbs": verbs_chart,
        "loss": _chart(content["training"], label="seed {seed}", x="epoch", y="loss"),
        "recall": _chart(content["training"], label="seed {seed}", x="epoch", y="R1@0.5"),
        "memory": _chart(content["memory"], label="{model}", x="clips", y="GB"),
    }


def _chart(rows: Table, label: str, x: str, y: str) -> Chart:
    """`label` is filled from each row, and rows with the same label make one line. `x` and `y` name columns."""
    chart: Chart = {}
    for row in rows:
        if y in row:
            chart.setdefault(label.format_map(row), []).append((row[x], row[y]))
    return chart


def _axis(top: float, whole: bool = False) -> list[float]:
    """Round ticks from 0 to at least `top`, in at most five steps. With `whole`, they are whole numbers."""
    power_of_ten = 10 ** math.floor(math.log10((top or 1) / 4))
    factor = next(factor for factor in (1, 2, 5, 10) if 5 * power_of_ten * factor >= top)
    step = power_of_ten * factor
    if whole:
        step = max(1, step)
    step_count = max(1, math.ceil(top / step))
    return [round(step * index, 10) for index in range(step_count + 1)]


def _to_csv(rows: Table) -> bytes:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({name: as_cell(value) if isinstance(value, str) else value for name, value in row.items()})
    return text.getvalue().encode(errors="backslashreplace")
