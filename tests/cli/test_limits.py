"""Input past a limit is refused by the real command, under a cap that reading it would break."""

import functools
import os

import numpy as np
import pytest
from support.footage import CLIP
from support.projects import BIN, Project, command
from support.servers import program
from support.videos import encode, ffmpeg

CAPS = ["--data=4200000000", "--cpu=60"]
TERABYTE = 2**40


@pytest.fixture
def capped():
    return functools.partial(
        command, *CAPS, BIN / "mamba-vmr", program=program("prlimit"), env={"OMP_NUM_THREADS": "2"}
    )


def hollow(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_search_names_what_is_too_large_and_searches_the_rest(capped, tmp_path):
    plain = encode(tmp_path / "plain.mp4")
    hollow(tmp_path / "plain.srt", TERABYTE)
    ffmpeg("-itsscale", 50000, "-i", plain, "-c", "copy", tmp_path / "endless.mkv")
    ffmpeg("-f", "lavfi", "-i", "color=s=10000x8000", "-frames:v", 1, "-c:v", "mjpeg", tmp_path / "vast.mov")
    done = capped("search", "bars", tmp_path, "--workspace", tmp_path / ".index", "--set", CLIP)
    for cause in ("limit of 16 MiB", "hours is over the limit of 48", "10000x8000 are over the limit"):
        assert cause in done.stderr
    assert "plain.mp4" in done.stdout
    assert "the limit is 2000" in capped("search", "word " * 20000, tmp_path, ok=False).stderr


def test_annotations_and_predictions_past_the_limit_are_refused(capped, tmp_path):
    huge = hollow(tmp_path / "huge.jsonl", TERABYTE)
    (tmp_path / "val.txt").write_text("a 0 1##a door opens\n")
    for line in (["plan", Project.create(tmp_path, val=huge).config, "--until", "fuse"], ["score", "val.txt", huge]):
        assert "over the limit of 2048 MiB" in capped(*line, cwd=tmp_path, ok=False).stderr


def test_features_past_the_limit_are_refused(capped, tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "val.txt").write_text("a 0 1##a door opens\n")
    with (tmp_path / "features/a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**29, 512)})
        file.truncate(file.tell() + TERABYTE)
    config = Project.create(tmp_path, val="val.txt", features="features", clip_seconds=1).config
    assert "over the limit" in capped("run", config, "--only", "embed-videos", cwd=tmp_path, ok=False).stderr


def test_a_data_sets_video_past_the_limit_is_refused(capped, tmp_path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "val.txt").write_text("a 0 1##a door opens\n")
    ffmpeg("-itsscale", 50000, "-i", encode(tmp_path / "plain.mp4"), "-c", "copy", video := tmp_path / "videos/a.mp4")
    os.truncate(video, TERABYTE)
    config = Project.create(tmp_path, val="val.txt", videos="videos").config
    assert "over the limit of 48" in capped("run", config, "--only", "embed-videos", cwd=tmp_path, ok=False).stderr
