"""Writes the report: one HTML file that opens offline with its tables as CSV beside it, or LaTeX, or Markdown."""

import csv
import io
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from ...base.spreadsheets import as_cell
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from ..engine.config import stated
from ..pipeline.manifest import HOW
from . import documents, tables
from .runs import Table
from .study import Study
from .timelines import timelines
from .variants import FULL

WRITERS = {".tex": documents.to_latex, ".md": documents.to_markdown}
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
        for file in self._files.values():
            self._tables.check(file)

    def write(self, study: Study) -> Table:
        """Returns the results."""
        content = {name: TABLES[name](study) for name in self._files or ("results", "ablations")}
        results = documents.result_sheets(study, content["results"])
        ablations = [documents.ablation_sheet(study, content["ablations"])] * (len(study.runs) > 1)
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
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        settings = {key: value for key, value in stated(study.settings).items() if _changes_results(key)}
        return environment.get_template("report.html", globals={"axis": _axis, "sheet": documents.sheet}).render(
            content,
            study=study,
            result_sheets=results,
            ablation_sheets=ablations,
            timelines=timelines(study),
            charts=_charts(content),
            config=self.config,
            overrides=[item for item in self.overrides if _changes_results(item.partition("=")[0].strip())],
            settings=settings,
            written=datetime.now(UTC),
        )


def _changes_results(key: str) -> bool:
    """The other settings say nothing about the figures, and may hold an address or a server's key."""
    section, _, name = key.partition(".")
    return (how := HOW.get(section, ())) is not True and name not in how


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
