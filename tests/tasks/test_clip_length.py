import random
from collections import defaultdict

import numpy as np
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.media.features import FeatureSource
from mamba_vmr.tasks.datasets.load import load_dataset
from support.projects import Project


def project_of(folder, ends):
    """A video of 30 rows of a second for each moment's end."""
    (folder / "features").mkdir()
    for number in range(len(ends)):
        np.save(folder / f"features/v{number}", np.ones((30, 4), np.float32))
    (folder / "val.txt").write_text("".join(f"v{n} 0 {end}##someone sits\n" for n, end in enumerate(ends)))
    return Project.create(folder, val="val.txt", features="features", clip_seconds=1)


def notes(project, clip_seconds, limit=None):
    return load_dataset(project.settings(f"dataset.clip_seconds={clip_seconds}"), True, limit).notes


@pytest.mark.parametrize("clip_seconds", [0.5, 2])
def test_a_plan_for_a_pilot_is_checked_against_all_the_annotations(tmp_path, clip_seconds):
    project = project_of(tmp_path, range(15, 31))
    done = project.command("plan", "--limit", 2, set=[f"dataset.clip_seconds={clip_seconds}"], ok=False)
    assert "the annotations fit rows of about" in done.stderr and notes(project, 1, limit=2) == []


@pytest.mark.parametrize(("ends", "clip_seconds"), [([10, 15, 20, 25, 30], 2), ([25, 30], 0.5), ([30] * 40, 1.25)])
def test_weak_evidence_is_a_note(tmp_path, ends, clip_seconds):
    (note,) = notes(project_of(tmp_path, ends), clip_seconds)
    assert f"check that dataset.clip_seconds is {clip_seconds}, since the annotations fit rows of about 1 s" in note


def test_a_mistyped_moment_neither_refuses_the_right_length_nor_hides_a_wrong_one(tmp_path):
    project = project_of(tmp_path, [875, *range(15, 31)])
    assert notes(project, 1) == []
    with pytest.raises(UserError, match="fit rows of about 1 s"):
        notes(project, 2)


def test_only_a_sample_of_the_headers_is_read(tmp_path, monkeypatch):
    opened, open_source = [], FeatureSource._open
    monkeypatch.setattr(FeatureSource, "_open", lambda source: opened.append(source) or open_source(source))
    assert notes(project_of(tmp_path, [30] * 150), 1) == [] and len(opened) == 100


def test_random_parts_of_charades_are_refused_only_with_a_wrong_length(data, tmp_path):
    from mamba_vmr.tasks.datasets.clip_length import check_clip_length

    folder, by_video, chance = data / "charades", defaultdict(list), random.Random(0)
    project = Project.create(tmp_path, train=folder / "train.txt", features=folder / "features", clip_seconds=1)
    for item in load_dataset(project.settings(), True).items:
        by_video[item.video].append(item)

    def part(videos):
        return [item for items in chance.sample(list(by_video.values()), videos) for item in items]

    assert sum(bool(check_clip_length(part(n), 1)) for n in (1, 2, 3, 5, 8, 16, 40) for _ in range(40)) < 8
    for _ in range(20):
        with pytest.raises(UserError, match=r"clip_seconds is 2"):
            check_clip_length(part(16), 2)
