"""Whatever decides a row is in its key: every setting that a stage reads while it computes changes all of its keys."""

import collections
import contextlib
import shutil
import typing
from pathlib import Path

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine import config
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.engine.settings.section import Section
from mamba_vmr.tasks.pipeline import graph
from mamba_vmr.tasks.pipeline.manifest import changes_results
from mamba_vmr.tasks.pipeline.run import Pipeline
from mamba_vmr.tasks.training import train

SECTIONS = {field.annotation: name for name, field in Settings.model_fields.items()}
HARMLESS = {
    ("embed-videos", "dataset.name"): "it only labels a long video's unfinished pieces",
    ("render", "prior.revision"): "the test's model is a folder, which is known by its content",
}
NEED_A_REAL_MODEL = {"encoder.model", "encoder.revision", "model.checkpoint"}
"""Settings whose made-up values a pipeline may refuse."""


def record_reads(monkeypatch):
    """The settings that each stage reads while it computes."""
    reads, computing = collections.defaultdict(set), []

    def read(section, name):
        if computing and type(section) in SECTIONS:
            names = type(section).model_fields.keys()
            reads[computing[-1]] |= {
                f"{SECTIONS[type(section)]}.{field}" for field in names if name in (field, "model_dump")
            }
        return object.__getattribute__(section, name)

    def watched(compute):
        def watching(stage, rows):
            computing.append(stage.name)
            try:
                return list(compute(stage, rows))
            finally:
                computing.pop()

        return watching

    # A checkpoint's description and the title of its curves only repeat the settings.
    monkeypatch.setattr(train, "_title", lambda _: "title")
    monkeypatch.setattr(train, "prior_provenance", lambda _: {})
    monkeypatch.setattr(Section, "__getattribute__", read)
    for stage in graph.STAGES.values():
        monkeypatch.setattr(stage, "compute", watched(stage.compute))
    return reads


def other_values(key, value, used):
    """Candidates, of which validation refuses some. `used` is the value once the preset has filled it in."""
    kinds = [config.TYPES[key], *typing.get_args(config.TYPES[key])]
    choices = [
        choice for kind in kinds if typing.get_origin(kind) is typing.Literal for choice in typing.get_args(kind)
    ]
    if choices:
        return [choice for choice in choices if choice != used]
    if isinstance(used, bool):
        return [not used]
    if isinstance(used, int | float):
        return [used * 2 or 1, used / 2]
    return {"prior.source": ["shuffled"], "model.backbone": ["transformer"]}.get(key, [f"{value}-other", 16, 17])


@pytest.mark.parametrize("kind", ["rendered", "retrieved", "storyboard"])
def test_each_setting_that_a_stage_reads_changes_all_its_keys(fresh, chat, rendered, monkeypatch, kind):
    for split in ("train", "val"):
        lines = (fresh.folder / f"{split}.jsonl").read_text().splitlines()
        (fresh.folder / f"{split}.jsonl").write_text("\n".join(lines[::7]))
    overrides = {
        "rendered": [*chat.overrides, *rendered, "prior.profile=draft", "prior.samples=2", "train.epochs=1"],
        "retrieved": ["prior.source=retrieved", "model.preset=zero-shot"],
        "storyboard": ["train.epochs=1"],
    }[kind]
    pipeline = fresh.pipeline(*overrides)
    with monkeypatch.context() as patch:
        reads = record_reads(patch)
        assert pipeline.run().status == "complete"
    assert "evaluation.shortlist" in reads["evaluate"] and "encoder.model" in reads["embed-videos"]

    stated, used = config.flat(pipeline.settings.model_dump()), config.flat(pipeline._as_used()[0])
    forgotten = set()
    for key in sorted(filter(changes_results, set().union(*reads.values()))):
        for value in other_values(key, stated[key], used[key]):
            with contextlib.suppress(UserError):
                changed = Pipeline(config.override(pipeline.settings, {key: value}), fresh.workspace)
                for stage in (stage for stage, keys in reads.items() if key in keys):
                    if changed.bound[stage].rows.keys() & pipeline.bound[stage].rows.keys():
                        forgotten.add((stage, key))
                break
        else:
            assert key in NEED_A_REAL_MODEL, "no other value was accepted"
    assert forgotten - HARMLESS.keys() == set()


def test_a_model_file_that_a_relative_path_names_is_known_by_its_content(fresh, rendered, adapter, monkeypatch):
    def variant():
        overrides = [*rendered, "prior.profile=draft", "prior.adapter=adapter.safetensors"]
        return fresh.pipeline(*overrides).stages["render"].variant

    monkeypatch.chdir(fresh.folder)
    file = Path(shutil.copy(next(adapter.glob("*.safetensors")), "adapter.safetensors"))
    before = variant()
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    assert variant() != before
