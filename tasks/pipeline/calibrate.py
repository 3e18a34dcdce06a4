"""Measures each render profile on a sample of the user's own prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..engine.config import override
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..priors.profiles import profiles
from . import graph
from .run import Pipeline

YARDSTICK = "exact, another seed"


@dataclass(frozen=True)
class Calibration:
    profile: str
    seconds_per_clip: float | None = None
    build_hours: float | None = None
    agreement: float | None = None
    """The mean cosine between its priors' vectors and those of `exact`."""
    skipped: str | None = None


def calibrate(
    settings: Settings, workspace: Workspace, queries: int, names: Sequence[str], observer: Observer
) -> list[Calibration]:
    """The clips are stored like any others, so `plan` learns their speed and a later build reuses them."""
    if settings.prior.source != "cogvideox":
        raise UserError("render profiles belong to prior.source=cogvideox")
    if unknown := set(names) - profiles().keys():
        raise UserError(f"no profile is named {min(unknown)}; they are {', '.join(profiles())}")
    whole = Pipeline(settings, workspace, graph.choose("render")).tallies["render"]
    changes: dict[str, dict] = {"exact": {}, YARDSTICK: {"prior.seed": settings.prior.seed + 1}}
    changes |= {name: {"prior.profile": name} for name in names or profiles() if name != "exact"}
    results, reference = [], {}
    for name, change in changes.items():
        observer.note(f"rendering with {name}")
        try:
            seconds, priors = _measure(
                override(settings, {"prior.profile": "exact"} | change), workspace, queries, observer
            )
        except UserError as error:
            if name == "exact":
                raise
            results.append(Calibration(name, skipped=str(error)))
            continue
        reference = reference or priors
        cosines = [
            (a @ b)
            for key in priors.keys() & reference.keys()
            for a, b in zip(priors[key], reference[key], strict=False)
        ]
        hours = seconds * (whole.cached + whole.left) / 3600
        results.append(Calibration(name, round(seconds, 3), round(hours, 2), round(float(np.mean(cosines)), 3)))
    return results


def _measure(
    settings: Settings, workspace: Workspace, queries: int, observer: Observer
) -> tuple[float, dict[str, np.ndarray]]:
    """Seconds a clip, and the priors by the key of their prompt."""
    pipeline = Pipeline(settings, workspace, graph.choose("embed-priors"), limit=queries)
    pipeline.check()
    if problem := pipeline.run(observer=observer).problem:
        raise UserError(problem)
    prompts, priors = pipeline.bound["fuse"].keys, pipeline.bound["embed-priors"]
    seconds = pipeline.stages["render"].table.read(pipeline.bound["render"].rows, "seconds")
    vectors = priors.column("vectors")
    by_prompt = {prompts[scope]: vectors[key].astype(float) for scope, key in priors.keys.items() if key in vectors}
    return float(np.mean([own for own in seconds.values() if own is not None])), by_prompt
