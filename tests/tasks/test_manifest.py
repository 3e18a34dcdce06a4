import shutil
from pathlib import Path

from mamba_vmr.storage import manifests
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.pipeline.manifest import config_id


def test_a_released_config_keeps_its_id_until_a_newer_setting_is_changed(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format-1.tar.gz", tmp_path, filter="data")
    (record,) = manifests.records(Workspace(tmp_path / "workspace"))
    settings = Settings.model_validate_json(record.config)
    assert config_id(settings) == config_id(override(settings, {"video.sampling": "clips"})) == record.config_id
    assert config_id(override(settings, {"video.sampling": "shots"})) != record.config_id
