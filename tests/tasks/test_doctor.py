import shutil
import types

import pytest
import torch
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.network import scan
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline.doctor import Doctor, examine
from support.projects import command


def findings(project, *overrides):
    return {found.check: found for found in examine(str(project.config), overrides, project.workspace, Observer())}


def files(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def test_every_part_is_tried_and_the_workspace_is_left_as_it_is(built, rendered):
    before, found = files(built.location), findings(built, *rendered)
    assert list(found) == ["data", "weights", "render", "encoder", "kernel", "training", "disk"]
    assert all(own.passed for own in found.values()), found
    assert "28 queries, 4 videos" in found["data"].detail and files(built.location) == before


def test_each_fault_gets_its_cause_and_cure_and_the_rest_is_still_tried(fresh, rendered, monkeypatch):
    for video in (fresh.folder / "videos").glob("*.mp4"):
        video.write_bytes(b"not a video")
    right = scan.chunked_scan
    monkeypatch.setattr(scan, "chunked_scan", lambda x, *rest: right(x, *rest) * (1 + (x.dtype == torch.float32)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1e6))
    found = findings(fresh, *rendered, "prior.width=16")
    assert [name for name, own in found.items() if own.passed] == ["data"]
    assert "renders only at 48 x 32" in found["weights"].detail and ".mp4" in found["encoder"].detail
    assert "off its reference" in found["kernel"].detail and "1 MB free" in found["disk"].detail
    assert all("; " in own.detail for own in found.values() if not own.passed) and not fresh.location.exists()


def test_a_folder_and_a_bank_are_checked_against_the_whole_data_set(fresh):
    def prior_check(*overrides):
        scratch = Workspace(fresh.folder / "scratch")
        doctor = Doctor(fresh.settings("model.preset=zero-shot", *overrides), fresh.workspace, scratch, Observer())
        return {name: check for name, check, _ in doctor.checks()}["prior"]()

    assert "has the true moments" in prior_check("prior.source=retrieved")
    with pytest.raises(UserError, match="empty bank"):
        prior_check("prior.source=retrieved", "dataset.train=")
    item = fresh.pipeline().data.items[-1]
    (fresh.folder / "clips" / item.split).mkdir(parents=True)
    (fresh.folder / "clips" / item.split / f"{item.query.id}.mp4").touch()
    folder = ["prior.source=folder", f"prior.folder={fresh.folder / 'clips'}", "language.match_subtitles=false"]
    assert prior_check(*folder).endswith("has 1 of the 28 clips")


def test_the_command_prints_a_line_for_each_check_and_fails_if_one_does(tmp_path):
    (tmp_path / "my.toml").write_text('[dataset]\nname = "my"\nval = "lost.jsonl"\n[model]\npreset = "zero-shot"')
    done = command("doctor", "my.toml", cwd=tmp_path, ok=False)
    data, weights, encoder, disk = done.stdout.splitlines()
    assert done.returncode == 1 and data.startswith("data      FAILED: dataset.val:") and "lost.jsonl" in data
    assert encoder.startswith("encoder   passed in ") and "depends on the data" in disk
    assert weights.startswith("weights   passed in ") and [file.name for file in tmp_path.iterdir()] == ["my.toml"]
