"""Writes the report: one HTML file that opens offline with its tables as CSV beside it, or LaTeX, or Markdown."""

import csv
import io
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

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
        self.out, self.config, self.overrides = out, config, overrides
        self._pages, self._tables = Outputs(workspace, "a report"), Outputs(workspace, "a report's table")
        self._writer = WRITERS.get(out.suffix.lower())
        self._files = {} if self._writer else {name: out.with_name(f"{out.stem}-{name}.csv") for name in TABLES}
        self._pages.check(out)
        if not self._writer and out.suffix.lower() not in (".html", ".htm"):
            raise UserError(f"{out}: a report's name ends in .html, .tex or .md; for a PDF, run pdflatex on the .tex")
        for file in self._files.values():
            self._tables.check(file)

    def write(self, study: Study) -> Table:
        """Returns the results."""
        content = {name: TABLES[name](study) for name in self._files or ("results", "ablations")}
        results = documents.result_sheets(study, content["results"])
        ablations = [documents.ablation_sheet(study, content["ablations"])] if len(study.runs) > 1 else []
        text = self._writer(results + ablations) if self._writer else self._page(study, content, results, ablations)
        self._pages.write(self.out, text.encode(errors="backslashreplace"))
        for name, file in self._files.items():
            if content[name]:
                self._tables.write(file, _to_csv(content[name]))
            else:
                self._tables.remove(file)
        return content["results"]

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
    best, worst = best_first[:count], best_first[::-1][:count]
    drawn = figures(study.main, best + worst)
    return {"Best": [drawn[id] for id in best], "Worst": [drawn[id] for id in worst]}


def _charts(content: dict[str, Table]) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """Each chart's lines, by name."""

    def lines(rows: Table, label: str, x: str, y: str) -> dict[str, list[tuple[float, float]]]:
        found: dict[str, list[tuple[float, float]]] = {}
        for row in (row for row in rows if y in row):
            found.setdefault(label.format_map(row), []).append((row[x], row[y]))
        return found

    verbs = [row | {"verbs": int(row["subset"][6])} for row in content["subsets"] if row["subset"].startswith("verbs=")]
    return {
        "verbs": lines(verbs, "R1@0.5", "verbs", "R1@0.5") | lines(verbs, "R1@0.7", "verbs", "R1@0.7"),
        "loss": lines(content["training"], "seed {seed}", "epoch", "loss"),
        "recall": lines(content["training"], "seed {seed}", "epoch", "R1@0.5"),
        "memory": lines(content["memory"], "{model}", "clips", "GB"),
    }


def _axis(top: float, whole: bool = False) -> list[float]:
    """Round ticks from 0 to at least `top`."""
    unit = 10 ** math.floor(math.log10((top or 1) / 4))
    step = max(whole, next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= top))
    return [round(step * index, 10) for index in range(max(1, math.ceil(top / step)) + 1)]


def _to_csv(rows: Table) -> bytes:
    def as_text(value: Any) -> Any:
        return as_cell(value) if isinstance(value, str) else value

    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: as_text(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode(errors="backslashreplace")
