"""Plans and runs ablation variants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError
from ...base.parts import PartError
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..engine.config import override
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..pipeline.manifest import config_id, design_id
from ..pipeline.run import Pipeline, Summary
from ..pipeline.seeds import seeded
from .study import Study, choose_split
from .variants import FULL, MEMORY, load_variants


@dataclass(frozen=True)
class Cost:
    variant: str
    rows: int = 0
    seconds: float = 0.0
    render_hours: float = 0.0
    skipped: str | None = None
    """Why it is not run."""


class Ablation:
    def __init__(
        self, settings: Settings, workspace: Workspace, names: Sequence[str], seeds: int, split: str | None = None
    ) -> None:
        """`names` are variants or groups; none means all. The config as it is always runs too, as `full`."""
        self.variants = variants = load_variants(settings)
        known = [*variants, *dict.fromkeys(variant.group for variant in variants.values()), MEMORY]
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"no variant or group is named {unknown[0]}; they are {', '.join(dict.fromkeys(known))}")
        # A variant without training is recorded for every seed too, at no cost, so that each seed has its pair.
        self.settings, self.workspace, self.seeds = settings, workspace, seeds if settings.is_trained else 1
        data = load_dataset(settings, True, None)
        timed = {item.split for item in data.items if item.query.spans}
        self.split = choose_split(split, timed.intersection(settings.evaluation.splits))
        self._counted: set[Any] = set()
        self._has_subtitles = data.has_subtitles
        chosen = [n for n, variant in variants.items() if not names or n in (FULL, *names) or variant.group in names]
        self.costs = [self._cost(name) for name in chosen]
        self.costs += [Cost(MEMORY, seconds=120)] * (not names or MEMORY in names)

    def check_budget(self) -> None:
        hours, budget = sum(cost.render_hours for cost in self.costs), self.settings.run.budget_gpu_hours
        if hours > budget:
            raise UserError(
                f"these variants would render for {hours:.3g} GPU hours, over run.budget_gpu_hours ({budget:g}); "
                "choose fewer, use prior.profile=draft, or raise the budget"
            )

    def run(self, execute: Callable[[Pipeline], Summary], observer: Observer) -> Study:
        problems = []
        for name in (cost.variant for cost in self.costs if not cost.skipped):
            if name == MEMORY:
                from .memory import store_memory_curves

                observer.note("measuring memory against length")
                store_memory_curves(self.settings, self.workspace)
                continue
            for settings in seeded(self._settings(name), self.seeds):
                observer.note(f"variant {name}, seed {settings.train.seed}")
                if problem := execute(self._pipeline(name, settings)).problem:
                    problems.append(f"{name}: {problem}")
        if problems:
            raise UserError("; ".join(problems))
        return Study(self.settings, self.workspace, self.split)

    def _settings(self, name: str) -> Settings:
        return override(self.settings, self.variants[name].set)

    def _pipeline(self, name: str, settings: Settings) -> Pipeline:
        return Pipeline(settings, self.workspace, kind="ablation", study=config_id(self.settings), variant=name)

    def _cost(self, name: str) -> Cost:
        try:
            if reason := self._changes_nothing(name):
                return Cost(name, skipped=reason)
            pipelines = [self._pipeline(name, settings) for settings in seeded(self._settings(name), self.seeds)]
            pipelines[0].check()
        except UserError as error:
            if name == FULL or isinstance(error, PartError):
                raise
            return Cost(name, skipped=f"cannot run here: {error}")
        rows, seconds, render_s = 0, 0.0, 0.0
        for pipeline in pipelines:
            for estimate in pipeline.plan():
                share = self._new_share(pipeline, estimate.stage) if estimate.to_compute else 0
                rows, seconds = rows + round(share * estimate.to_compute), seconds + share * estimate.seconds
                render_s += share * estimate.seconds * (estimate.stage == "render")
        return Cost(name, rows, round(seconds, 1), render_s / 3600)

    def _new_share(self, pipeline: Pipeline, stage: str) -> float:
        """The share of the stage's missing rows that no earlier variant will have computed."""
        tally, settings = pipeline.tallies[stage], pipeline.settings
        keys = {row.key for row in tally.todo}
        # Rows that still wait for their input have no key yet. They are the same if all that feeds them is.
        renders = stage in ("fuse", "render", "embed-priors")
        inputs = (
            settings.language
            if renders
            else (design_id(settings), settings.is_trained and settings.train.seed)
            if stage in ("train", "evaluate")
            else settings.language.decompose
        )
        waiting = (pipeline.stages[stage].variant, inputs)
        new = len(keys - self._counted) + tally.waiting * (waiting not in self._counted)
        self._counted |= keys | {waiting}
        return new / tally.left

    def _changes_nothing(self, name: str) -> str | None:
        base, settings = self.settings, self._settings(name)
        has = {
            "training": (base.is_trained and base.dataset.train, "a model to train"),
            "subtitles": (self._has_subtitles, "subtitles"),
            "render": (base.prior.is_rendered, "a rendered prior"),
            "frames": (base.prior.source in ("cogvideox", "svd"), "a rendered clip as the prior"),
            "mamba": (base.model.network.backbone == "mamba", "the Mamba backbone"),
        }
        if lacking := [has[need][1] for need in self.variants[name].needs if not has[need][0]]:
            return f"changes nothing without {' and '.join(lacking)}"
        return f"the same as {FULL}" if design_id(settings) == design_id(base) and name != FULL else None
