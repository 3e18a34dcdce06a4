import contextlib
import re
import shutil
import signal
import sqlite3
import urllib.request

import psutil
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.storage import history, leases
from mamba_vmr.tasks.engine.config import load_settings
from support.projects import Project, gone, wait_for
from support.servers import LANGUAGE_MODEL, http_status, up
from support.servers import prefect_call as api


def start(environment, deployment, **parameters):
    known = api(environment, f"/deployments/name/{deployment}")
    return api(environment, f"/deployments/{known['id']}/create_flow_run", {"parameters": parameters})["id"]


def state(environment, run):
    return api(environment, f"/flow_runs/{run}")["state"]


def cards(environment, flow_run):
    wanted = {"flow_run_id": {"any_": [str(flow_run)]}, "type": {"any_": ["table", "progress"]}}
    return api(environment, "/artifacts/filter", {"artifacts": wanted})


def logs(environment, flow_run):
    return [
        log["message"] for log in api(environment, "/logs/filter", {"logs": {"flow_run_id": {"any_": [str(flow_run)]}}})
    ]


def test_the_server_needs_a_password_that_only_its_user_can_read(prefect_up, fresh):
    environment, folder = prefect_up
    password, file = environment["PREFECT_API_AUTH_STRING"], folder / "prefect/mamba-vmr-password"
    assert http_status(environment["PREFECT_API_URL"] + "/flows/filter", {"limit": 1}) == 401
    assert file.read_text() == password and len(password) > 40 and file.stat().st_mode & 0o777 == 0o600
    assert not any(password in " ".join(process.cmdline()) for process in psutil.Process().children(recursive=True))
    assert [path for path in folder.rglob("*") if path.is_file() and password.encode() in path.read_bytes()] == [file]
    refused = fresh.command(
        "run", "--until", "decompose", env={"PREFECT_API_URL": environment["PREFECT_API_URL"]}, ok=False
    )
    assert "HTTP 401; export PREFECT_API_AUTH_STRING" in refused.stderr


def test_stopping_up_stops_its_run_and_a_missed_night_is_not_made_up_for(fresh):
    folder, login = fresh.folder, {"PREFECT_API_AUTH_STRING": "me:chosen"}
    (vllm := folder / "vllm").write_text(f"#!/bin/sh\ntouch {folder}/started\nsleep 600\n")
    vllm.chmod(0o755)
    overrides = {"language": {"backend": "server", "model": LANGUAGE_MODEL, "vllm": str(vllm)}}
    with up(folder, **login) as (child, environment):
        assert environment["PREFECT_API_AUTH_STRING"] == "me:chosen" and "me:chosen" not in child.log.read_text()
        nights = wait_for(lambda: api(environment, "/flow_runs/filter", {}))
        run = start(environment, "build-priors/tvr", config=str(fresh.config), overrides=overrides)
        wait_for((folder / "started").exists, 600)
        (command,) = (
            p for p in psutil.Process().children(recursive=True) if p.name() == "mamba-vmr" and p.cwd() == str(folder)
        )
        started = command.children(recursive=True)
        command.send_signal(signal.SIGTERM)
        wait_for(lambda: gone([command]))
        assert gone(started)
    with contextlib.closing(sqlite3.connect(folder / "prefect/prefect.db")) as database, database:  # Days pass.
        past = "2020-01-01 01:00:00.000000"
        database.execute(
            "UPDATE flow_run SET expected_start_time = ?, next_scheduled_start_time = ? WHERE auto_scheduled",
            [past] * 2,
        )
    with up(folder, **login) as (_, environment):
        assert {state(environment, night["id"])["name"] for night in nights} == {"Missed"}
        assert state(environment, run)["type"] == "CRASHED"


def test_a_deployment_that_lacks_its_data_logs_one_line(prefect_up):
    environment, folder = prefect_up
    run = start(environment, "build-priors/activitynet")
    (line,) = wait_for(lambda: [message for message in logs(environment, run) if "Finished in state" in message], 600)
    assert "dataset.train" in line and "\n" not in line and state(environment, run)["type"] == "FAILED"
    assert [message for message in logs(environment, run) if "dataset.train" in message] == [line]
    assert "Traceback" not in (folder / "up.log").read_text()


