"""The one runner: find the missing keys, cut them into shards, compute, commit, count."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...storage.tables import open_table
from .demand import BLOCKED, PENDING, Demand, Failure, Ledger, Row
from .executors import Executor
from .shards import FAILURES, Outcome, Shard
from .stage import Stage

K = TypeVar("K", bound=Hashable)
SHARD_SECONDS = 360
OUTAGE_ROWS = 20
"""When this many rows in a row fail for a passing reason, something is down, and the rest are left for the next run."""
SET_ASIDE = "{} was damaged; it is now in quarantine/, and what it held is made again"


@dataclass
class Tally:
    """One stage's rows in one build."""

    stage: str
    cached: int = 0
    computed: int = 0
    failed: int = 0
    blocked: int = 0
    waiting: int = 0
    """Rows whose input is still to be computed."""
    seconds: float = 0.0
    """Spent on computing, summed over the workers."""
    todo: list[Row] = field(default_factory=list, repr=False)

    @property
    def left(self) -> int:
        return len(self.todo) + self.waiting

    def add(self, outcome: Outcome) -> None:
        self.computed += outcome.computed
        self.failed += len(outcome.failures)
        self.cached += outcome.rows - outcome.computed - len(outcome.failures)  # Another run stored them meanwhile.
        self.seconds += outcome.seconds

    def counts(self) -> dict[str, str | int]:
        return {name: getattr(self, name) for name in ("stage", "cached", "computed", "failed", "blocked", "left")}


class Observer:
    """Told how a run goes. The terminal and Prefect each show it their way."""

    def note(self, message: str) -> None:
        pass

    def start(self, stage: str, rows: int) -> None:
        pass

    def advance(self, stage: str, done: float, doing: str = "") -> None:
        pass


def survey(stage: Stage, demand: Demand, ledger: Ledger, retry_failed: bool = False) -> Tally:
    """Sort the rows in `demand` into those stored, those known to fail and those to compute."""
    tally = Tally(stage.name, blocked=len(demand.unready_rows[BLOCKED]), waiting=len(demand.unready_rows[PENDING]))
    unknown = demand.rows.keys() - ledger.done
    missing = stage.missing(unknown, stage.table.keys()) if unknown else set()
    ledger.done |= unknown - missing
    tally.cached = len(demand.rows) - len(missing)
    if not missing:
        return tally
    stored_failures = {} if retry_failed else _stored_failures(stage, missing)
    for key, row in demand.rows.items():
        if key in stored_failures:
            fields = stored_failures[key] | {"subject": row.subject}
            ledger.failed[key] = Failure(**fields, row_key=key, permanent=True)
            tally.failed += 1
        elif key in missing:
            tally.todo.append(row)
    return tally


def _stored_failures(stage: Stage, keys: set[str]) -> dict[str, dict[str, str]]:
    """By the key of the row that failed."""
    row_keys = {stage.failure_key(key): key for key in keys}
    failures = open_table(stage.workspace, FAILURES).read(row_keys, "failure")
    return {row_keys[failure_key]: failure for failure_key, failure in failures.items()}


def seconds_per_row(stage: Stage) -> float:
    return stage.measured_seconds() or stage.typical_seconds()


def shard_rows(seconds: float, stage: Stage | type[Stage]) -> int:
    """How many rows of `seconds` each make a few minutes of work."""
    return max(1, min(round(SHARD_SECONDS / seconds), stage.most_rows))


def compute(
    stage: Stage, tally: Tally, ledger: Ledger, executor: Executor, observer: Observer, budget_s: float = math.inf
) -> None:
    """Compute `tally.todo`, or as much of it as fits in `budget_s`. What is not reached stays in `todo`."""
    rows = tally.todo
    estimated_row_s = seconds_per_row(stage)
    sent_rows = finished_rows = shown_rows = failed_in_a_row = timed_rows = 0
    timed_s = 0.0

    def shards() -> Iterator[Shard]:
        nonlocal sent_rows
        while sent_rows < len(rows) and failed_in_a_row < OUTAGE_ROWS:
            row_s = timed_s / timed_rows if tally.computed and timed_rows else estimated_row_s
            row_s = max(row_s, 1e-9)
            rows_per_worker = math.ceil(len(rows) / executor.workers)
            size = stage.settings.run.shard_rows or min(shard_rows(row_s, stage), rows_per_worker)
            affordable_rows = (budget_s - tally.seconds) / row_s - (sent_rows - finished_rows)
            if affordable_rows < 1:
                return
            shard = Shard(stage, rows[sent_rows : sent_rows + int(min(size, affordable_rows))])
            sent_rows += len(shard.rows)
            yield shard

    def on_progress(share: float | None = None, doing: str = "") -> None:
        nonlocal shown_rows
        if share is None:  # A row is finished.
            shown_rows = min(shown_rows + 1, sent_rows)
        observer.advance(stage.name, shown_rows + min(share or 0, 0.99), doing)

    observer.start(stage.name, len(rows))
    for outcome in executor.run(shards(), on_progress):
        tally.add(outcome)
        ledger.failed.update((failure.row_key, failure) for failure in outcome.failures)
        timed_rows += len(outcome.times)
        timed_s += sum(outcome.times)
        passing_failures = sum(not failure.permanent for failure in outcome.failures)
        failed_in_a_row = failed_in_a_row + outcome.rows if passing_failures == outcome.rows else 0
        stage.table.merge_small()
        finished_rows += outcome.rows
        shown_rows = finished_rows
        observer.advance(stage.name, shown_rows)
    ledger.done.update(row.key for row in rows[:sent_rows] if row.key not in ledger.failed)
    tally.todo = rows[sent_rows:]


def ensure(
    stage: Stage, inputs: Mapping[K, Any], ask: Callable[[Demand, Any], str], observer: Observer
) -> tuple[dict[K, str], dict[K, Failure]]:
    """Compute the rows of `inputs` that are missing. Returns the keys of those that are stored, and the failures."""
    ledger = Ledger()
    demand = Demand(stage, ledger)
    keys = {name: ask(demand, input) for name, input in inputs.items()}
    tally = survey(stage, demand, ledger)
    if tally.todo:
        stage.workspace.hashes.save()
        compute(stage, tally, ledger, Executor(), observer)
    for file in stage.table.tidy():
        observer.note(SET_ASIDE.format(file))
    stored = {name: key for name, key in keys.items() if key in ledger.done}
    failures = {name: ledger.failed[key] for name, key in keys.items() if key in ledger.failed}
    return stored, failures


def ensure_one(stage: Stage, ask: Callable[[Demand], str], observer: Observer | None = None) -> str | Failure:
    """The key that `ask` adds to a demand, once its row is stored, or else why it cannot be."""
    stored, failures = ensure(stage, {"row": None}, lambda demand, _: ask(demand), observer or Observer())
    return failures["row"] if failures else stored["row"]
