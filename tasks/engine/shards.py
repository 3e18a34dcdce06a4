"""A shard: the rows that one task computes and commits as one file."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from ...base.errors import RowError
from ...storage.tables import open_table, schema_of
from . import residents
from .stage import Failure, Row, Stage

OnRow = Callable[..., None]
"""Called when a row is finished, or with the share of a slow row that is done."""

FAILURES = "failures"
FAILURE_SCHEMA = schema_of(
    {"failure": pa.struct(dict.fromkeys(["stage", "subject", "reason", "message"], pa.string()))}
)
"""Permanent failures, which are not tried again until their input changes."""


@dataclass
class Outcome:
    rows: int
    computed: int = 0
    seconds: float = 0.0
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
        missing = stage.missing((row.key for row in self.rows), stage.table.recent_keys())
        rows = [row for row in self.rows if row.key in missing]
        finished, started = [], time.perf_counter()
        residents.release(keep=stage.family())
        stage.on_share = on_row
        try:
            for row, result in zip(rows, stage.compute(rows) if rows else (), strict=True):
                if isinstance(result, RowError):
                    failure = Failure(stage.name, row.key, row.subject, result.reason, str(result), result.permanent)
                    outcome.failures.append(failure)
                else:
                    finished.append({"key": row.key, "variant": stage.variant, **result})
                if on_row:
                    on_row()
        finally:
            stage.on_share = None
            # Also after Ctrl-C or an error, so that finished rows are kept.
            outcome.seconds = time.perf_counter() - started
            if finished:
                seconds = outcome.seconds / (len(finished) + len(outcome.failures))
                stage.table.commit([row | {"seconds": seconds} for row in finished], stage.schema())
        if permanent := [failure for failure in outcome.failures if failure.permanent]:
            rows = [{"key": failure.row_key, "failure": dataclasses.asdict(failure)} for failure in permanent]
            open_table(stage.workspace, FAILURES).commit(rows, FAILURE_SCHEMA)
        outcome.computed = len(finished)
        return outcome


class Executor:
    """Runs shards one after another in this process. Flows put Prefect tasks and Dask in its place."""

    workers = 1

    def run(self, shards: Iterable[Shard], on_row: OnRow) -> Iterator[Outcome]:
        """Outcomes in any order. `shards` is drawn only as workers come free; calling `on_row` is optional."""
        return (shard.run(on_row) for shard in shards)
