"""The one runner: find the missing keys, cut them into shards, compute, commit, count."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...storage.tables import open_table
from .demand import BLOCKED, PENDING, Demand, Failure, Ledger, Row
from .executors import Executor
from .shards import FAILURES, Shard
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
    filed = {} if retry_failed else {stage.failure_key(key): key for key in missing}
    known = {filed[key]: cell for key, cell in open_table(stage.workspace, FAILURES).read(filed, "failure").items()}
    ledger.done |= unknown - missing
    tally.cached = len(demand.rows) - len(missing)
    for key, row in demand.rows.items() if missing else ():
        if key in known:
            ledger.failed[key] = Failure(**known[key] | {"subject": row.subject}, row_key=key, permanent=True)
            tally.failed += 1
        elif key in missing:
            tally.todo.append(row)
    return tally


def seconds_per_row(stage: Stage) -> float:
    return stage.measured_seconds() or stage.typical_seconds()


def shard_rows(seconds: float, stage: Stage | type[Stage]) -> int:
    """How many rows of `seconds` each make a few minutes of work."""
    return max(1, min(round(SHARD_SECONDS / seconds), stage.most_rows))


def compute(
    stage: Stage, tally: Tally, ledger: Ledger, executor: Executor, observer: Observer, budget_s: float = math.inf
) -> None:
    """Compute `tally.todo`, or as much of it as fits in `budget_s`. What is not reached stays in `todo`."""
    rows, estimate = tally.todo, seconds_per_row(stage)
    sent = finished = shown = outage = timed = 0
    timed_s = 0.0

    def shards() -> Iterator[Shard]:
        nonlocal sent
        while sent < len(rows) and outage < OUTAGE_ROWS:
            pace = max(timed_s / timed if tally.computed and timed else estimate, 1e-9)
            size = stage.settings.run.shard_rows or min(
                shard_rows(pace, stage), math.ceil(len(rows) / executor.workers)
            )
            affordable = (budget_s - tally.seconds) / pace - (sent - finished)
            if affordable < 1:
                return
            shard = Shard(stage, rows[sent : sent + int(min(size, affordable))])
            sent += len(shard.rows)
            yield shard

    def on_row(share: float | None = None, doing: str = "") -> None:
        nonlocal shown
        shown = min(shown + (share is None), sent)
        observer.advance(stage.name, shown + min(share or 0, 0.99), doing)

    observer.start(stage.name, len(rows))
    for outcome in executor.run(shards(), on_row):
        finished += outcome.rows
        tally.computed += outcome.computed
        tally.failed += len(outcome.failures)
        tally.cached += outcome.rows - outcome.computed - len(outcome.failures)
        tally.seconds += outcome.seconds
        timed, timed_s = timed + len(outcome.times), timed_s + sum(outcome.times)
        stage.table.merge_small()
        ledger.failed.update((failure.row_key, failure) for failure in outcome.failures)
        passing = sum(not failure.permanent for failure in outcome.failures)
        outage = outage + passing if passing == outcome.rows else 0
        shown = finished
        observer.advance(stage.name, shown)
    ledger.done.update(row.key for row in rows[:sent] if row.key not in ledger.failed)
    tally.todo = rows[sent:]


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
    done = {name: key for name, key in keys.items() if key in ledger.done}
    return done, {name: ledger.failed[key] for name, key in keys.items() if key in ledger.failed}
