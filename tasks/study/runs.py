"""Finds the stored builds of a config, and says which are out of date.

Builds are compared by three hashes, none of which depends on where the files are: the design (the settings but for the
seed), the data (annotations, videos and subtitles), and the method (prompts, models and code).
"""

import functools
import json
from typing import Any

from ...base.errors import UserError
from ...storage import history, manifests
from ...storage.damage import DamagedError, is_damaged
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..engine.config import without_paths
from ..engine.dataset import Dataset
from ..engine.demand import Demand, Ledger
from ..engine.settings import Settings
from ..engine.stage import Stage
from ..evaluation.scores import Scores
from ..pipeline import graph, manifest
from ..pipeline.build import Build

Table = list[dict[str, Any]]


class Run(Build):
    """A complete build, with what tells whether it may stand in a table beside another."""

    def __init__(self, workspace: Workspace, record: manifests.BuildRecord) -> None:
        super().__init__(workspace, record)
        self.seed = self.settings.train.seed
        self.design = manifest.design_id(without_paths(self.settings))
        self.scores = functools.cache(self._scores)
        self.rows = functools.cache(self._rows)

    @functools.cached_property
    def data(self) -> str:
        return manifest.data_id(self.part("queries"), self.part("videos"))

    @functools.cached_property
    def failed_videos(self) -> list[str]:
        return manifest.failed_videos(self.part("videos"))

    @functools.cached_property
    def experiment(self) -> str:
        return manifest.experiment_id(self.settings, self.part("queries"), self.part("videos"), self.record.method)

    @property
    def history(self) -> Table:
        stored = self.read("train", [self.record.model_key], "history")
        return json.loads(next(iter(stored.values()), "[]"))

    def _rows(self, split: str) -> Table:
        if split not in self.scored_splits:
            return []
        return [row for row in self.part("queries") if row["split"] == split]

    def _scores(self, split: str, task: str) -> Scores | None:
        return self.score(self.rows(split), task)


Seeds = dict[int, Run]
"""Builds that differ in their seed alone."""


class Runs:
    """The complete builds of a data set, newest first."""

    def __init__(self, dataset: str, workspace: Workspace) -> None:
        self.workspace = workspace
        self._records = manifests.records(workspace)
        self.all = [
            Run(workspace, record) for record in self._records if record.dataset == dataset and _is_evaluated(record)
        ]
        self._data_ids: dict[Any, str] = {}

    def of(self, settings: Settings, like: Run | None = None) -> tuple[Seeds, dict[Run, str]]:
        """Each seed's newest build that is up to date, and why the newest of each other seed is not.

        They can be compared with `like` or, without one, with each other.
        """
        design = manifest.design_id(without_paths(settings))
        candidates = [run for run in self.all if run.design == design and run.scored_splits]
        if not candidates:
            return {}, {}
        stages = {name: stage(settings, self.workspace) for name, stage in graph.STAGES.items()}
        data = self._current_data_id(stages, candidates)
        method = manifest.method_id(stages)

        # A build of format 1 has no `method` to check against today's. It counts until a newer one replaces it.
        same_data = [run for run in candidates if run.data == data]
        like = like or _newest_with_method(same_data, method) or _newest_with_method(same_data, None)
        if like and like.record.method is None:
            method = None

        current: Seeds = {}
        stale: dict[int, tuple[Run, str]] = {}
        for run in reversed(candidates):  # Oldest first, so that each seed ends with its newest build.
            if run.data != data:
                stale[run.seed] = run, "other annotations, videos or subtitles"
            elif run.record.method != method:
                stale[run.seed] = run, "other prompts, models or code"
            elif like and run.failed_videos != like.failed_videos:
                stale[run.seed] = run, "other videos failed"
            else:
                current[run.seed] = run
        reasons = {run: reason for run, reason in stale.values() if run.seed not in current}
        return dict(sorted(current.items())), reasons

    def named(self, name: str) -> tuple[Seeds, dict[Run, str]]:
        """Like `of`, for the build with that id, or the builds with that name. The newest says what a name means."""
        record = history.find(self.workspace, name)
        if name == record.name:
            runs = [run for run in self.all if run.record.name == name and run.scored_splits]
        else:
            runs = [run for run in self.all if run.id == record.build_id and run.scored_splits]
        current = {run.seed: run for run in reversed(runs) if run.experiment == runs[0].experiment}
        stale = {run.seed: run for run in reversed(runs) if run.seed not in current}
        reasons = dict.fromkeys(stale.values(), "its name was used again for another run")
        return dict(sorted(current.items())), reasons

    def check_readable(self, after: str) -> None:
        """Raises `DamagedError` if a build that is newer than the id `after` cannot be read."""
        readable_ids = {record.build_id for record in self._records}
        unreadable_ids = self.workspace.list("builds").keys() - readable_ids - {manifests.EMPTY}
        for build_id in sorted(unreadable_ids):
            file = f"builds/{build_id}/build.parquet"
            if build_id > after and is_damaged(self.workspace, file):
                raise DamagedError(self.workspace, file)

    def _current_data_id(self, stages: dict[str, Stage], candidates: list[Run]) -> str:
        """The hash of the data set's files as they are now or, if they are out of reach, as they last were."""
        settings = stages["evaluate"].settings
        key = (settings.dataset, settings.evaluation, stages["embed-videos"].variant)
        if key not in self._data_ids:
            try:
                data = load_dataset(settings, workspace=stages["evaluate"].workspace)
            except UserError:
                for run in candidates:
                    if run.settings.dataset == settings.dataset:
                        return run.data
                raise
            self._data_ids[key] = _data_id(data, stages)
        return self._data_ids[key]


def _is_evaluated(record: manifests.BuildRecord) -> bool:
    return record.kind in ("build", "ablation") and record.status == "complete" and "evaluate" in record.stages


def _newest_with_method(runs: list[Run], method: str | None) -> Run | None:
    return next((run for run in runs if run.record.method == method), None)


def _data_id(data: Dataset, stages: dict[str, Stage]) -> str:
    """The hash that a build would record, from the keys of the videos and subtitles. No row is computed."""
    ledger = Ledger()
    demands = {name: Demand(stage, ledger) for name, stage in stages.items()}
    for name in ("read-subtitles", "embed-videos"):
        demands[name].keys.update(stages[name].bind(data, demands, demands[name]))
    parts = manifest.bindings(data, demands, ledger)
    return manifest.data_id(parts["queries"], parts["videos"])
