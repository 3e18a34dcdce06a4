"""Scores any system's predictions against an annotation file."""

from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ..datasets.annotations import read_annotations
from ..language.verbs import count_verbs
from .formats import read_predictions
from .scores import Scores, bootstrap, precision_by_length


def score_files(
    annotations: Path, predictions: Path, breakdown: bool = False, intervals: bool = False, against: Path | None = None
) -> dict[str, dict[str, Any]]:
    """Metrics in percent for each task in the file. Every annotated query counts, as in the official scorers."""
    queries = read_annotations(annotations)
    without_spans = [query for query in queries if not query.spans]
    if without_spans:
        raise UserError(
            f"{annotations}: {len(without_spans)} queries have no true moment, such as {without_spans[0].id}"
        )
    verb_counts = {query.id: max(1, count_verbs(query.text)) for query in queries} if breakdown else {}
    baseline = read_predictions(against, queries).scores() if against else {}
    predicted = read_predictions(predictions, queries)

    results = {}
    for task, scores in predicted.scores().items():
        result: dict[str, Any] = scores.means()
        if breakdown:
            if task == "svmr":
                result |= precision_by_length(predicted.rankings[task], queries)
            result["subsets"] = _subset_results(scores, [verb_counts[query.id] for query in scores.queries])
        if intervals:
            _add_intervals(result, "intervals", scores)
        if task in baseline:
            difference = scores.minus(baseline[task])
            result["difference"] = difference.means()
            _add_intervals(result, "difference_intervals", difference)
        results[task] = result
    if against and not any(task in baseline for task in results):
        raise UserError(f"{against} and {predictions} have no task in common")
    return results


def _subset_results(scores: Scores, verb_counts: list[int]) -> dict[str, dict[str, float]]:
    subsets = scores.subsets(verb_counts)
    return {name: subset.means() | {"queries": len(subset.queries)} for name, subset in subsets.items()}


def _add_intervals(result: dict[str, Any], name: str, scores: Scores) -> None:
    """Adds nothing if there are too few videos."""
    bounds = bootstrap([scores])
    if bounds:
        result[name] = bounds