def test_the_form_describes_every_parameter(prefect_up):
    for deployment in api(prefect_up[0], "/deployments/filter", {}):
        assert all(field.get("description") for field in deployment["parameter_openapi_schema"]["properties"].values())


def test_every_deployment_can_retry_failed_rows_and_its_hint_works_as_a_lists_item(prefect_up):
    for deployment in api(prefect_up[0], "/deployments/filter", {}):
        fields = deployment["parameter_openapi_schema"]["properties"]
        example = fields["overrides"]["description"].partition("such as ")[2]
        assert load_settings("tvr", [example]).prior.profile == "fast" and "retry_failed" in fields


def test_every_flow_is_deployed_and_only_the_nightly_one_is_scheduled(prefect_up):
    deployments = api(prefect_up[0], "/deployments/filter", {})
    flows = {flow["id"]: flow["name"] for flow in api(prefect_up[0], "/flows/filter", {})}
    scheduled = {f"{flows[d['flow_id']]}/{d['name']}": bool(d["schedules"]) for d in deployments}
    by_hand = [
        "build-priors/activitynet",
        *(f"{flow}/tvr" for flow in ("build-priors", "extract-features", "train", "evaluate", "pipeline", "ablate")),
    ]
    assert scheduled == dict.fromkeys(by_hand, False) | {"nightly/latest": True}


def test_another_site_may_not_call_the_api(prefect_up):
    request = urllib.request.Request(
        prefect_up[0]["PREFECT_API_URL"] + "/health", headers={"Origin": "http://site.invalid"}
    )
    with urllib.request.urlopen(request) as response:
        assert "access-control-allow-origin" not in response.headers


@pytest.fixture
def connected(prefect_up):
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    with temporary_settings(
        {setting: prefect_up[0][setting.name] for setting in (PREFECT_API_URL, PREFECT_API_AUTH_STRING)}
    ):
        yield prefect_up[0]
        APILogWorker.drain_all()
        EventsWorker.drain_all()


def test_the_nightly_run_replays_edited_prompts_within_its_budget(connected, fresh, rendered):
    from mamba_vmr.flows.nightly import nightly

    workspace = str(fresh.location)
    assert nightly(workspace=workspace) == [] and not fresh.location.exists()

    (prompts := fresh.folder / "prompts").mkdir()
    first = fresh.run(*rendered, f"language.prompts={prompts}", until="embed-priors").build_id
    fresh.run(f"language.prompts={prompts}", "prior.source=none", until="embed-priors", name="quick")
    (prompts / "render.txt").write_text("$query We see: $narrative")
    with leases.hold(fresh.workspace, "a run by hand"):
        assert nightly(workspace=workspace) == []

    ((rendered_before, clip_s),) = fresh.sql("SELECT count(*), avg(seconds) FROM rows_render")
    nightly(workspace=workspace, overrides={"run.budget_gpu_hours": 2.5 * clip_s / 3600, "run.shard_rows": 50})
    main_line = "SELECT status, latest FROM builds WHERE name IS NULL ORDER BY updated"
    assert fresh.sql(main_line) == [("complete", True), ("partial", False)]
    assert (
        fresh.sql("SELECT build_id FROM latest") == [(first,)]
        and fresh.sql("SELECT count(*) FROM rows_render")[0][0] > rendered_before
    )

    (last,) = nightly(workspace=workspace)
    assert fresh.sql("SELECT build_id FROM latest") == [(last,)] and fresh.sql(
        "FROM prompts WHERE prompt LIKE '%We see:%'"
    )


