"""Compares priors on a data set's held-out queries, between a floor and a ceiling, with no generator."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError
from ...storage.workspace import Workspace
from ..datasets.load import load_dataset
from ..engine.config import override
from ..engine.runner import Observer
from ..engine.settings import Settings
from ..evaluation.results import is_held_out, scores
from ..evaluation.scores import Scores, bootstrap
from ..priors.moments import with_true_moments
from ..video.imported import foreign_encoder
from .manifest import query_row
from .run import Pipeline

BASELINE = "storyboard"
PRIORS: dict[str, dict[str, Any]] = {
    "shuffled": {"prior.source": "shuffled", "prior.samples": None},
    BASELINE: {"prior.source": "storyboard", "prior.samples": None},
    "retrieved-pictures": {"prior.source": "retrieved", "prior.timing": False},
    "retrieved": {"prior.source": "retrieved", "prior.timing": True},
    "oracle": {"prior.source": "oracle", "prior.samples": None},
}
ROLES = {"shuffled": "floor", "oracle": "ceiling"}
METRICS = ("R1@0.5", "R1@0.7", "mIoU")


@dataclass(frozen=True)
class Comparison:
    """One prior on one split, within each query's own video. Figures are in percent, by metric."""

    prior: str
    role: str | None
    split: str
    held_out: bool
    queries: int
    build_id: str
    values: dict[str, float]
    gains: dict[str, float]
    """Over the storyboard, on the same queries."""
    intervals: dict[str, tuple[float, float]]
    """Of the gains, at 95%. There are none with too few videos."""


def compare_priors(
    settings: Settings,
    workspace: Workspace,
    observer: Observer,
    *,
    trained: bool = False,
    generated: bool = False,
    limit: int | None = None,
) -> list[Comparison]:
    """`trained` uses the config's own model, and `generated` adds its own prior. Each is stored as a named build."""
    if generated and not settings.prior.uses_clips:
        raise UserError(f"--generated needs a prior.source that makes clips, and this is `{settings.prior.source}`")
    if trained and not settings.is_trained:
        raise UserError("--trained needs a model.preset other than `zero-shot`")
    common = override(settings, _common_changes(settings, workspace, observer, trained, generated))
    priors = dict(PRIORS)
    if common.is_trained:  # A network learns lengths and places by itself, and does not read the timing.
        del priors["retrieved"]
    if generated:
        priors[settings.prior.source] = {}

    def pipeline(prior: str) -> Pipeline:
        return Pipeline(override(common, priors[prior]), workspace, limit=limit, name=f"controls-{prior}")

    for prior in priors:
        pipeline(prior).check()
    results = {}
    for prior in priors:
        observer.note(f"evaluating with the prior {prior}")
        results[prior] = _evaluate(pipeline(prior), observer)
    return list(_comparisons(results, common.is_trained))


def _common_changes(
    settings: Settings, workspace: Workspace, observer: Observer, trained: bool, generated: bool
) -> dict[str, Any]:
    """The overrides that leave out all work which the comparison does not need."""
    data, dataset = load_dataset(settings, workspace=workspace), settings.dataset
    annotated = {item.split for item in with_true_moments(data.items)}
    splits = [split for split in ("val", "test") if split in annotated]
    if not splits:
        raise UserError("the controls need true moments in dataset.val or dataset.test")
    changes: dict[str, Any] = {"evaluation.corpus": False, "evaluation.splits": splits}
    changes |= {f"dataset.{split}": None for split in ("val", "test") if split not in splits}
    if not generated:
        changes |= {"language.backend": "builtin", "language.match_subtitles": False}
    if trained:
        return changes
    if encoder := foreign_encoder(data, settings, workspace):
        raise UserError(f"dataset.features come from {encoder}, which only a trained model can read; add --trained")
    if not (settings.prior.bank or dataset.train):
        observer.note(f"there is no training split, so `retrieved` takes from the other videos of {splits[0]}")
    # The untrained model needs the training split only as a bank, so those queries get no priors.
    bank = settings.prior.bank or dataset.train or getattr(dataset, splits[0])
    return changes | {"model.preset": "zero-shot", "model.checkpoint": None, "prior.bank": bank, "dataset.train": None}


def _evaluate(pipeline: Pipeline, observer: Observer) -> tuple[str, dict[str, Scores]]:
    """The build's id, and its scores by split."""
    summary = pipeline.run(observer=observer)
    if summary.problem:
        example = f", such as {summary.failures[0].subject}: {summary.failures[0].message}" if summary.failures else ""
        raise UserError(f"with the prior `{pipeline.settings.prior.source}`, {summary.problem}{example}")
    if summary.failures:
        observer.note(f"{len(summary.failures)} rows failed, and the queries that need them count as misses")
    by_split = {}
    for split in pipeline.settings.evaluation.splits:
        rows = [query_row(item, pipeline.bound) for item in pipeline.data.annotated if item.split == split]
        if split_scores := scores(pipeline.workspace, rows, "svmr"):
            by_split[split] = split_scores
    return summary.build_id, by_split


def _comparisons(results: dict[str, tuple[str, dict[str, Scores]]], trained: bool) -> Iterator[Comparison]:
    _, baselines = results[BASELINE]
    for split, baseline in baselines.items():
        for prior, (build_id, by_split) in results.items():
            if split not in by_split:
                continue
            gain = by_split[split].minus(baseline)
            yield Comparison(
                prior,
                ROLES.get(prior),
                split,
                is_held_out(split, trained),
                len(baseline.queries),
                build_id,
                values=_chosen(by_split[split].means()),
                gains={} if prior == BASELINE else _chosen(gain.means()),
                intervals={} if prior == BASELINE else _chosen(bootstrap([gain])),
            )


def _chosen(by_metric: dict[str, Any]) -> dict[str, Any]:
    return {metric: by_metric[metric] for metric in METRICS if metric in by_metric}
