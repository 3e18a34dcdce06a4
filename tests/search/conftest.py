import shutil

import pytest
from support.footage import small_library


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
