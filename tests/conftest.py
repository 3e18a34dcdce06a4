import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from mamba_vmr.base.imports import collect_garbage_seldom
from support.projects import Project

collect_garbage_seldom()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest_plugins = ["support.renderers", "support.servers"]


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Nothing of the user's is read or changed, but for downloaded models."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        patch.setenv("PREFECT_HOME", str(home / "prefect"))
        for name in (
            "MAMBA_VMR_WORKSPACE",
            "MAMBA_VMR_DATA",
            "MAMBA_VMR_API_KEY",
            "PREFECT_API_URL",
            "PREFECT_API_AUTH_STRING",
        ):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def data():
    from support.servers import needed

    return Path(needed(os.environ.get("MAMBA_VMR_TEST_DATA"), "real data: set MAMBA_VMR_TEST_DATA")).resolve()


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Four of the demo's videos, with their subtitles, queries and config. Do not change it."""
    from mamba_vmr.tasks.datasets.sample import write_sample

    config = write_sample(tmp_path_factory.mktemp("sample"), videos=4)
    config.write_text(config.read_text().replace("epochs = 10", "epochs = 2\n[model]\nmembers = 1\nwidth = 32"))
    return config.parent


@pytest.fixture(scope="session")
def built_once(sample, tmp_path_factory):
    project = Project(shutil.copytree(sample, tmp_path_factory.mktemp("built") / "project"))
    assert project.run().status == "complete"
    return project


@pytest.fixture
def fresh(sample, tmp_path):
    """The sample, with nothing computed."""
    return Project(shutil.copytree(sample, tmp_path / "project"))


@pytest.fixture
def built(built_once, tmp_path):
    """The sample, with every stage computed."""
    return Project(shutil.copytree(built_once.folder, tmp_path / "project"))


@pytest.fixture
def page():
    """A page in a real Chromium."""
    from playwright.sync_api import sync_playwright
    from support.servers import program

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        yield browser.new_page()
        browser.close()
