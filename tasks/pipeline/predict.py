"""Predictions for a whole split, as a file."""

from pathlib import Path

from ...base.errors import UserError
from ...storage.outputs import Outputs
from ...storage.workspace import Workspace
from ..engine.config import override
from ..engine.settings import Settings
from ..evaluation.formats import to_qvhighlights, to_tvr
from ..evaluation.results import answers, saliencies
from .manifest import query_row
from .run import Pipeline

KIND = "a file of predictions"


def prediction_pipeline(settings: Settings, workspace: Workspace, split: str, out: Path) -> Pipeline:
    """The pipeline that computes what the split still lacks. It never trains."""
    if getattr(settings.dataset, split) is None:
        raise UserError(f"dataset.{split} is not set")
    if settings.prior.is_oracle:
        raise UserError("the `oracle` prior is made from the true moments, so it cannot predict; choose another source")
    Outputs(workspace, KIND).check(out)
    if split not in settings.evaluation.splits:
        settings = override(settings, {"evaluation.splits": [split]})
    pipeline = Pipeline(settings, workspace, kind="pilot")  # Predicting does not change which build is the latest.
    if pipeline.tallies["train"].left:
        raise UserError("this config's model is not trained yet; `mamba-vmr run` it first, with the same --set")
    if split not in pipeline.data.corpus and not any(item.video for item in pipeline.data.items if item.split == split):
        raise UserError(f"the {split} queries name no videos, so they need evaluation.corpus=true")
    return pipeline


def write_predictions(pipeline: Pipeline, split: str, format: str, out: Path) -> str:
    """A row for every query, in annotation order. Returns a line that says what was written."""
    items = [item for item in pipeline.data.annotated if item.split == split]
    workspace, queries = pipeline.workspace, [item.query for item in items]
    found = answers(workspace, rows := [query_row(item, pipeline.bound) for item in items])
    content = (
        to_tvr(queries, found) if format == "tvr" else to_qvhighlights(queries, found, saliencies(workspace, rows))
    )
    Outputs(workspace, KIND).write(out, content)
    empty = sum(not any(ranked[index] for ranked in found.values()) for index in range(len(items)))
    return (
        f"wrote {len(items)} queries to {out}"
        + f"; {empty} have no moments, as their video is missing or failed" * bool(empty)
    )
