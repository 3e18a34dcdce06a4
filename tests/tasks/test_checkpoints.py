import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.network.batch import Queries, Videos
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.training.checkpoints import adopt_checkpoint
from support.projects import Project, computed
from support.studies import ablate, study


@pytest.fixture
def adopt(built_once, tmp_path):
    folder = shutil.copytree(min((built_once.location / "media/models").iterdir()), tmp_path / "checkpoint")
    about = json.loads((folder / "model.json").read_text())

    def adopt(*overrides, **changes):
        changed = {key: value for key, value in (about | changes).items() if value is not None}
        (folder / "model.json").write_text(json.dumps(changed))
        settings = override(Settings(dataset={"name": "library"}), overrides)
        return adopt_checkpoint(folder, settings, built_once.workspace)[0]

    adopt.about = about
    return adopt


def test_a_checkpoints_inputs_are_adopted(adopt, built_once, tmp_path):
    assert adopt.about["sampling"] == "clips"
    (own := tmp_path / "encoder").mkdir()
    other = {"name": str(own), "identity": built_once.workspace.hashes.of(own)}
    encoders = adopt.about["encoders"] | {"clips": other, "text": other}
    settings = adopt(prior="none", sampling="shots", encoders=encoders)
    assert (settings.prior.source, settings.video.sampling) == ("none", "shots")
    assert settings.encoder.model == str(own)
    assert settings.dataset.clip_seconds == adopt.about["inputs"]["clip_seconds"]
    assert adopt(format=1, sampling=None).video.sampling == "clips"


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("prior.source=none", "prior.source=storyboard, not none"),
        ("video.sampling=shots", "video.sampling=clips, not shots"),
        ("dataset.clip_seconds=7", "not 7"),
        ("encoder.model=some/encoder", "vit_base_patch32_clip_224.openai for clips, not some/encoder"),
    ],
)
def test_a_stated_input_that_differs_is_refused(adopt, stated, message):
    with pytest.raises(UserError, match=message):
        adopt(stated)


def test_a_checkpoint_does_not_choose_what_code_is_imported(adopt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundled.py").write_text("open('ran', 'w').close()")
    for changes in ({"prior": "bundled:X"}, {"network": adopt.about["network"] | {"backbone": "bundled:X"}}):
        with pytest.raises(UserError, match="needs the code bundled:X"):
            adopt(**changes)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format-1.tar.gz", tmp_path, filter="data")
    return Project(tmp_path)


def test_a_format_1_checkpoint_gives_the_answers_that_its_release_gave(old):
    def vectors(*shape, width=512):
        return torch.nn.functional.normalize(torch.tensor(random.randn(1, *shape, width)).float(), dim=-1)

    random, two = np.random.RandomState(0), torch.tensor([2])
    _, model = adopt_checkpoint(min((old.location / "media/models").iterdir()), old.settings(), old.workspace)
    videos = Videos(vectors(20), torch.tensor([20]), vectors(1), vectors(1, width=384), torch.ones(1, 20, 1).long())
    queries = Queries(vectors(), vectors(), vectors(2), two, vectors(2), two, videos.line_sentences)
    found, _ = model.locate(videos, queries, 2)
    answers = torch.cat([found.start, found.end, found.score, model.matcher(videos, queries)], 1)[0].tolist()
    assert answers == pytest.approx([0.3736, 3.2866, 19.6557, 18.5493, 0.9408, 0.0029, 14.5945], abs=1e-3)


def test_a_format_1_workspace_keeps_its_model_but_never_in_a_table_with_new_ones(old):
    (folder,) = (old.location / "media/models").iterdir()
    summary = old.run()
    assert "train" not in computed(summary) and summary.checkpoint == str(folder)
    assert any("model.regression=true" in note for note in summary.notes)
    assert study(old).main.record.model_key == folder.name
    found = ablate(old, ["no-gate"], seeds=2)
    assert [len(seeds) for seeds in found.runs.values()] == [2, 2] and found.main.record.model_key != folder.name
