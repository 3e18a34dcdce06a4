"""Exports and imports finished priors, so that one lab renders for all."""

from ...base.errors import UserError
from ...storage import manifests, views
from ...storage.transfer import copy_build
from ...storage.workspace import Workspace
from ..engine.config import Overrides, is_config, load_settings, without_paths
from ..engine.settings import DatasetSettings, Settings
from ..priors.render import clip_file
from . import graph
from .manifest import config_id

TABLES = ("decompose", "score-subtitles", "fuse", "render", "embed-priors")


def export_priors(workspace: Workspace, source: str, target: Workspace, overrides: Overrides = ()) -> dict[str, int]:
    """`source` is a data set's name, for its latest priors, or a config, for the latest made with its settings."""
    records = [
        record
        for record in manifests.records(workspace)
        if (record.kind, record.status) == ("build", "complete") and "embed-priors" in record.stages
    ]
    names = sorted({record.dataset for record in records})
    if is_config(source) and (overrides or source not in names):
        wanted = _priors_id(load_settings(source, overrides))
        fitting = (record for record in records if _priors_id(Settings.model_validate_json(record.config)) == wanted)
        what = f"the config {source}, with this --set"
    else:
        fitting, what = (record for record in records if record.dataset == source), f"a data set or config `{source}`"
    if (record := next(fitting, None)) is None:
        others = f"; it has those of the data sets {', '.join(names)}" if names else ""
        raise UserError(f"{workspace.location} has no complete priors of {what}{others}")
    return _copy(workspace, target, [record])


def _priors_id(settings: Settings) -> str:
    """Of the settings that decide the priors."""
    own = without_paths(settings)
    dataset = DatasetSettings(name=own.dataset.name)
    return config_id(Settings(dataset=dataset, language=own.language, prior=own.prior, encoder=own.encoder))


def import_priors(workspace: Workspace, source: Workspace) -> dict[str, int]:
    if not (records := [record for record in manifests.records(source) if record.kind == "export"]):
        raise UserError(f"{source.location} is not an export of priors")
    return _copy(source, workspace, records)


def _copy(source: Workspace, target: Workspace, records: list[manifests.BuildRecord]) -> dict[str, int]:
    schemas = graph.schemas()
    counts = [
        copy_build(source, target, record, {name: schemas[name] for name in TABLES}, clip_file) for record in records
    ]
    views.publish(target, schemas)
    return {name: sum(count[name] for count in counts) for name in TABLES}
