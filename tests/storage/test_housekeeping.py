import json
import shutil
from pathlib import Path

import pytest
from mamba_vmr.storage import leases
from mamba_vmr.storage.collect import collect
from mamba_vmr.storage.workspace import Workspace, WorkspaceError
from mamba_vmr.tasks.pipeline.exchange import export_priors, import_priors
from support.projects import Project, command, computed

FIXTURES = Path(__file__).parents[1] / "fixtures"


def listing(project):
    return sorted(file for file in Path(project.location).rglob("*") if file.is_file())


def test_gc_deletes_only_when_told_and_only_what_no_kept_build_needs(built):
    built.run()
    built.edit_query("train", 0, query="a bus stops")
    built.run()
    built.edit_query("train", 0, query="a bus leaves")
    built.run()
    before, content = listing(built), built.content()
    shown = json.loads(command("gc", "--keep", 1, "--workspace", built.location, "--json").stdout)
    assert {row["what"]: row["items"] for row in shown}["decompose rows"] == 1 and listing(built) == before
    collect(built.workspace, delete=True, keep=1, grace_s=0)
    assert len(built.files("decompose")) == 1 and len(listing(built)) < len(before)
    assert built.content() == content and computed(built.run()) == {}


def test_gc_keeps_renders_unless_asked_by_name(fresh, rendered):
    for query in ("a bus stops", "a bus leaves"):
        fresh.edit_query("train", 0, query=query)
        fresh.run(*rendered, until="render", limit=1)
    for renders, left in ((False, 2), (True, 1)):
        collect(fresh.workspace, delete=True, renders=renders, keep=1, grace_s=0)
        assert len(list(fresh.location.rglob("*.mp4"))) == fresh.sql("SELECT count(*) FROM rows_render")[0][0] == left


def test_gc_leaves_a_workspace_in_use_alone(built):
    with leases.hold(built.workspace, "a build"), pytest.raises(WorkspaceError, match="is using the workspace"):
        collect(built.workspace, delete=True, grace_s=0)


def test_imported_priors_are_not_rendered_again(fresh, rendered, tmp_path):
    fresh.run(*rendered, until="embed-priors")
    export_priors(fresh.workspace, "demo", Workspace(tmp_path / "export"))
    other = Project(fresh.folder, workspace=tmp_path / "other")
    assert import_priors(other.workspace, Workspace(tmp_path / "export"))["render"] > 10
    collect(other.workspace, delete=True, renders=True, grace_s=0)
    assert computed(other.run(*rendered, until="embed-priors")) == {"read-subtitles": 4}
    assert other.content() == fresh.content()


def test_a_workspace_on_s3_builds_resumes_and_answers_sql(built, rendered, s3, tmp_path):
    remote = Project(built.folder, workspace=f"{s3}/lab/workspace")
    assert remote.run().status == "complete" and remote.content() == built.content()
    assert computed(remote.run(*rendered, until="embed-priors", limit=1)) == {"render": 1, "embed-priors": 1}
    collect(remote.workspace, delete=True, grace_s=0)
    assert computed(remote.run()) == {}
    answer = command("sql", "SELECT count(*) AS n FROM videos", "--workspace", remote.location, "--json")
    assert json.loads(answer.stdout) == [{"n": 4}]


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("format-*.tar.gz")), ids=lambda file: file.name)
def test_a_workspace_of_every_released_format_opens_whole(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    project = Project(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert json.loads(json.dumps(project.content())) == expected
    # A newer splitter reads the queries once more. Today's model is a better one, so it is trained and evaluated.
    (stored_model,) = (project.location / "media/models").iterdir()
    assert computed(project.run()).keys() <= {"decompose", "train", "evaluate"}
    assert json.loads(json.dumps(project.content())) | {"metrics": None} == expected | {"metrics": None}
    # The upgrade step that keeps the stored model.
    project.run(f"model.checkpoint={stored_model}", "dataset.train=")
    content = json.loads(json.dumps(project.content()))

    def first_answers(metrics):
        return {tuple(row[:5]): row[5] for row in metrics if "svmr" in row and row[4].startswith(("R1@", "mIoU"))}

    # Its checkpoint still gives the same first answer in each video.
    assert first_answers(expected["metrics"]) and first_answers(content["metrics"]) == pytest.approx(
        first_answers(expected["metrics"]), abs=0.1
    )


@pytest.mark.parametrize("part", ["build", "queries"])
def test_gc_keeps_the_model_of_a_build_whose_manifest_is_damaged(built, part):
    (file,) = Path(built.location).glob(f"builds/[0-9]*/{part}.parquet")
    file.write_bytes(b"damaged")
    plans = []
    collect(built.workspace, delete=True, renders=True, grace_s=0, announce=plans.append)
    assert "cannot be read" in plans[0].notes[0] and computed(built.run()) == {}
    collect(built.workspace, delete=True, grace_s=0)
    assert computed(built.run()) == {}
