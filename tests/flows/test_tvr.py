"""docs/tvr.md, followed on 20 of TVR's queries with a real vLLM and real diffusers."""

import contextlib
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.config import load_settings
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.engine.settings import LanguageSettings
from mamba_vmr.tasks.language.answers import yes_log_odds
from mamba_vmr.tasks.language.connection import Connection
from mamba_vmr.tasks.language.prompts import fill_quoted, load_prompts
from mamba_vmr.tasks.language.server import Server
from mamba_vmr.tasks.language.yes_or_no import ONE_TOKEN, YesOrNo, gives_logprobs
from PIL import Image
from support.projects import BIN, Project
from support.servers import API_KEY, LANGUAGE_MODEL, http_status, prefect_call

PAGE = Path(__file__).parents[2] / "docs/tvr.md"
LINES = ["Come in, and sit down.", "Où est mon café ?", "I never knew that you did that."]


@pytest.fixture(scope="module")
def vllm(vllm_program, tmp_path_factory):
    """Started as a run starts it, but only once."""
    language = LanguageSettings(
        model=LANGUAGE_MODEL, vllm=vllm_program, vllm_args=("--block-size", "16"), timeout_s=1800, retries=0
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAMBA_VMR_API_KEY", API_KEY)
        connection = Connection(language, Workspace(tmp_path_factory.mktemp("vllm")))
    with contextlib.closing(connection):
        yield connection


def test_every_route_of_our_vllm_needs_the_key(vllm):
    root = vllm.url.removesuffix("/v1")
    body = {"model": LANGUAGE_MODEL, "prompt": "Hello", "max_tokens": 1}
    for route in ("/v1/completions", "/invocations", "/tokenize"):
        assert http_status(root + route, body) == http_status(root + route, body, Authorization="Bearer no") == 401
        assert http_status(root + route, body, Authorization=f"Bearer {API_KEY}") == 200


def test_vllm_scores_many_pairs_in_a_request_as_it_scores_each_alone(vllm, monkeypatch):
    prompts = [fill_quoted(load_prompts(None)["relevance"], event="he drinks", subtitle=line) for line in LINES]
    tops = [vllm.chat(prompt, **ONE_TOKEN)["logprobs"]["content"][0]["top_logprobs"] for prompt in prompts]
    alone = [yes_log_odds([(entry["token"], entry["logprob"]) for entry in top]) for top in tops]
    monkeypatch.setattr(Connection, "chat", lambda *_, **__: pytest.fail("a pair was sent alone"))
    with contextlib.closing(YesOrNo(vllm, 64)) as many:
        assert many.log_odds(prompts) == pytest.approx(alone, abs=1e-3) and len(set(alone)) == 3


def test_vllm_writes_a_score_that_fits_the_schema(vllm, tmp_path, monkeypatch):
    monkeypatch.setenv("MAMBA_VMR_API_KEY", API_KEY)
    language = [f"language.model={LANGUAGE_MODEL}", f"language.url={vllm.url}", "language.timeout_s=1800"]
    settings = load_settings("tvr", [*language, "language.scoring=generated"])
    server = Server(settings, Workspace(tmp_path), load_prompts(None))
    (scores,) = server.each(lambda lines: server.score(["he drinks"], lines, "generated"), [Row("", "", LINES[:1])])
    assert scores.shape == (1, 1) and scores[0, 0] in [tenths / 10 for tenths in range(11)]
    assert gives_logprobs(settings.language, Workspace(tmp_path))


def lay_out(folder, source):
    """The five queries of each of four videos, with made-up frames and subtitles, and one test query."""
    queries = [json.loads(line) for line in (source / "tvr_val_release.jsonl").read_text().splitlines()]
    videos = sorted({(query["duration"], query["vid_name"]) for query in queries if query["duration"] > 30})[:4]
    chosen = [query for _, name in videos for query in queries if query["vid_name"] == name]
    spoken = [{"text": text, "start": 1 + 9 * n, "end": 5 + 9 * n} for n, text in enumerate(LINES)]
    files = {
        "tvr_train_release.jsonl": chosen[:14] + chosen[19:],
        "tvr_val_release.jsonl": chosen[14:19],  # Of two videos, as the controls need.
        "tvr_test_public_release.jsonl": [json.loads((source / "tvr_test_public_release.jsonl").open().readline())],
        "tvqa_preprocessed_subtitles.jsonl": [{"vid_name": name, "sub": spoken} for _, name in videos],
        "tvr_video2dur_idx.json": [
            {
                split: {name: [duration, n] for n, (duration, name) in enumerate(videos)}
                for split in ("val", "test_public")
            }
        ],
    }
    folder.mkdir(parents=True)
    for name, rows in files.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    chance = np.random.default_rng(0)
    for duration, name in videos:
        (frames := folder / "frames/show" / name).mkdir(parents=True)
        for number in range(1, round(3 * duration) + 1):
            Image.fromarray(chance.integers(0, 256, (4, 6, 3), np.uint8)).resize((48, 32)).save(
                frames / f"{number:05}.jpg"
            )


def blocks(models):
    """The page's commands from step 3 on. Only the models, the pilot's size and the time to wait are others."""
    flags = shlex.join(part for item in models for part in ("--set", item))
    page = PAGE.read_text().partition("\n## 3.")[2]
    page = re.sub(r"mamba-vmr \w+ tvr(-paper)?", lambda command: f"{command[0]} {flags}", page)
    overrides = json.dumps(dict(item.split("=", 1) for item in models))
    page = page.replace("'overrides={", f"'overrides={overrides[:-1]}, ").replace(
        "--watch", "--watch --watch-interval 1"
    )
    page = page.replace("--limit 20", "--limit 2").replace("calibrate tvr", "calibrate tvr --queries 2")
    page = page.replace("--try 20", "--try 3").replace("--limit 300", "--limit 2").replace("samples=8", "samples=2")
    return re.findall(r"```sh\n(.*?)```", page, re.DOTALL)


def test_the_page_names_one_profile_in_every_command():
    commands = re.findall(
        r"^(?:mamba-vmr (?!calibrate)\w+ tvr|prefect deployment run \S+/tvr).*", PAGE.read_text(), re.M
    )
    commands = [command for command in commands if " controls " not in command and "prior.source=none" not in command]
    assert len(commands) > 5 and all(re.search(r'prior\.profile(=|": ")fast', command) for command in commands)


def test_the_page_can_be_followed(vllm, rendered, prefect_up, data):
    environment, folder = prefect_up
    lay_out(folder / "data/tvr", data / "tvr")
    language = [f"language.model={LANGUAGE_MODEL}", f"language.url={vllm.url}", "language.timeout_s=1800"]
    controls, trying, piloting, building, copying, planning, nightly, predicting = blocks(
        [*language, *rendered, "train.epochs=2"]
    )
    project = Project(folder)

    def follow(block):
        variables = os.environ | environment | {"MAMBA_VMR_WORKSPACE": str(project.location)}
        variables["PATH"] = f"{BIN}{os.pathsep}{variables['PATH']}"
        done = subprocess.run(["bash", "-exc", block], cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout

    def stored():
        stages = ("decompose", "score_subtitles", "fuse", "render", "embed_videos")
        views = project.connect()
        return {stage: views.sql(f"SELECT count(*) FROM rows_{stage}").fetchall()[0][0] for stage in stages}

    assert "oracle" in follow(controls) and not any(stored()[stage] for stage in ("render", "score_subtitles"))
    assert "many pairs a request" in follow(trying)
    assert follow(piloting).count("cogvideox") >= 2
    assert follow(building).count(".mp4") == 5 and (folder / "report.html").exists()
    assert project.sql("SELECT count(DISTINCT query_id), count(*), min(len(vectors)) FROM priors") == [(20, 25, 4)]
    assert project.sql("SELECT count(*), count(DISTINCT score) > 40 FROM subtitle_scores") == [(60, True)]
    assert project.sql("SELECT DISTINCT queries FROM metrics WHERE subset = 'all'") == [(5,)]
    assert not project.sql("FROM failures")
    cards = [
        artifact["description"]
        for artifact in prefect_call(environment, "/artifacts/filter", {"artifacts": {"key": {"any_": ["metrics"]}}})
    ]
    assert {f"{variant}, seed 0, tvr: metrics, in percent" for variant in ("default", "paper")} <= set(cards)

    before, prompts = stored(), set(project.sql("SELECT prompt FROM prompts"))
    assert re.search(r"prior\.source +none +cogvideox", follow(copying))
    assert stored() == before
    relevance = folder / "prompts/relevance.txt"
    relevance.write_text(relevance.read_text().replace("relates to", "is said during"))
    assert "of 3 tried queries differ" in follow(planning) and stored()["render"] == before["render"]
    printed = follow(nightly)
    new = {stage: rows - before[stage] for stage, rows in stored().items()}
    changed = set(project.sql("SELECT prompt FROM prompts")) - prompts
    assert (new["decompose"], new["score_subtitles"], new["embed_videos"]) == (0, 20, 0)
    assert new["render"] == len(changed) <= new["fuse"] <= 20
    assert "+Say whether a subtitle is said during" in printed and "<video" in (folder / "worst.html").read_text()
    renders = project.sql("SELECT count(DISTINCT prompt) FROM prompts")[0][0]
    assert re.search(rf"renders that are new +{new['render']} +{renders}", printed)
    diffs = prefect_call(environment, "/artifacts/filter", {"artifacts": {"key": {"any_": ["diff"]}}})
    assert any(f"| renders that are new | {new['render']} | {renders} |" in diff["data"] for diff in diffs)

    follow(predicting)
    assert len(json.loads((folder / "test.json").read_text())["VCMR"]) == 1
