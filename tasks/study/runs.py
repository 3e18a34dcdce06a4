"""Finds the stored builds of a config. They count by what went into them, wherever its files lay."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from ...base.errors import UserError
from ...storage import manifests
from ...storage.damage import DamagedError, is_damaged
from ...storage.keys import digest
from ...storage.tables import open_table
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..engine.config import without_paths
from ..engine.demand import Demand, Ledger
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..evaluation import results
from ..evaluation.scores import Scores
from ..pipeline import graph, manifest

Table = list[dict[str, Any]]


class Run:
    """A complete build."""

    def __init__(self, workspace: Workspace, record: manifests.BuildRecord) -> None:
        self.workspace, self.record = workspace, record
        self.settings = Settings.model_validate_json(record.config)
        self.seed = self.settings.train.seed
        self.design = manifest.design_id(without_paths(self.settings))
        self.scores = functools.cache(self._scores)
        self._repair = "ablate" if record.study else "run"

    def part(self, name: str) -> Table:
        try:
            return manifests.read_part(self.workspace, self.record.build_id, name).to_pylist()
        except DamagedError as error:
            raise DamagedError(self.workspace, f"builds/{self.record.build_id}/{name}.parquet", self._repair) from error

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

    def rows(self, split: str) -> Table:
        return self._content[1].get(split, [])

    @property
    def data(self) -> str:
        return self._content[0]

    @functools.cached_property
    def unread(self) -> set[str]:
        """The videos that failed, and so were neither trained on nor searched."""
        return {video["video_id"] for video in self.part("videos") if video["status"] == "failed"}

    @functools.cached_property
    def splits(self) -> set[str]:
        """Those that it has figures for."""
        return {row["split"] for row in self.part("metrics") if row["task"] == "svmr"}

    @property
    def history(self) -> Table:
        stored = self.read("train", [self.record.model_key], "history")
        return json.loads(next(iter(stored.values()), "[]"))

    @functools.cached_property
    def _content(self) -> tuple[str, dict[str, Table]]:
        queries = self.part("queries")
        scored = {split: [row for row in queries if row["split"] == split] for split in self.splits}
        return data_id(queries, self.part("videos")), scored

    def _scores(self, split: str, task: str) -> Scores | None:
        found = results.scores(self.workspace, self.rows(split), task)
        self.require("evaluate", (row[key] for row in self.rows(split) for key in ("svmr_key", "corpus_key")))
        return found


Seeds = dict[int, Run]
"""Builds that differ in their seed alone."""


class Runs:
    """The complete builds of a data set, newest first."""

    def __init__(self, dataset: str, workspace: Workspace) -> None:
        self.workspace, self._records = workspace, manifests.records(workspace)
        self.all = [
            Run(workspace, record)
            for record in self._records
            if record.dataset == dataset and record.kind in ("build", "ablation")
            if record.status == "complete" and "evaluate" in record.stages
        ]
        self._present: dict[Any, str] = {}

    def of(self, settings: Settings, like: Run | None = None) -> tuple[Seeds, dict[Run, str]]:
        """Each seed's newest build that is up to date, and why the newest of each other seed is not.

        They can be compared with `like` or, without one, with each other.
        """
        design = manifest.design_id(without_paths(settings))
        if not (alike := [run for run in self.all if run.design == design and run.splits]):
            return {}, {}
        stages = {name: stage(settings, self.workspace) for name, stage in graph.STAGES.items()}
        data, method = self._data(stages, alike), manifest.method_id(stages)
        # What an earlier release built cannot be checked against today's code. It stands until something replaces it.
        usable = [run for run in alike if run.data == data and run.record.method in (method, *manifest.EARLIER)]
        like = like or min(usable, key=lambda run: run.record.method != method, default=None)
        method = like.record.method if like and like.record.method in manifest.EARLIER else method
        current: Seeds = {}
        stale: dict[int, tuple[Run, str]] = {}
        for run in reversed(alike):
            if run.data != data:
                stale[run.seed] = run, "other annotations, videos or subtitles"
            elif run.record.method != method:
                stale[run.seed] = run, "other prompts, models or code"
            elif like and run.unread != like.unread:
                stale[run.seed] = run, "other videos failed"
            else:
                current[run.seed] = run
        return dict(sorted(current.items())), dict(found for seed, found in stale.items() if seed not in current)

    def named(self, name: str) -> tuple[Seeds, dict[Run, str]]:
        """Like `of`, for the builds with that name. The newest says what it stands for."""
        runs = [run for run in self.all if run.record.name == name and run.splits]
        kinds = {run: (run.design, run.data, run.record.method, run.unread) for run in runs}
        current = {run.seed: run for run in reversed(runs) if kinds[run] == kinds[runs[0]]}
        stale = {run.seed: run for run in reversed(runs) if run.seed not in current}
        return dict(sorted(current.items())), dict.fromkeys(stale.values(), "its name was used again for another run")

    def check_readable(self, after: str) -> None:
        """A build that cannot be read matters if it is newer than `after`."""
        for build_id in sorted(self.workspace.list("builds").keys() - {record.build_id for record in self._records}):
            if manifests.EMPTY != build_id > after and is_damaged(self.workspace, f"builds/{build_id}/build.parquet"):
                raise DamagedError(self.workspace, f"builds/{build_id}/build.parquet")

    def _data(self, stages: dict[str, Stage], alike: list[Run]) -> str:
        """Of the files as they are now or, where they are out of reach, as they last were."""
        settings = stages["evaluate"].settings
        if (key := (settings.dataset, settings.evaluation, stages["embed-videos"].variant)) not in self._present:
            try:
                data, ledger = load_dataset(settings, True, None), Ledger()
            except UserError:
                if last := next((run for run in alike if run.settings.dataset == settings.dataset), None):
                    return last.data
                raise
            bound = {name: Demand(stage, ledger) for name, stage in stages.items()}
            for name in ("read-subtitles", "embed-videos"):
                bound[name].keys.update(stages[name].bind(data, bound, bound[name]))
            parts = manifest.bindings(data, bound, ledger)
            self._present[key] = data_id(parts["queries"], parts["videos"])
        return self._present[key]


def data_id(queries: Table, videos: Table) -> str:
    """A hash of every split's annotations, and of the content of the videos and subtitles."""
    return digest(
        [[row[name] for name in ("split", "query_id", "query", "video_id", "spans", "type")] for row in queries],
        [[row[name] for name in ("video_id", "features_key", "subtitles_key")] for row in videos],
    )
