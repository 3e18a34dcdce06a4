"""Exports and imports finished priors, so that one lab renders for all."""

from ...base.errors import UserError
from ...storage import manifests, pins, views
from ...storage.transfer import copy_build
from ...storage.workspace import Workspace
from ..engine.config import Overrides, is_config, load_settings, without_paths
from ..engine.settings import DatasetSettings, Settings
from ..language.fuse import T5_VOCABULARY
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
    used = _models(Settings.model_validate_json(record.config))
    return _copy(workspace, target, [record], [pin for pin in pins.every(workspace) if pin.name in used])


def _models(settings: Settings) -> set[str]:
    """The hub models that priors may be made with."""
    prior, encoder = settings.prior, settings.encoder
    names = [settings.language.model, T5_VOCABULARY, encoder.sentence_model, encoder.model]
    names += [prior.model, prior.adapter, prior.image_model, prior.svd_model] * prior.is_rendered
    return {name.partition("@")[0] for name in names}


def _priors_id(settings: Settings) -> str:
    """Of the settings that decide the priors."""
    own = without_paths(settings)
    dataset = DatasetSettings(name=own.dataset.name)
    return config_id(Settings(dataset=dataset, language=own.language, prior=own.prior, encoder=own.encoder))


def import_priors(workspace: Workspace, source: Workspace) -> dict[str, int]:
    if not (records := [record for record in manifests.records(source) if record.kind == "export"]):
        raise UserError(f"{source.location} is not an export of priors")
    return _copy(source, workspace, records, pins.every(source))


def _copy(
    source: Workspace, target: Workspace, records: list[manifests.BuildRecord], commits: list[pins.Pin]
) -> dict[str, int]:
    """The commits come first, so that rows which `target` adds later are made by the same models."""
    for pin in commits:
        if (own := pins.find(target, pin.name, pin.revision)) and own != pin:
            raise UserError(
                f"the priors were made with {pin.name} at commit {pin.commit[:7]}, and {target.location} "
                f"uses {own.commit[:7]}; their rows would mix, so choose a new workspace"
            )
    target.create()
    for pin in commits:
        pins.record(target, pin)
    schemas = graph.schemas()
    counts = [
        copy_build(source, target, record, {name: schemas[name] for name in TABLES}, clip_file) for record in records
    ]
    views.publish(target, schemas)
    return {name: sum(count[name] for count in counts) for name in TABLES}