def test_the_nightly_run_follows_a_pin_retries_on_request_and_ends_with_its_diff(connected, fresh, chat):
    from mamba_vmr.flows.nightly import nightly

    def night(**options):
        run = nightly(workspace=str(fresh.location), return_state=True, **options).state_details.flow_run_id
        wanted = {"flow_run_id": {"any_": [str(run)]}, "key": {"any_": ["diff"]}}
        return api(connected, "/artifacts/filter", {"artifacts": wanted})[0]["data"]

    (prompts := fresh.folder / "prompts").mkdir()
    fresh.edit_query("train", 0, query="a unicorn")
    chat.fails_on = ("unicorn", 400)
    pinned = fresh.run(*chat.overrides, f"language.prompts={prompts}", until="fuse").build_id
    history.pin(fresh.workspace, history.find(fresh.workspace, pinned))
    fresh.run("language.match_subtitles=false", until="fuse")
    chat.fails_on = None
    assert night() == f"Nothing has changed since build {pinned}."

    (prompts / "render.txt").write_text("$query <b>We see</b>: $narrative")
    diff = night(retry_failed=True)
    assert "\n    +$query <b>We see</b>: $narrative\n" in diff and "| queries with other events | 1 | 28 |" in diff
    assert fresh.sql("SELECT count(*) FROM prompts WHERE prompt LIKE '%We see%' AND scope = 'video'") == [(28,)]


def test_the_nightly_run_of_a_copy_reads_the_copied_files_or_none(connected, fresh, tmp_path):
    from mamba_vmr.flows.nightly import nightly

    (fresh.folder / "prompts").mkdir()
    fresh.run(f"language.prompts={fresh.folder / 'prompts'}", "language.match_subtitles=false", until="fuse")
    copy = Project(shutil.copytree(fresh.folder, tmp_path / "copy"))
    alone = shutil.copytree(fresh.location, tmp_path / "elsewhere/workspace")
    for project, word in ((fresh, "Old"), (copy, "New")):
        (project.folder / "prompts/render.txt").write_text(f"{word}: $query $narrative")
    nightly(workspace=str(copy.location))
    assert copy.sql("SELECT DISTINCT left(prompt, 4) FROM prompts WHERE narrative != ''") == [("New:",)]
    with pytest.raises(UserError, match="did not come with it; run its config here once"):
        nightly(workspace=str(alone))


def test_a_run_shows_its_epochs_its_build_and_the_files_that_failed(connected, built):
    from mamba_vmr.flows.builds import pipeline
    from prefect.logging.handlers import APILogWorker

    (broken := sorted((built.folder / "videos").glob("*.mp4"))[0]).write_bytes(b"not a video")
    overrides = {"train.seed": 7, "dataset.name": "my_set"}
    run = pipeline(str(built.config), str(built.location), overrides, return_state=True).state_details.flow_run_id
    APILogWorker.drain_all()
    shown = cards(connected, run)
    assert all(card["description"].startswith("default, seed 7, my\\_set: ") for card in shown)
    assert any(broken.name in card["data"] for card in shown if card["key"] == "failures")
    assert any("1 of 1 rows" in card["description"] and "rows/s" in card["description"] for card in shown)
    assert re.findall(r"train: (epoch . of .)", " ".join(logs(connected, run)))[0] == "epoch 1 of 2"


@pytest.mark.parametrize(
    ("flow", "overrides", "message"),
    [
        ("pipeline", {"prior.profil": "fast"}, "^overrides: unknown setting"),
        ("pipeline", ["fast"], "^overrides fast: write it as"),
        ("pipeline", {"dataset.videos": ""}, "with the flow build-priors$"),
        ("train", None, "run the stages before it too$"),
    ],
)
def test_the_forms_errors_name_no_flag(connected, fresh, flow, overrides, message):
    from mamba_vmr.flows import builds

    with pytest.raises(UserError, match=message):
        getattr(builds, flow)(str(fresh.config), str(fresh.location), overrides)


def test_a_shard_is_retried_and_keeps_the_rows_it_finished(connected, fresh, monkeypatch):
    from mamba_vmr.flows.builds import build_priors
    from mamba_vmr.tasks.language.decompose import Decompose

    events_of, asked = Decompose.events_of, []

    def flaky(stage, query):
        asked.append(query)
        if len(asked) == 5:
            raise ConnectionError
        return events_of(stage, query)

    monkeypatch.setattr(Decompose, "events_of", flaky)
    build_priors(str(fresh.config), str(fresh.location))
    assert len(asked) == len(set(asked)) + 1 == fresh.sql("SELECT count(*) + 1 FROM rows_decompose")[0][0]
