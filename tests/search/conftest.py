import dataclasses
import os
import shutil

import pytest
from mamba_vmr.tasks.tracks.table import TRACKS
from support.faults import Faults
from support.footage import ball, default_library, small_library


@pytest.fixture
def videos(built):
    """Two cartoons, already in the workspace's cache."""
    folder = built.folder / "mine"
    folder.mkdir()
    for file in built.folder.glob("videos/cartoon-0[01].*"):
        shutil.copy(file, folder)
    return folder


@pytest.fixture
def library(built, videos):
    library = small_library(built.location)
    assert library.add(videos) == []
    return library


@pytest.fixture
def footage(tmp_path):
    """Three tiny videos. The red one is the newest."""
    folder = tmp_path / "footage"
    folder.mkdir()
    for age, colour in enumerate(("red", "blue", "green")):
        (folder / f"{colour}.mp4").write_bytes(ball(colour))
        os.utime(folder / f"{colour}.mp4", (1e9, 1e9 - age))
    return folder


@pytest.fixture
def place(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def indexed(footage, place):
    library = default_library(place)
    assert library.add(footage) == []
    return library


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """Pictures get stand-in vectors, and on-screen text, which would load PyTorch in every worker, is not read."""
    monkeypatch.setitem(TRACKS, "text", dataclasses.replace(TRACKS["text"], reads="sound"))
    return Faults(tmp_path / "faults", monkeypatch)
