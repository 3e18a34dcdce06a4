"""A model that is updated on the hub. The hub's cache stands in for the hub, as it does when it is offline."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.storage import pins
from mamba_vmr.storage.workspace import Workspace, WorkspaceError
from mamba_vmr.tasks.engine import residents
from mamba_vmr.tasks.engine.encoders import picture_encoder, sentence_encoder
from mamba_vmr.tasks.engine.models import pinned
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.pipeline.exchange import export_priors, import_priors
from mamba_vmr.tasks.priors.render import Render
from mamba_vmr.tasks.training.checkpoints import adopt_checkpoint
from support.encoders import save_encoder
from support.projects import computed

OLD, NEW = "a" * 40, "b" * 40
TINY = ["encoder.model=lab/encoder", "run.device=cpu"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub(name, commit)` moves a repository's `main`, and returns the folder for that commit's files."""
    from huggingface_hub import constants

    settings = Settings(dataset={"name": "test"})
    (cache := tmp_path / "hub").mkdir()
    pinned(None, "google-t5/t5-small").folder("tokenizer.json")
    sentence_encoder(settings)
    for repository in Path(constants.HF_HUB_CACHE).iterdir():
        (cache / repository.name).symlink_to(repository)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(PictureEncoder, "embed", lambda self, texts: self.loaded.embed(texts))  # No export is made.

    def publish(name, commit):
        repository = cache / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(commit)
        return repository / "snapshots" / commit

    save_encoder(publish("lab/encoder", OLD))
    yield publish
    residents.release()


def update(hub):
    save_encoder(hub("lab/encoder", NEW), seed=1)
    residents.release()


def test_a_workspace_keeps_its_commit_until_a_revision_moves_it(hub, fresh, tmp_path):
    def dog(workspace, *more):
        return picture_encoder(fresh.settings(*TINY, *more), workspace).embed_texts(["a dog"])

    first, before = computed(fresh.run(*TINY, until="embed-text")), dog(fresh.workspace)
    update(hub)
    assert not np.allclose(dog(Workspace(tmp_path / "new")), before, atol=0.01)
    assert np.array_equal(dog(fresh.workspace), before) and not computed(fresh.run(*TINY, until="embed-text"))
    moved = fresh.run(*TINY, f"encoder.revision={NEW}", until="embed-text")
    assert computed(moved) == {"embed-text": first["embed-text"]}
    assert np.array_equal(dog(fresh.workspace, f"encoder.revision={NEW}"), dog(Workspace(tmp_path / "new")))
    assert pinned(fresh.workspace, f"lab/encoder@{NEW}").commit == NEW


def test_a_build_records_every_model_and_renders_with_the_recorded_one(hub, fresh, cogvideox, adapter):
    shutil.copytree(cogvideox, hub("lab/video", OLD))
    shutil.copytree(adapter, hub("lab/adapter", OLD))
    own = [*TINY, "prior.source=cogvideox", "prior.model=lab/video", "prior.adapter=lab/adapter", "prior.profile=draft"]
    assert fresh.run(*own, until="embed-priors", limit=1).status == "complete"
    others = {"google-t5/t5-small", fresh.settings().encoder.sentence_model}
    assert {pin.name for pin in pins.every(fresh.workspace)} == {"lab/encoder", "lab/video", "lab/adapter", *others}
    hub("lab/video", NEW), hub("lab/adapter", NEW)  # With no files, so loading either would fail.
    assert len(list(Render(fresh.settings(*own), fresh.workspace).renderer().render(["a dog"], [0]))) == 1


def test_exported_priors_and_checkpoints_carry_their_commits(hub, fresh, tmp_path):
    checkpoint = Path(fresh.run(*TINY, "train.epochs=1", until="train").checkpoint)
    export_priors(fresh.workspace, "demo", export := Workspace(tmp_path / "export"))
    update(hub)
    import_priors(taker := Workspace(tmp_path / "taker"), export)
    assert pinned(taker, "lab/encoder").commit == OLD

    (newer := Workspace(tmp_path / "newer")).create()
    assert pinned(newer, "lab/encoder").commit == NEW
    with pytest.raises(UserError, match=r"lab/encoder at commit aaaaaaa, and .* uses bbbbbbb"):
        import_priors(newer, export)
    assert not newer.exists("tables")

    plain = Settings(dataset={"name": "test"})
    assert adopt_checkpoint(checkpoint, plain, taker)[0].encoder.revision == "main"
    assert adopt_checkpoint(checkpoint, plain, newer)[0].encoder.revision == OLD
    with pytest.raises(UserError, match=f"lab/encoder@{OLD} for clips, not lab/encoder@{NEW}"):
        adopt_checkpoint(checkpoint, fresh.settings(*TINY, "encoder.revision=main"), newer)


def test_the_first_record_wins_and_a_bad_one_is_named(tmp_path):
    (workspace := Workspace(tmp_path)).create()
    old, new = (pins.Pin("lab/model", "main", commit) for commit in (OLD, NEW))
    assert pins.record(workspace, old) == pins.record(workspace, new) == old
    (file,) = (tmp_path / pins.FOLDER).iterdir()
    file.write_bytes(b"")  # As a full disk leaves it.
    assert pins.record(workspace, new) == pins.find(workspace, "lab/model", "main") == new
    file.write_text(json.dumps(new._replace(commit="../..")._asdict()))
    with pytest.raises(WorkspaceError, match=f"{file.name} is damaged"):
        pinned(workspace, "lab/model")
