"""Plans and runs ablation variants."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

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
from .variants import FULL, MEMORY, Variant, load_variants

NEEDS = {
    "training": "a model to train",
    "subtitles": "subtitles",
    "render": "a rendered prior",
    "frames": "a rendered clip as the prior",
    "mamba": "the Mamba backbone",
}
"""What each of a variant's `needs` is called in a message."""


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
        self,
        settings: Settings,
        workspace: Workspace,
        names: Sequence[str],
        seeds: int,
        split: str | None = None,
        retry_failed: bool = False,
    ) -> None:
        """`names` are variants or groups; none means all. The config as it is always runs too, as `full`."""
        self.settings = settings
        self.workspace = workspace
        self.retry_failed = retry_failed
        # A variant without training is recorded for every seed too, at no cost, so that each seed has its pair.
        self.seeds = seeds if settings.is_trained else 1
        self.variants = load_variants(settings)
        chosen = _chosen_variants(self.variants, names)
        data = load_dataset(settings, workspace=workspace)
        timed_splits = {item.split for item in data.items if item.query.spans}
        self.split = choose_split(split, timed_splits.intersection(settings.evaluation.splits))
        self._has_subtitles = data.has_subtitles
        self._counted_keys: set[str] = set()
        self._counted_waiting: dict[Hashable, int] = {}
        self.costs = [self._cost(name) for name in chosen]
        if not names or MEMORY in names:
            self.costs.append(Cost(MEMORY, seconds=120))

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
        return Pipeline(
            settings,
            self.workspace,
            kind="ablation",
            study=config_id(self.settings),
            variant=name,
            retry_failed=self.retry_failed,
        )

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
        rows = 0
        seconds = render_s = 0.0
        for pipeline in pipelines:
            for estimate in pipeline.plan():
                share = self._new_share(pipeline, estimate.stage) if estimate.to_compute else 0
                rows += round(share * estimate.to_compute)
                seconds += share * estimate.seconds
                if estimate.stage == "render":
                    render_s += share * estimate.seconds
        return Cost(name, rows, round(seconds, 1), render_s / 3600)

    def _new_share(self, pipeline: Pipeline, stage: str) -> float:
        """The share of the stage's missing rows that no earlier variant will have computed."""
        tally = pipeline.tallies[stage]
        new_keys = {row.key for row in tally.todo} - self._counted_keys
        self._counted_keys |= new_keys
        # Rows that still wait for their input have no key yet. They are the same if all that feeds them is,
        # and a variant with more samples adds only the further ones.
        inputs = (pipeline.stages[stage].variant, _upstream_settings(pipeline.settings, stage))
        counted = self._counted_waiting.get(inputs, 0)
        new_waiting = max(0, tally.waiting - counted)
        self._counted_waiting[inputs] = counted + new_waiting
        return (len(new_keys) + new_waiting) / tally.left

    def _changes_nothing(self, name: str) -> str | None:
        base = self.settings
        is_met = {
            "training": base.learns,
            "subtitles": self._has_subtitles,
            "render": base.prior.is_rendered,
            "frames": base.prior.source in ("cogvideox", "diffusers", "svd"),
            "mamba": base.model.network.backbone == "mamba",
        }
        if lacking := [NEEDS[need] for need in self.variants[name].needs if not is_met[need]]:
            return f"changes nothing without {' and '.join(lacking)}"
        if name != FULL and design_id(self._settings(name)) == design_id(base):
            return f"the same as {FULL}"
        return None


def _chosen_variants(variants: dict[str, Variant], names: Sequence[str]) -> list[str]:
    groups = [variant.group for variant in variants.values()]
    known = dict.fromkeys([*variants, *groups, MEMORY])
    for name in names:
        if name not in known:
            raise UserError(f"no variant or group is named {name}; they are {', '.join(known)}")
    if not names:
        return list(variants)
    return [name for name, variant in variants.items() if name in (FULL, *names) or variant.group in names]


def _upstream_settings(settings: Settings, stage: str) -> Hashable:
    """The settings that decide a stage's inputs, as far as variants change them."""
    if stage in ("fuse", "render", "embed-priors", "pool-priors"):
        return settings.language, settings.dataset.use_subtitles
    if stage in ("train", "evaluate"):
        return design_id(settings), settings.train.seed if settings.is_trained else None
    return settings.language.decompose
