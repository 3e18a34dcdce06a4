"""The package as users install it, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
from support.footage import CLIP
from support.projects import command, wait_for
from support.servers import up

ROOT = Path(__file__).parents[2]


def run(*line, **options):
    return subprocess.run(list(map(str, line)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_work_beside_a_users_own_model_py(tmp_path, source):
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

    def own(*arguments):
        return command(*arguments, cwd=home, program=program).stdout

    assert own("--version").startswith("mamba-vmr 0.") and "passed" in own("doctor")
    place = ["--workspace", "mamba-vmr-demo/workspace", "--set", CLIP]
    assert "1 video can be searched" in own("index", "mamba-vmr-demo/videos/cartoon-10.mp4", *place)
    assert "cartoon-10.mp4" in own("search", "a rocket", *place)
    line, token = [program, "serve", "--port", "0", "--no-browser", *place], {"MAMBA_VMR_TOKEN": "secret"}
    with subprocess.Popen(line, cwd=home, env=os.environ | token, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, headers={"Authorization": "Bearer secret"}, timeout=120) as client:
                assert client.get("/").is_success and client.get("/static/main.js").is_success
                assert wait_for(lambda: client.get("/api/search?q=a rocket").json())[0]["video"].endswith("10.mp4")
        finally:
            server.terminate()
