"""The package as users install it, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support.projects import command
from support.servers import up

ROOT = Path(__file__).parents[2]


def run(*line, **options):
    return subprocess.run(list(map(str, line)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_up_work_beside_a_users_own_model_py(tmp_path, source):
    clone, environment, home = tmp_path / "clone", tmp_path / "environment", tmp_path / "home"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=clone)
        package = next(clone.glob("dist/*.whl"))
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All"],
        ):
            run("git", *step, cwd=clone)
        package = f"git+{clone.as_uri()}"
    # The new environment borrows this one's libraries, but not its link to the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    next(environment.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(
        environment / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(clone)

    home.mkdir()
    for name in ("model", "tasks", "storage"):
        (home / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    assert str(environment) in run(
        environment / "bin/python", "-c", "import mamba_vmr.model as m; print(m.__file__)", cwd=home
    )
    program = environment / "bin/mamba-vmr"
    with up(home, program) as (_, server):
        assert "is in cartoon-09 from" in command("demo", cwd=home, program=program, env=server).stdout
        parameters = ["-p", "config=mamba-vmr-demo/demo.toml", "-p", "workspace=mamba-vmr-demo/workspace"]
        line = ["-m", "prefect", "deployment", "run", "evaluate/tvr", "--watch", "--watch-interval", 1, *parameters]
        command(*line, cwd=home, program=environment / "bin/python", env=server)
