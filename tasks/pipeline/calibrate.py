"""Compares the render profiles on the user's own prompts: clip for clip, and at equal cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.config import override
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..priors.pooling import unit
from ..priors.profiles import profiles
from ..priors.render import Render
from ..priors.samples import sample_keys
from . import graph
from .run import Pipeline

YARDSTICK = "exact, another seed"
MOST_SAMPLES = 16
"""`calibrate` renders no more of one prompt, however cheap they are."""


@dataclass(frozen=True)
class Calibration:
    profile: str
    seconds_per_clip: float | None = None
    build_hours: float | None = None
    agreement: float | None = None
    """The mean cosine between its frames' vectors and those of `exact`, from the same noise."""
    samples: int | None = None
    """How many of its clips cost as much as one of `exact`."""
    pooled_agreement: float | None = None
    """The mean cosine between those clips, pooled, and a clip of `exact` from other noise, both without the scene."""
    skipped: str | None = None


@dataclass(frozen=True)
class Rendered:
    seconds_per_clip: float
    clips: dict[str, list[np.ndarray]]
    """The frames' vectors of each sample, by the key of the prompt."""

    def directions(self) -> dict[str, np.ndarray]:
        """What sets each prompt's clips apart from those of all prompts."""
        means = {key: np.array([frames.mean(axis=0) for frames in clips]) for key, clips in self.clips.items()}
        scene = np.concatenate(list(means.values())).mean(axis=0)
        return {key: unit(unit(samples - scene).sum(axis=0)) for key, samples in means.items()}


def calibrate(
    settings: Settings, workspace: Workspace, queries: int, names: Sequence[str], observer: Observer
) -> list[Calibration]:
    """The clips are stored like any others, so `plan` learns their speed and a later build reuses them."""
    if settings.prior.source != "cogvideox":
        raise UserError("render profiles belong to prior.source=cogvideox")
    if unknown := set(names) - profiles().keys():
        raise UserError(f"no profile is named {min(unknown)}; they are {', '.join(profiles())}")
    tally = Pipeline(settings, workspace, graph.choose("render")).tallies["render"]

    def render(profile: str, samples: int = 1, seed: int = settings.prior.seed) -> Rendered:
        observer.note(f"rendering with prior.profile={profile}, prior.samples={samples} and prior.seed={seed}")
        changes = {"prior.profile": profile, "prior.samples": samples, "prior.seed": seed}
        return _render(override(settings, changes), workspace, queries, observer)

    def clip_for_clip(rendered: Rendered) -> dict[str, Any]:
        return {
            "seconds_per_clip": round(rendered.seconds_per_clip, 3),
            "build_hours": round(rendered.seconds_per_clip * (tally.cached + tally.left) / 3600, 2),
            "agreement": _agreement(rendered, exact),
        }

    def measure(profile: str) -> Calibration:
        single = exact if profile == "exact" else render(profile)
        samples = min(affordable(exact.seconds_per_clip, single.seconds_per_clip), MOST_SAMPLES)
        several = render(profile, samples) if samples > 1 else single
        pooled_agreement = _pooled_agreement(several, reseeded)
        return Calibration(profile, **clip_for_clip(single), samples=samples, pooled_agreement=pooled_agreement)

    exact = render("exact")
    reseeded = render("exact", seed=settings.prior.seed + 1)
    results = [measure("exact"), Calibration(YARDSTICK, **clip_for_clip(reseeded))]
    for profile in dict.fromkeys(names or profiles()):
        if profile == "exact":
            continue
        try:
            results.append(measure(profile))
        except UserError as error:
            results.append(Calibration(profile, skipped=str(error)))
    return results


def equal_cost(pipeline: Pipeline) -> list[str]:
    """For `plan`: what the other profiles give for the time of the config's renders, if any are still to be made."""
    settings, prior = pipeline.settings, pipeline.settings.prior
    if prior.source != "cogvideox" or "render" not in pipeline.chosen or not pipeline.tallies["render"].left:
        return []
    stages = {name: Render(override(settings, {"prior.profile": name}), pipeline.workspace) for name in profiles()}
    # A time measured on this GPU cannot be compared with one that is typical of another.
    is_measured = all(stage.measured_seconds() for stage in stages.values())
    seconds = {
        name: (stage.measured_seconds() or 0) if is_measured else stage.typical_seconds()
        for name, stage in stages.items()
    }
    budget_s = seconds[prior.profile] * prior.sample_count
    offers = [
        f"{affordable(budget_s, seconds[name])} of `{name}`"
        for name in stages
        if name != prior.profile and seconds[name] <= budget_s
    ]
    if not offers:
        return []
    basis = "as measured" if is_measured else "by estimate; `mamba-vmr calibrate` measures it"
    return [f"prior.samples={prior.sample_count} of `{prior.profile}` costs as much as {' or '.join(offers)} ({basis})"]


def affordable(budget_s: float, seconds_per_clip: float) -> int:
    """How many samples come nearest to the budget, and at least one."""
    return max(1, round(budget_s / seconds_per_clip))


def _render(settings: Settings, workspace: Workspace, queries: int, observer: Observer) -> Rendered:
    pipeline = Pipeline(settings, workspace, graph.choose("embed-priors"), limit=queries)
    pipeline.check()
    if problem := pipeline.run(observer=observer).problem:
        raise UserError(problem)
    embedded = pipeline.bound["embed-priors"]
    vectors = embedded.column("vectors")
    clips = {}
    for scope, prompt_key in pipeline.bound["fuse"].keys.items():
        keys = sample_keys(embedded, scope, settings.prior.sample_count)
        if stored := [vectors[key].astype(float) for key in keys if key in vectors]:
            clips[prompt_key] = stored
    times = pipeline.stages["render"].table.read(pipeline.bound["render"].rows, "seconds").values()
    timed = [seconds for seconds in times if seconds is not None]
    if not timed:
        raise UserError("too few clips were rendered to time them; raise --queries")
    return Rendered(float(np.mean(timed)), clips)


def _agreement(one: Rendered, other: Rendered) -> float:
    cosines = [
        frame @ other_frame
        for key in one.clips.keys() & other.clips.keys()
        for frame, other_frame in zip(one.clips[key][0], other.clips[key][0], strict=False)
    ]
    return round(float(np.mean(cosines)), 3)


def _pooled_agreement(one: Rendered, other: Rendered) -> float | None:
    """None for a single prompt, whose clips are their own scene."""
    directions, other_directions = one.directions(), other.directions()
    keys = directions.keys() & other_directions.keys()
    if len(keys) < 2:
        return None
    return round(float(np.mean([directions[key] @ other_directions[key] for key in keys])), 3)
