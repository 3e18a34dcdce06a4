"""Finds the stored builds of a config. They count by what went into them, wherever its files lay."""

import functools
import json
from typing import Any

from ...base.errors import UserError
from ...storage import history, manifests
from ...storage.damage import DamagedError, is_damaged
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..engine.config import without_paths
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
        return [row for row in self.part("queries") if row["split"] == split] if split in self.scored_splits else []

    def _scores(self, split: str, task: str) -> Scores | None:
        return self.score(self.rows(split), task)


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
        if not (alike := [run for run in self.all if run.design == design and run.scored_splits]):
            return {}, {}
        stages = {name: stage(settings, self.workspace) for name, stage in graph.STAGES.items()}
        data, method = self._data(stages, alike), manifest.method_id(stages)
        # A build of format 1 has no `method` to check against today's. It stands until something replaces it.
        usable = [run for run in alike if run.data == data and run.record.method in (method, None)]
        like = like or min(usable, key=lambda run: run.record.method != method, default=None)
        method = None if like and like.record.method is None else method
        current: Seeds = {}
        stale: dict[int, tuple[Run, str]] = {}
        for run in reversed(alike):
            if run.data != data:
                stale[run.seed] = run, "other annotations, videos or subtitles"
            elif run.record.method != method:
                stale[run.seed] = run, "other prompts, models or code"
            elif like and run.failed_videos != like.failed_videos:
                stale[run.seed] = run, "other videos failed"
            else:
                current[run.seed] = run
        return dict(sorted(current.items())), dict(found for seed, found in stale.items() if seed not in current)

    def named(self, name: str) -> tuple[Seeds, dict[Run, str]]:
        """Like `of`, for the build with that id, or the builds with that name. The newest says what a name means."""
        record = history.find(self.workspace, name)
        if name == record.name:
            runs = [run for run in self.all if run.record.name == name and run.scored_splits]
        else:
            runs = [run for run in self.all if run.id == record.build_id and run.scored_splits]
        current = {run.seed: run for run in reversed(runs) if run.experiment == runs[0].experiment}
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
            self._present[key] = manifest.data_id(parts["queries"], parts["videos"])
        return self._present[key]
