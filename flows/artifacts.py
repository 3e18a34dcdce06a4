"""What a run shows in Prefect's page: progress, tables and the diff. A title begins with its build, as cards cut it."""

import re
import time
from datetime import timedelta
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from ..tasks.engine.demand import Failure
from ..tasks.engine.runner import Observer
from ..tasks.pipeline.build import Build
from ..tasks.pipeline.run import Pipeline
from ..tasks.pipeline.summary import Summary
from ..tasks.study import documents
from ..tasks.study.diff import compare
from ..tasks.study.diff_tables import diff_sheets

UPDATE_EVERY_S = 15
SUBJECTS_SHOWN = 20


class RunObserver(Observer):
    """Shows rows done, rate and time left in the Prefect run, and passes everything on to `terminal`."""

    def __init__(self, terminal: Observer | None = None) -> None:
        self._terminal = terminal or Observer()
        self._log = get_run_logger()
        self.build = ""
        """Which of the run's builds is under way, as `build_title` gives it."""

    def note(self, message: str) -> None:
        self._log.info("%s", message)
        self._terminal.note(message)

    def start(self, stage: str, rows: int) -> None:
        self._rows = rows
        self._started = self._updated = time.monotonic()
        self._doing = ""
        self._artifact: Any = create_progress_artifact(
            0, description=_plain(f"{self.build}: {stage}: 0 of {rows} rows")
        )
        self._terminal.start(stage, rows)

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        self._terminal.advance(stage, done, doing)
        is_news = doing not in ("", self._doing)
        self._doing = doing or self._doing
        is_due = done and (time.monotonic() - self._updated > UPDATE_EVERY_S or done == self._rows)
        if not (is_news or is_due):
            return
        rate = done / max(time.monotonic() - self._started, 1e-3)
        progress = self._doing or f"{int(done)} of {self._rows} rows, {rate:.3g} rows/s"
        if rate:
            progress += f", {timedelta(seconds=round((self._rows - done) / rate))} left"
        text = f"{self.build}: {stage}: {progress}"
        self._log.info("%s", text)
        update_progress_artifact(self._artifact, 100 * done / self._rows, description=_plain(text))
        self._updated = time.monotonic()


def build_title(pipeline: Pipeline) -> str:
    settings = pipeline.settings
    variant = pipeline.labels["variant"] or pipeline.labels["name"] or settings.model.preset
    if settings.prior.is_oracle:
        variant += " (oracle)"
    return f"{variant}, seed {settings.train.seed}, {settings.dataset.name}"


def publish_table(key: str, title: str, rows: list[dict[str, Any]]) -> None:
    create_table_artifact(rows, key, _plain(title))


def publish_summary(summary: Summary, title: str) -> None:
    publish_table("stages", f"{title}: rows by stage", [tally.counts() for tally in summary.tallies])
    publish_table("failures", f"{title}: failures by reason", list(map(_failed_rows, summary.failures_by_reason())))
    if headline := summary.headline():
        publish_table("metrics", f"{title}: metrics, in percent", headline)


def publish_diff(before: Build, after: Build, title: str) -> None:
    if before.id == after.id:
        text = f"Nothing has changed since build {after.id}."
    else:
        diff = compare(before, after)
        heading = f"From build {before.record.label} to {after.record.label}."
        paragraphs = [documents.escape_markdown(note) for note in (heading, *diff.notes)]
        text = "\n\n".join([*paragraphs, documents.to_markdown(diff_sheets(diff))])
    create_markdown_artifact(text, "diff", _plain(f"{title}: what changed"))


def _failed_rows(group: list[Failure]) -> dict[str, Any]:
    first = group[0]
    which = ", ".join(failure.subject for failure in group[:SUBJECTS_SHOWN])
    if len(group) > SUBJECTS_SHOWN:
        which += f", and {len(group) - SUBJECTS_SHOWN} more in the view `failures`"
    return {"stage": first.stage, "reason": first.reason, "rows": len(group), "which": which, "message": first.message}


def _plain(text: str) -> str:
    """Prefect reads a description as Markdown."""
    return re.sub(r"[\\`*_\[\]<>]", r"\\\g<0>", text)
