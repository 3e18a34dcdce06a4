"""The package as users install it, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support.footage import CLIP
from support.projects import command, wait_for
from support.servers import up

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def run(*line, **options):
    return subprocess.run(list(map(str, line)), check=True, capture_output=True, text=True, **options).stdout


def source_files():
    names = run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines()
    return [name for name in names if (ROOT / name).exists()]


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """An environment with the package from a git URL. It borrows this one's libraries."""
    clone, environment = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("environment")
    for name in source_files():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All", cwd=clone)

    run(sys.executable, "-m", "venv", "--without-pip", environment)
    libraries = [sysconfig.get_path("purelib"), str(Path(pytest.__file__).parents[1])]
    next(environment.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text("\n".join(libraries))
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(environment / "bin/python", "-m", "pip", "install", *options, f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    return environment


@pytest.fixture
def environment(request):
    """The one that `.ci/clean-install` made, with the newest libraries, if there is one."""
    clean = os.environ.get("MAMBA_VMR_TEST_INSTALLED")
    return Path(clean) if clean else request.getfixturevalue("from_git")


def test_every_source_file_is_installed(from_git):
    folders = PROJECT["tool"]["setuptools"]["package-dir"].values()
    expected = [name for name in source_files() if name.partition("/")[0] in folders]
    package = next(from_git.glob("lib/*/site-packages/mamba_vmr"))
    assert "cli/main.py" in expected
    assert [name for name in expected if not (package / name).is_file()] == []


def test_each_dependency_admits_the_tested_version_and_is_capped():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    tested = dict(line.partition(";")[0].split("==") for line in lines if "==" in line)
    for requirement in map(Requirement, PROJECT["project"]["dependencies"]):
        version = Version(tested[requirement.name])
        assert version in requirement.specifier
        if requirement.name == "av":  # The next one is tested in the clean install.
            assert f">={version}" in str(requirement) and f"{version.major + 2}" not in requirement.specifier
        else:
            assert f"{version.major + 1}" not in requirement.specifier, requirement


def test_the_commands_work_beside_a_users_own_model_py(tmp_path, environment):
    home = tmp_path
    for name in ("model", "tasks", "storage"):
        (home / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    python, program = environment / "bin/python", environment / "bin/mamba-vmr"
    assert str(environment) in run(python, "-c", "import mamba_vmr.model as m; print(m.__file__)", cwd=home)

    with up(home, program) as (_, server):
        assert "is in cartoon-09 from" in command("demo", cwd=home, program=program, env=server).stdout
        parameters = ["-p", "config=mamba-vmr-demo/demo.toml", "-p", "workspace=mamba-vmr-demo/workspace"]
        line = ["-m", "prefect", "deployment", "run", "evaluate/tvr", "--watch", "--watch-interval", 1, *parameters]
        command(*line, cwd=home, program=python, env=server)

    def output_of(*arguments):
        return command(*arguments, cwd=home, program=program).stdout

    assert output_of("--version").startswith("mamba-vmr 0.") and "passed" in output_of("doctor")
    place = ["--workspace", "mamba-vmr-demo/workspace", "--set", CLIP]
    assert "1 video can be searched" in output_of("index", "mamba-vmr-demo/videos/cartoon-10.mp4", *place)
    assert "cartoon-10.mp4" in output_of("search", "a rocket", *place)
    line, token = [program, "serve", "--port", "0", "--no-browser", *place], {"MAMBA_VMR_TOKEN": "secret"}
    with subprocess.Popen(line, cwd=home, env=os.environ | token, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, headers={"Authorization": "Bearer secret"}, timeout=120) as client:
                assert client.get("/").is_success and client.get("/static/main.js").is_success
                assert wait_for(lambda: client.get("/api/search?q=a rocket").json())[0]["video"].endswith("10.mp4")
        finally:
            server.terminate()
