"""Scores any system's predictions against an annotation file."""

from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ..datasets.annotations import read_annotations
from ..language.verbs import count_verbs
from .formats import read_predictions
from .scores import bootstrap, precision_by_length


def score_files(
    annotations: Path, predictions: Path, breakdown: bool = False, intervals: bool = False, against: Path | None = None
) -> dict[str, dict[str, Any]]:
    """Metrics in percent for each task in the file. Every annotated query counts, as in the official scorers."""
    queries = read_annotations(annotations)
    if unanswered := [query for query in queries if not query.spans]:
        raise UserError(f"{annotations}: {len(unanswered)} queries have no true moment, such as {unanswered[0].id}")
    verbs = {query.id: max(1, count_verbs(query.text)) for query in queries} if breakdown else {}
    others = read_predictions(against, queries).scores() if against else {}
    predicted, results = read_predictions(predictions, queries), {}
    for task, scores in predicted.scores().items():
        results[task] = result = dict[str, Any](scores.means())
        if breakdown:
            result |= precision_by_length(predicted.rankings[task], queries) if task == "svmr" else {}
            subsets = scores.subsets([verbs[query.id] for query in scores.queries])
            result["subsets"] = {name: part.means() | {"queries": len(part.queries)} for name, part in subsets.items()}
        if intervals and (bounds := bootstrap([scores])):
            result["intervals"] = bounds
        if task in others:
            difference = scores.minus(others[task])
            result["difference"] = difference.means()
            if bounds := bootstrap([difference]):
                result["difference_intervals"] = bounds
    if against and not others.keys() & results.keys():
        raise UserError(f"{against} and {predictions} have no task in common")
    return results
