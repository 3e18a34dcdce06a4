"""A shard: the rows that one task computes and commits."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from ...base.errors import RowError
from ...storage.tables import FILE_BYTES, open_table, schema_of
from . import pieces, residents
from .demand import Failure, Hashed, Row
from .executors import OnProgress
from .stage import Result, Stage, file_state

FAILURES = "failures"
"""The table of permanent failures, which are not tried again until their input changes."""
FAILURE_SCHEMA = schema_of(
    {"failure": pa.struct(dict.fromkeys(["stage", "subject", "reason", "message"], pa.string()))}
)
SLOW_ROW_S = 4
"""Beside quicker rows, imports and first calls weigh so much that a process's first row is left untimed."""


class Finished(NamedTuple):
    row: Row
    result: Result
    seconds: float | None = None
    """None if it was not timed."""


@dataclass
class Outcome:
    rows: int
    computed: int = 0
    seconds: float = 0.0
    """Start-up included."""
    times: list[float] = field(default_factory=list)
    """Of the rows that were timed, without start-up."""
    failures: list[Failure] = field(default_factory=list)


class Shard:
    """Not a dataclass, because Prefect would search every row of one for futures."""

    def __init__(self, stage: Stage, rows: list[Row]) -> None:
        self.stage = stage
        self.rows = rows

    def __repr__(self) -> str:
        return f"{len(self.rows)} rows of {self.stage.name}"

    def run(self, on_progress: OnProgress | None = None) -> Outcome:
        """Safe to repeat: rows that an earlier attempt or another run committed are not computed again.

        `on_progress` is called without arguments when a row is finished. A slow row also calls it with the share that
        is done and, if it likes, a few words on what it is doing.
        """
        stage = self.stage
        stored = stage.table.recent_keys()
        missing = stage.missing((row.key for row in self.rows), stored)
        replacing = {key for key in missing if key in stored}
        rows = [_with_current_state(stage, row) for row in self.rows if row.key in missing]
        residents.release(keep=stage.family())

        outcome = Outcome(len(self.rows))
        uncommitted: list[Finished] = []
        started = time.perf_counter()
        total_s = uncommitted_s = 0.0
        stage.on_share = on_progress
        try:
            for count, finished in enumerate(_compute(stage, rows), 1):
                uncommitted.append(finished)
                total_s += finished.seconds or 0
                uncommitted_s += finished.seconds or 0
                # The rows of a batch arrive at once, so each also counts as the mean time, and so does the next.
                at_risk_s = max(uncommitted_s, (len(uncommitted) + 1) * total_s / count)
                if at_risk_s >= stage.commit_every_s:
                    batch, uncommitted, uncommitted_s = uncommitted, [], 0.0
                    commit(stage, batch, outcome, replacing)
                if on_progress:
                    on_progress()
        finally:
            stage.on_share = None
            commit(stage, uncommitted, outcome, replacing)  # Also after Ctrl-C or an error.
        outcome.seconds = time.perf_counter() - started
        return outcome


def commit(stage: Stage, batch: list[Finished], outcome: Outcome, replacing: Container[str] = ()) -> None:
    """Store the rows and the permanent failures, and count them in `outcome`."""
    # Rows that are computed side by side finish in bursts, so each is given the mean time.
    times = [finished.seconds for finished in batch if finished.seconds is not None]
    mean_s = sum(times) / len(times) if times else None
    rows, failures = [], []
    for row, result, _ in batch:
        if isinstance(result, RowError):
            failures.append(Failure(stage.name, row.key, row.subject, result.reason, str(result), result.permanent))
        else:
            file_bytes = sum(map(stage.workspace.size, stage.files(row.key))) or None
            common = {"key": row.key, "variant": stage.variant, "seconds": mean_s, FILE_BYTES: file_bytes}
            rows.append(common | result._asdict())
    if rows:
        stage.table.commit(rows, stage.schema(), replacing)
    failure_rows = [
        {"key": stage.failure_key(failure.row_key), "failure": dataclasses.asdict(failure)}
        for failure in failures
        if failure.permanent
    ]
    if failure_rows:
        open_table(stage.workspace, FAILURES).commit(failure_rows, FAILURE_SCHEMA)
    if batch:
        pieces.discard_finished(stage.workspace)
    outcome.computed += len(rows)
    outcome.failures += failures
    outcome.times += times


def change_in(file: Hashed) -> RowError | None:
    """What came of a file that is no longer as it was hashed says nothing about the content that the key stands for."""
    state = file_state(file.path)
    if state is None:
        return RowError("unreadable", "the file is gone, or cannot be reached", permanent=False)
    if state != file.state:
        return RowError("changed", "the file changed while it was read", permanent=False)
    return None


def _compute(stage: Stage, rows: list[Row]) -> Iterator[Finished]:
    def clock() -> float:
        return time.perf_counter() - residents.startup_seconds()

    needs_warm_up = stage.variant not in residents.warm and stage.typical_seconds() < SLOW_ROW_S
    batches = [rows[:1], rows[1:]] if needs_warm_up else [rows]
    results = itertools.chain.from_iterable(stage.compute(batch) for batch in batches if batch)
    before = clock()
    for row, result in zip(rows, results, strict=True):
        seconds = max(clock() - before, 0)
        before = clock()
        residents.warm.add(stage.variant)
        is_warm_up = needs_warm_up and row is rows[0]
        change = change_in(row.file) if row.file else None
        yield Finished(row, change or result, None if is_warm_up else seconds)


def _with_current_state(stage: Stage, row: Row) -> Row:
    """A file that was only touched since, or this machine's own copy of it, has another state but the same content."""
    if row.file is None:
        return row
    state = file_state(row.file.path)
    with contextlib.suppress(OSError):
        if state != row.file.state and stage.workspace.hashes.of(row.file.path) == row.file.content:
            return row._replace(file=row.file._replace(state=state))
    return row
