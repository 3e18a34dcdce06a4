"""A stored build, read through its manifest."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...base.errors import UserError
from ...storage import history, manifests, views
from ...storage.damage import DamagedError
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.settings import Settings
from ..evaluation import results
from ..evaluation.scores import Scores
from . import graph
from .summary import headline

if TYPE_CHECKING:
    import duckdb

Rows = list[dict[str, Any]]


class Build:
    """`id`, `status`, `metrics` and `sql` are public: `mamba_vmr.flows.run` returns a build."""

    def __init__(self, workspace: Workspace, record: manifests.BuildRecord) -> None:
        self.workspace = workspace
        self.record = record
        self.id = record.build_id
        self.status = record.status
        self._repair_command = "ablate" if record.study else "run"

    @staticmethod
    def find(workspace: Workspace, name: str | None = None) -> "Build":
        """By its id or its run's name. By default the latest."""
        return Build(workspace, history.find(workspace, name) if name else history.latest(workspace))

    def __repr__(self) -> str:
        return f"<{self.status} build {self.record.label} of {self.record.dataset}>"

    @property
    def metrics(self) -> Rows:
        """A row for each split and task, as `run --json` prints them."""
        return headline(self.part("metrics"), bool(self.record.oracle))

    def sql(self, statement: str) -> "duckdb.DuckDBPyRelation":
        """The workspace's views, showing this build."""
        return self._connection.sql(statement)

    @functools.cached_property
    def _connection(self) -> "duckdb.DuckDBPyConnection":
        return views.connect(self.workspace, graph.schemas(), self.id)

    @functools.cached_property
    def settings(self) -> Settings:
        if self.record.kind == "export":
            raise UserError(f"{self.id} is an import of priors, which has no config; `run` one to use them")
        return Settings.model_validate_json(self.record.config)

    @property
    def prompts(self) -> dict[str, str] | None:
        """The text of each prompt file. None if the build is too old to have kept them."""
        return json.loads(self.record.prompts) if self.record.prompts else None

    @functools.cached_property
    def scored_splits(self) -> set[str]:
        return {row["split"] for row in self.part("metrics") if row["task"] == "svmr"}

    def table(self, part: str) -> pa.Table:
        """One part of the manifest."""
        try:
            return manifests.read_part(self.workspace, self.id, part)
        except DamagedError as error:
            raise DamagedError(self.workspace, f"builds/{self.id}/{part}.parquet", self._repair_command) from error

    def part(self, part: str) -> Rows:
        return self.table(part).to_pylist()

    def read(self, stage: str, keys: Sequence[str | None], column: str) -> dict[str, Any]:
        """One column of the stage's rows, by key."""
        cells = open_table(self.workspace, stage).read(filter(None, keys), column)
        self.require(stage, keys)
        return cells

    def score(self, queries: Rows, task: str) -> Scores | None:
        """Of these rows of its `queries`. None if the task was not run."""
        scores = results.scores(self.workspace, queries, task)
        self.require("evaluate", (row[key] for row in queries for key in ("svmr_key", "corpus_key")))
        return scores

    def require(self, stage: str, keys: Iterable[str | None]) -> None:
        """Stop if a row that the build stored is lost. Call it after reading, which may bring damage to light."""
        if self.status != "complete" or stage not in self.record.stages:
            return  # A manifest also lists the keys of rows that are still to be computed.
        table = open_table(self.workspace, stage)
        stored = table.keys()
        lost = {key for key in keys if key and key not in stored}
        if lost:
            lost -= {failure["row_key"] for failure in self.part("failures")}
        if lost and table.first_damaged:
            raise DamagedError(self.workspace, table.first_damaged, self._repair_command)
        if lost:
            place = self.workspace.path(table.folder)
            raise UserError(f"{place} has lost {len(lost)} rows; `mamba-vmr {self._repair_command}` makes them again")
