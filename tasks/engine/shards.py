"""A shard: the rows that one task computes and commits."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from ...base.errors import RowError
from ...storage.tables import FILE_BYTES, open_table, schema_of
from . import residents
from .demand import Failure, Hashed, Row
from .stage import Result, Stage, file_state

OnRow = Callable[..., None]
"""Called when a row is finished, or with the share of a slow row that is done and a few words on it."""

Timed = tuple[Row, Result, float | None]

FAILURES = "failures"
FAILURE_SCHEMA = schema_of(
    {"failure": pa.struct(dict.fromkeys(["stage", "subject", "reason", "message"], pa.string()))}
)
"""Permanent failures, which are not tried again until their input changes."""
SLOW_ROW_S = 4
"""Beside quicker rows, imports and first calls weigh so much that a process's first row is left untimed."""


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
        self.stage, self.rows = stage, rows

    def __repr__(self) -> str:
        return f"{len(self.rows)} rows of {self.stage.name}"

    def run(self, on_row: OnRow | None = None) -> Outcome:
        """Safe to repeat: rows that an earlier attempt or another run committed are not computed again."""
        stage, outcome = self.stage, Outcome(len(self.rows))
        stored = stage.table.recent_keys()
        missing = stage.missing((row.key for row in self.rows), stored)
        rows = [row for row in self.rows if row.key in missing]
        replacing = {key for key in missing if key in stored}
        rows = [row._replace(file=_rehashed(stage, row.file)) if row.file else row for row in rows]
        residents.release(keep=stage.family())
        finished: list[Timed] = []
        started, total_s, at_risk_s = time.perf_counter(), 0.0, 0.0
        stage.on_share = on_row
        try:
            for count, (row, result, seconds) in enumerate(_timed(stage, rows), 1):
                finished.append((row, _unless_changed(row, result), seconds))
                total_s, at_risk_s = total_s + (seconds or 0), at_risk_s + (seconds or 0)
                # The rows of a batch arrive at once, so each also counts as the mean time, and so does the next.
                if max(at_risk_s, (len(finished) + 1) * total_s / count) >= stage.commit_every_s:
                    batch, finished, at_risk_s = finished, [], 0.0
                    self._commit(batch, replacing, outcome)
                if on_row:
                    on_row()
        finally:
            stage.on_share = None
            self._commit(finished, replacing, outcome)  # Also after Ctrl-C or an error.
        outcome.seconds = time.perf_counter() - started
        return outcome

    def _commit(self, finished: list[Timed], replacing: set[str], outcome: Outcome) -> None:
        """Rows that are computed side by side finish in bursts, so each is given the mean time."""
        times = [seconds for _, _, seconds in finished if seconds is not None]
        mean_s = sum(times) / len(times) if times else None
        stage, rows, failures = self.stage, [], []
        for row, result, _ in finished:
            if isinstance(result, RowError):
                failures.append(Failure(stage.name, row.key, row.subject, result.reason, str(result), result.permanent))
            else:
                common = {"key": row.key, "variant": stage.variant, "seconds": mean_s}
                size = sum(map(stage.workspace.size, stage.files(row.key))) or None
                rows.append(common | result._asdict() | {FILE_BYTES: size})
        if rows:
            stage.table.commit(rows, stage.schema(), replacing)
        if permanent := [failure for failure in failures if failure.permanent]:
            filed = [{"key": stage.failure_key(f.row_key), "failure": dataclasses.asdict(f)} for f in permanent]
            open_table(stage.workspace, FAILURES).commit(filed, FAILURE_SCHEMA)
        outcome.computed += len(rows)
        outcome.failures += failures
        outcome.times += times


def _timed(stage: Stage, rows: list[Row]) -> Iterator[Timed]:
    def clock() -> float:
        return time.perf_counter() - residents.startup_seconds()

    untimed = int(stage.variant not in residents.warm and stage.typical_seconds() < SLOW_ROW_S)
    results = itertools.chain.from_iterable(map(stage.compute, filter(None, [rows[:untimed], rows[untimed:]])))
    before = clock()
    for number, (row, result) in enumerate(zip(rows, results, strict=True)):
        seconds, before = clock() - before, clock()
        residents.warm.add(stage.variant)
        yield row, result, max(seconds, 0) if number >= untimed else None


def _rehashed(stage: Stage, file: Hashed) -> Hashed:
    """A file that was only touched since, or this machine's own copy of it, has another state but the same content."""
    with contextlib.suppress(OSError):
        if (state := file_state(file.path)) != file.state and stage.workspace.hashes.of(file.path) == file.content:
            return file._replace(state=state)
    return file


def _unless_changed(row: Row, result: Result) -> Result:
    """What came of a file that is no longer as it was hashed says nothing about the content that the key stands for."""
    if row.file is None:
        return result
    if (state := file_state(row.file.path)) is None:
        return RowError("unreadable", "the file is gone, or cannot be reached", permanent=False)
    if state != row.file.state:
        return RowError("changed", "the file changed while it was read", permanent=False)
    return result


class Executor:
    """Runs shards one after another in this process. Flows put Prefect tasks and Dask in its place."""

    workers = 1

    def run(self, shards: Iterable[Shard], on_row: OnRow) -> Iterator[Outcome]:
        """Outcomes in any order. `shards` is drawn only as workers come free; calling `on_row` is optional."""
        return (shard.run(on_row) for shard in shards)
