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
    build = _latest_build(workspace, source, overrides)
    models = _models(_settings_of(build))
    commits = [pin for pin in pins.every(workspace) if pin.name in models]
    return _copy(workspace, target, [build], commits)


def _latest_build(workspace: Workspace, source: str, overrides: Overrides) -> manifests.BuildRecord:
    builds = [
        record
        for record in manifests.records(workspace)
        if record.kind == "build" and record.status == "complete" and "embed-priors" in record.stages
    ]
    datasets = sorted({build.dataset for build in builds})
    # A shipped config can have a data set's name. That name means the data set, unless --set is given.
    if is_config(source) and (overrides or source not in datasets):
        priors_id = _priors_id(load_settings(source, overrides))
        matching = (build for build in builds if _priors_id(_settings_of(build)) == priors_id)
        wanted = f"the config {source}, with this --set"
    else:
        matching = (build for build in builds if build.dataset == source)
        wanted = f"a data set or config `{source}`"
    latest = next(matching, None)
    if latest is None:
        others = f"; it has those of the data sets {', '.join(datasets)}" if datasets else ""
        raise UserError(f"{workspace.location} has no complete priors of {wanted}{others}")
    return latest


def _settings_of(build: manifests.BuildRecord) -> Settings:
    return Settings.model_validate_json(build.config)


def _models(settings: Settings) -> set[str]:
    """The hub models that priors may be made with."""
    prior = settings.prior
    names = [settings.language.model, T5_VOCABULARY, settings.encoder.sentence_model, settings.encoder.model]
    if prior.is_rendered:
        names += [prior.model, prior.adapter, prior.image_model, prior.svd_model]
    return {name.partition("@")[0] for name in names}


def _priors_id(settings: Settings) -> str:
    """A hash of only those settings that decide the priors."""
    portable = without_paths(settings)
    deciding = Settings(
        dataset=DatasetSettings(name=portable.dataset.name),
        language=portable.language,
        prior=portable.prior,
        encoder=portable.encoder,
    )
    return config_id(deciding)


def import_priors(workspace: Workspace, source: Workspace) -> dict[str, int]:
    exports = [record for record in manifests.records(source) if record.kind == "export"]
    if not exports:
        raise UserError(f"{source.location} is not an export of priors")
    return _copy(source, workspace, exports, pins.every(source))


def _copy(
    source: Workspace, target: Workspace, records: list[manifests.BuildRecord], commits: list[pins.Pin]
) -> dict[str, int]:
    """Copies the builds' priors, and counts their rows by table."""
    for pin in commits:
        target_pin = pins.find(target, pin.name, pin.revision)
        if target_pin and target_pin != pin:
            raise UserError(
                f"the priors were made with {pin.name} at commit {pin.commit[:7]}, and {target.location} "
                f"uses {target_pin.commit[:7]}; their rows would mix, so choose a new workspace"
            )
    target.create()
    # The commits come first, so that rows which `target` adds later are made by the same models.
    for pin in commits:
        pins.record(target, pin)

    schemas = graph.schemas()
    copied_schemas = {table: schemas[table] for table in TABLES}
    row_counts: dict[str, int] = dict.fromkeys(TABLES, 0)
    for record in records:
        copied = copy_build(source, target, record, copied_schemas, clip_file)
        for table in TABLES:
            row_counts[table] += copied[table]
    views.publish(target, schemas)
    return row_counts
