"""What may stand in one table: a config's builds, its variants' and other systems' answers, on one split."""

import contextlib
import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.config import override
from ..engine.settings import Settings
from ..evaluation import results
from ..evaluation.formats import read_predictions
from ..evaluation.scores import Scores
from ..pipeline.manifest import design_id
from .runs import Run, Runs, Seeds, Table
from .variants import FULL, load_variants


def choose_split(wanted: str | None, scored: set[str]) -> str:
    """By default `test`, since `val` chose the epoch. `scored` are the evaluated splits that have true moments."""
    choices = [wanted] if wanted else ["test", "val"]
    for split in choices:
        if split in scored:
            return split
    names = " or ".join(f"dataset.{split}" for split in choices)
    raise UserError(f"a table needs {names}, with true moments, and among evaluation.splits")


class Study:
    def __init__(
        self, settings: Settings, workspace: Workspace, split: str | None = None, others: Sequence[str | Path] = ()
    ) -> None:
        """`others` are files of predictions, the names of runs or the ids of builds."""
        self.settings = settings
        self.workspace = workspace
        self.variants = load_variants(settings)
        self._stored = Runs(settings.dataset.name, workspace)
        seeds, stale = self._builds_of_config()

        self.main = seeds.get(settings.train.seed) or next(iter(seeds.values()))
        """The build whose curves and timelines are shown."""
        self.split = choose_split(split, self.main.scored_splits)
        self.rows = self.main.rows(self.split)
        self.stale: Table = []
        """The builds that were left out, and why."""
        self.runs = {FULL: self._comparable(FULL, seeds, stale)}
        """For each variant, a build for each seed."""
        self.named: dict[str, Seeds] = {}
        """The runs and builds among `others`."""
        self.files: dict[str, dict[str, Scores]] = {}
        """The files among `others`, with their scores by task."""
        self._add_variants()
        self._add_others([str(other) for other in dict.fromkeys(others)])

    def scores(self, seeds: Seeds, task: str = "svmr") -> dict[int, Scores]:
        """By seed, for the builds that did the task."""
        scores_by_seed = {seed: run.scores(self.split, task) for seed, run in seeds.items()}
        return {seed: scores for seed, scores in scores_by_seed.items() if scores}

    def is_held_out(self, seeds: Seeds) -> bool:
        return all(results.is_held_out(self.split, run.settings.learns) for run in seeds.values())

    @functools.cached_property
    def videos_without_answers(self) -> dict[str, str]:
        """The split's videos that are `missing` or `failed`, whose queries count as misses."""
        annotated = {row["video_id"] for row in self.rows}
        videos = [video for video in self.main.part("videos") if video["video_id"] in annotated]
        return {video["video_id"]: video["status"] for video in videos if video["status"] in ("missing", "failed")}

    def published(self, table: str) -> Any:
        """The paper's figures for this data set, if it has any."""
        return _published()[table].get(self.settings.dataset.name.lower(), {})

    def _builds_of_config(self) -> tuple[Seeds, dict[Run, str]]:
        """Like `Runs.of`, but raises `UserError` if no build is up to date."""
        seeds, stale = self._stored.of(self.settings)
        newest_id = max((run.record.build_id for run in seeds.values()), default="")
        self._stored.check_readable(after=newest_id)
        if not seeds:
            why = f" that are up to date (the stored ones had {next(iter(stale.values()))})" if stale else " yet"
            raise UserError(f"this config has no results{why}; `run` or `ablate` it, with the same --set")
        return seeds, stale

    def _comparable(self, name: str, seeds: Seeds, stale: dict[Run, str]) -> Seeds:
        """The builds that answered the main build's queries. The others, and `stale`, are added to `self.stale`."""
        annotations = _annotations(self.rows)
        reasons = dict(stale)
        for run in seeds.values():
            if _annotations(run.rows(self.split)) != annotations:
                reasons[run] = f"other {self.split} queries"
        for run, reason in reasons.items():
            self.stale.append({"run": name, "seed": run.seed, "build": run.record.build_id, "out of date": reason})
        return {seed: run for seed, run in seeds.items() if run not in reasons}

    def _add_variants(self) -> None:
        for name, variant in self.variants.items():
            with contextlib.suppress(UserError):  # A variant that does not fit this config has no builds.
                varied = override(self.settings, variant.set)
                if design_id(varied) != design_id(self.settings):
                    seeds, stale = self._stored.of(varied, like=self.main)
                    self.runs[name] = self._comparable(name, seeds, stale)
        self.runs = {name: seeds for name, seeds in self.runs.items() if seeds}

    def _add_others(self, others: list[str]) -> None:
        files = [Path(other) for other in others if Path(other).is_file()]
        run_names = [other for other in others if Path(other) not in files]
        possible_labels = [file.stem for file in files] + others
        for file in files:
            is_unambiguous = possible_labels.count(file.stem) == 1
            label = file.stem if is_unambiguous else str(file)
            queries = [results.query_of(row) for row in self.rows]
            self.files[label] = read_predictions(file, queries).scores()
        for name in run_names:
            self._add_named(name)

    def _add_named(self, name: str) -> None:
        try:
            seeds, stale = self._stored.named(name)
        except UserError as error:
            raise UserError(f"--compare: {name} is no file, and {error}") from error
        self.named[name] = self._comparable(name, seeds, stale)
        if not self.named[name]:
            raise UserError(f"the run {name} has no results on these {self.split} queries; `run` it again")


def _annotations(rows: Table) -> list[tuple]:
    return [(row["query_id"], row["query"], row["video_id"], row["spans"]) for row in rows]


@functools.cache
def _published() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
