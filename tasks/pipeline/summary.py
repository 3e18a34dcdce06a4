"""What a pipeline reports: its estimate before a run, and its summary after one."""

from dataclasses import dataclass, field
from typing import Any

from ..engine.demand import Failure
from ..engine.runner import Tally


@dataclass(frozen=True)
class Estimate:
    stage: str
    cached: int
    to_compute: int
    seconds: float
    is_bound: bool = False
    """Whether fewer rows may be needed: some wait for an input, and may then turn out to be stored."""


@dataclass
class Summary:
    build_id: str
    status: str
    tallies: list[Tally]
    failures: list[Failure]
    notes: list[str]
    metrics: list[dict[str, Any]] = field(default_factory=list)
    checkpoint: str | None = None
    problem: str | None = None
    """Why the build failed."""
    oracle: bool = False
    """Whether its priors were made from the true moments."""

    def failures_by_reason(self) -> list[list[Failure]]:
        """Grouped by stage and reason, the largest group first."""
        groups: dict[tuple[str, str], list[Failure]] = {}
        for failure in self.failures:
            groups.setdefault((failure.stage, failure.reason), []).append(failure)
        return sorted(groups.values(), key=len, reverse=True)

    def headline(self, column: str = "value") -> list[dict[str, Any]]:
        return headline(self.metrics, self.oracle, column)


def headline(metrics: list[dict[str, Any]], oracle: bool = False, column: str = "value") -> list[dict[str, Any]]:
    """A row of a manifest's `metrics` for each split and task. `answered NAME` leaves out the unanswered queries."""
    prefixes = {"all": "", "answered": "answered "}
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for metric in metrics:
        if metric["subset"] not in prefixes:
            continue
        prefix = prefixes[metric["subset"]]
        place = {name: metric[name] for name in ("split", "task", "held_out")}
        if oracle:
            place["oracle"] = True
        row = rows.setdefault((metric["split"], metric["task"]), place)
        row[f"{prefix}queries"] = metric["queries"]
        row[prefix + metric["metric"]] = metric[column]
    return list(rows.values())


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h"
