"""Writes the report: one HTML file that opens offline, and its tables as CSV beside it."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...base.outputs import check_output
from ...storage.workspace import Workspace
from ..engine.settings import Settings
from ..evaluation.score_files import score_files
from ..evaluation.scores import NO_INTERVALS
from . import tables
from .timelines import timelines

OPENING = rb"(?s)\s*<!doctype html>.{,400}<title>Mamba-VMR on "
CSV_OPENINGS = {
    "results": rb"system,task,queries,R1@0\.5,",
    "ablations": rb"variant,seeds,R1@0\.5,",
    "subsets": rb"subset,queries,R1@0\.5,",
    "training": rb"epoch,loss,R1@0\.5,",
    "lengths": rb"variant,clips up to,",
    "memory": rb"model,clips,GB\r",
}


def write_report(settings: Settings, workspace: Workspace, out: Path, others: Sequence[Path] = ()) -> tables.Table:
    """`others` are other systems' predictions on the validation split. Returns the headline table."""
    check_output(out, "a report", OPENING)
    files = {name: out.with_name(f"{out.stem}-{name}.csv") for name in CSV_OPENINGS}
    for name, file in files.items():
        check_output(file, "a report's table", CSV_OPENINGS[name])
    study = tables.load_study(settings, workspace)
    scored = {path.stem: score_files(settings.dataset.val or Path(), path) for path in others}
    content = {
        "results": tables.headline_rows(study, scored),
        "ablations": tables.ablation_rows(study),
        "subsets": tables.subset_rows(study),
        "training": study.main.history,
        "lengths": tables.length_rows(study),
        "memory": tables.memory_rows(study),
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template(
        "report.html", globals={"axis": _axis, "names": _names, "no_intervals": NO_INTERVALS}
    )
    page = template.render(content, study=study, timelines=timelines(study), charts=_charts(content))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page, "utf-8")
    for name, rows in content.items():
        if rows:
            _write_csv(files[name], rows)
    return content["results"]


def _charts(content: dict[str, tables.Table]) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """Each chart's lines, by name."""
    verbs = [row | {"verbs": int(row["subset"][6])} for row in content["subsets"] if row["subset"].startswith("verbs=")]
    memory = content["memory"]
    return {
        "verbs": {name: [(row["verbs"], row[name]) for row in verbs] for name in tables.RECALLS},
        "loss": {"loss": [(row["epoch"], row["loss"]) for row in content["training"]]},
        "recall": {name: [(row["epoch"], row[name]) for row in content["training"]] for name in tables.RECALLS},
        "memory": {
            row["model"]: [(r["clips"], r["GB"]) for r in memory if r["model"] == row["model"]] for row in memory
        },
    }


def _names(rows: tables.Table) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _axis(top: float) -> list[float]:
    """Round ticks from 0 to at least `top`."""
    unit = 10 ** math.floor(math.log10(max(top, 1e-9) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= top)
    return [round(step * index, 10) for index in range(max(1, math.ceil(top / step)) + 1)]


def _write_csv(path: Path, rows: tables.Table) -> None:
    def as_text(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _names(rows))
        writer.writeheader()
        writer.writerows({name: as_text(value) for name, value in row.items()} for row in rows)
