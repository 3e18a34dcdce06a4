import json
import shutil

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.training.checkpoints import adopt_checkpoint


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


def test_a_checkpoints_inputs_are_adopted(adopt):
    assert adopt.about["sampling"] == "clips"
    other = {"name": "some/encoder", "identity": ["some/encoder", "v2"]}
    encoders = adopt.about["encoders"] | {"clips": other, "text": other}
    settings = adopt(prior="none", sampling="shots", encoders=encoders)
    assert (settings.prior.source, settings.video.sampling) == ("none", "shots")
    assert (settings.encoder.model, settings.encoder.revision) == ("some/encoder", "v2")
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
