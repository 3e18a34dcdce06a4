"""Finds the stored builds of a config and of its ablations."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from ...base.errors import UserError
from ...storage import manifests
from ...storage.damage import DamagedError, is_damaged
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..engine.config import without_paths
from ..engine.settings import Settings
from ..evaluation import results
from ..evaluation.scores import Scores
from ..pipeline import graph
from ..pipeline.manifest import config_id, query_row
from ..pipeline.run import Pipeline
from .ablation import FULL, variants

Table = list[dict[str, Any]]


class Run:
    """A stored build's results on the validation split."""

    def __init__(self, workspace: Workspace, record: manifests.BuildRecord) -> None:
        self.workspace, self.record = workspace, record
        self.scores = functools.cache(self._scores)
        self._repair = "ablate" if record.study else "run"

    def part(self, name: str) -> Table:
        try:
            return manifests.read_part(self.workspace, self.record.build_id, name).to_pylist()
        except (pa.ArrowInvalid, OSError) as error:
            if is_damaged(self.workspace, file := f"builds/{self.record.build_id}/{name}.parquet"):
                raise DamagedError(self.workspace, file, self._repair) from error
            raise

    def read(self, stage: str, keys: Sequence[str | None], column: str) -> dict[str, Any]:
        found = open_table(self.workspace, stage).read(filter(None, keys), column)
        self.require(stage, keys)
        return found

    def require(self, stage: str, keys: Iterable[str | None]) -> None:
        """Stop if a row that the build stored is lost. Call it after reading, which may bring damage to light."""
        table = open_table(self.workspace, stage)
        lost = set(filter(None, keys)) - table.keys()
        if lost and (lost := lost - {failure["row_key"] for failure in self.part("failures")}):
            if file := table.first_damaged:
                raise DamagedError(self.workspace, file, self._repair)
            place = self.workspace.path(table.folder)
            raise UserError(f"{place} has lost {len(lost)} rows; `mamba-vmr {self._repair}` makes them again")

    def _scores(self, task: str) -> tuple[Scores, Table] | None:
        found = results.scores(self.workspace, self.rows, task)
        self.require("evaluate", (row[results.PLACES[task][0]] for row in self.rows))
        return found

    @functools.cached_property
    def rows(self) -> Table:
        return [row for row in self.part("queries") if row["split"] == "val"]

    @functools.cached_property
    def is_scored(self) -> bool:
        return any((row["split"], row["task"]) == ("val", "svmr") for row in self.part("metrics"))

    @functools.cached_property
    def settings_id(self) -> str:
        return config_id(without_paths(Settings.model_validate_json(self.record.config)))

    @property
    def svmr(self) -> tuple[Scores, Table]:
        """Every run in a study has these."""
        found = self.scores("svmr")
        assert found is not None
        return found

    @property
    def inputs(self) -> list[tuple]:
        return [(row["query_id"], row["query"], row["video_id"], row["spans"], row["status"]) for row in self.rows]

    @property
    def history(self) -> Table:
        stored = self.read("train", [self.record.model_key], "history")
        return json.loads(next(iter(stored.values()), "[]"))


def find_runs(settings: Settings, workspace: Workspace) -> tuple[Run, dict[str, list[Run]]]:
    """The config's own run and, for each variant, a run for each seed."""
    records = manifests.records(workspace)
    stored = [
        Run(workspace, record)
        for record in records
        if record.kind in ("build", "ablation") and record.status == "complete" and "evaluate" in record.stages
    ]
    stored = [run for run in stored if run.record.dataset == settings.dataset.name]
    own, newest = config_id(settings), {}
    twins = _twins(settings, workspace, stored)
    studies = {own} | {run.record.config_id for run in twins}
    for run in stored:
        is_own = run.record.study in studies if run.record.study else run.record.config_id == own or run in twins
        if is_own and (run.record.variant, run.settings_id) not in newest and run.is_scored:
            newest[run.record.variant, run.settings_id] = run
    unvaried = [run for run in newest.values() if run.record.variant in (None, FULL)]
    # A build that cannot be read matters if it may be the config's newest.
    for build_id in sorted(workspace.list("builds").keys() - {record.build_id for record in records}):
        later = not unvaried or manifests.EMPTY != build_id > unvaried[0].record.build_id
        if later and is_damaged(workspace, file := f"builds/{build_id}/build.parquet"):
            raise DamagedError(workspace, file)
    if not unvaried:
        for table in (open_table(workspace, name) for name in graph.STAGES):
            if file := table.first_damaged:  # Without its rows, a copied project's keys are unknown.
                raise DamagedError(workspace, file)
        raise UserError(
            "this config has no results on a validation split yet; `run` or `ablate` it, with the same --set"
        )
    main = next((run for run in unvaried if run.record.kind == "build"), unvaried[0])
    main = main if main.inputs == unvaried[0].inputs else unvaried[0]
    runs = defaultdict(list)
    for run in newest.values():
        # Ablations on queries that have since changed cannot be compared.
        if run.record.variant in variants() and run.inputs == main.inputs:
            runs[run.record.variant].append(run)
    return main, {name: runs[name] or [main] for name in variants() if runs[name] or name == FULL}


def _twins(settings: Settings, workspace: Workspace, stored: list[Run]) -> list[Run]:
    """The config's runs from where its files lay before: the same settings but for paths, bound to the same keys."""
    own, settings_id = config_id(settings), config_id(without_paths(settings))
    alike = [run for run in stored if run.record.variant in (None, FULL) and run.settings_id == settings_id]
    if not (elsewhere := [run for run in alike if run.record.config_id != own]):
        return []
    here = next((run.rows for run in alike if run.record.config_id == own and run.is_scored), None)
    if not here:
        pipeline = Pipeline(settings, workspace)
        here = [query_row(item, pipeline.bound) for item in pipeline.data.annotated if item.split == "val"]
    bound = _bound(here)
    return [run for run in elsewhere if _bound(run.rows) == bound]


def _bound(rows: Table) -> list[tuple]:
    """A prediction's key hashes all that went into it, the training examples included."""
    return [
        (row["query_id"], row["svmr_key"], row["corpus_key"], row["type"], [list(span) for span in row["spans"]])
        for row in rows
    ]
