"""Scores any system's predictions against an annotation file."""

from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ..datasets.annotations import read_annotations
from ..language.verbs import count_verbs
from .formats import read_predictions
from .scores import Scores, precision_by_length


def score_files(
    annotations: Path, predictions: Path, breakdown: bool = False, intervals: bool = False, against: Path | None = None
) -> dict[str, dict[str, Any]]:
    """Metrics in percent for each task in the file. Every annotated query counts, as in the official scorers."""
    queries = read_annotations(annotations)
    if unanswered := [query for query in queries if not query.spans]:
        raise UserError(f"{annotations}: {len(unanswered)} queries have no true moment, such as {unanswered[0].id}")
    verbs = [count_verbs(query.text) for query in queries] if breakdown else []
    others = read_predictions(against, queries) if against else {}
    results = {}
    for task, ranking in read_predictions(predictions, queries).items():
        scores = Scores.of(task, ranking, queries)
        results[task] = result = dict[str, Any](scores.means())
        if breakdown:
            result |= precision_by_length(ranking, queries) if task == "svmr" else {}
            result["subsets"] = {n: s.means() | {"queries": len(s.queries)} for n, s in scores.subsets(verbs).items()}
        if intervals and (bounds := scores.intervals()):
            result["intervals"] = bounds
        if task in others:
            difference = scores.minus(Scores.of(task, others[task], queries))
            result["difference"] = difference.means()
            if bounds := difference.intervals():
                result["difference_intervals"] = bounds
    if against and not others.keys() & results.keys():
        raise UserError(f"{against} and {predictions} have no task in common")
    return results
