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
    """By default the one that chose nothing. `scored` are the evaluated splits that have true moments."""
    choices = [wanted] if wanted else ["test", "val"]
    if not (split := next((split for split in choices if split in scored), None)):
        names = " or ".join(f"dataset.{split}" for split in choices)
        raise UserError(f"a table needs {names}, with true moments, and among evaluation.splits")
    return split


class Study:
    def __init__(
        self, settings: Settings, workspace: Workspace, split: str | None = None, others: Sequence[str | Path] = ()
    ) -> None:
        """`others` are files of predictions, the names of runs or the ids of builds."""
        self.settings, self.workspace, self.variants = settings, workspace, load_variants(settings)
        self._stored = Runs(settings.dataset.name, workspace)
        seeds, stale = self._stored.of(settings)
        self._stored.check_readable(max((run.record.build_id for run in seeds.values()), default=""))
        if not seeds:
            why = f" that are up to date (the stored ones had {next(iter(stale.values()))})" if stale else " yet"
            raise UserError(f"this config has no results{why}; `run` or `ablate` it, with the same --set")
        self.main = seeds.get(settings.train.seed) or next(iter(seeds.values()))
        """The build whose curves and timelines are shown."""
        self.split = choose_split(split, self.main.scored_splits)
        self.rows = self.main.rows(self.split)
        self.stale: Table = []
        """The builds that were left out, and why."""
        self.runs = {FULL: self._comparable(FULL, seeds, stale)}
        """For each variant, a build for each seed."""
        for name, variant in self.variants.items():
            with contextlib.suppress(UserError):  # It does not fit this config, and so has no builds.
                varied = override(settings, variant.set)
                if design_id(varied) != design_id(settings):
                    self.runs[name] = self._comparable(name, *self._stored.of(varied, self.main))
        self.runs = {name: seeds for name, seeds in self.runs.items() if seeds}
        self.named: dict[str, Seeds] = {}
        self.files: dict[str, dict[str, Scores]] = {}
        self._add_others([str(other) for other in dict.fromkeys(others)])

    def scores(self, seeds: Seeds, task: str = "svmr") -> dict[int, Scores]:
        return {seed: found for seed, run in seeds.items() if (found := run.scores(self.split, task))}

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

    def _comparable(self, name: str, seeds: Seeds, stale: dict[Run, str]) -> Seeds:
        asked = _questions(self.rows)
        stale |= {
            run: f"other {self.split} queries" for run in seeds.values() if _questions(run.rows(self.split)) != asked
        }
        for run, reason in stale.items():
            self.stale.append({"run": name, "seed": run.seed, "build": run.record.build_id, "out of date": reason})
        return {seed: run for seed, run in seeds.items() if run not in stale}

    def _add_others(self, others: list[str]) -> None:
        files = [Path(other) for other in others if Path(other).is_file()]
        stems = [file.stem for file in files] + others
        for file in files:
            label = file.stem if stems.count(file.stem) == 1 else str(file)
            self.files[label] = read_predictions(file, list(map(results.query_of, self.rows))).scores()
        for name in (other for other in others if Path(other) not in files):
            try:
                seeds, stale = self._stored.named(name)
            except UserError as error:
                raise UserError(f"--compare: {name} is no file, and {error}") from error
            self.named[name] = self._comparable(name, seeds, stale)
            if not self.named[name]:
                raise UserError(f"the run {name} has no results on these {self.split} queries; `run` it again")


def _questions(rows: Table) -> list[tuple]:
    return [(row["query_id"], row["query"], row["video_id"], row["spans"]) for row in rows]


@functools.cache
def _published() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
