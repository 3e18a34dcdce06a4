import json
import os
import re
import shutil

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.storage.damage import DamagedError
from mamba_vmr.tasks.study.report import Report
from support.projects import command
from support.studies import study


def sql(project, statement, **options):
    return command("sql", statement, "--json", cwd=project.folder, **options)


def assert_named(done, file):
    assert f"{file} is damaged; `mamba-vmr run`" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("pattern", "size", "view"),
    [
        ("tables/embed-videos/[0-9]*.parquet", 500, "video_features"),
        ("tables/embed-videos/[0-9]*.parquet", 0, "stage_times"),
        ("builds/[0-9]*/scopes.parquet", 500, "prompts"),
    ],
)
def test_sql_needs_only_the_files_that_it_reads(built, pattern, size, view):
    count = built.sql("SELECT count(*) FROM metrics")[0][0]
    os.truncate(file := min(built.location.glob(pattern)), size)
    assert json.loads(sql(built, "SELECT count(*) AS n FROM metrics").stdout) == [{"n": count}]
    assert_named(sql(built, f"FROM {view}", ok=False), file)


def test_a_run_repairs_the_file_without_rows(built):
    os.truncate(file := built.location / "tables/embed-videos/empty.parquet", 100)
    assert_named(sql(built, "FROM video_features", ok=False), file)
    built.run()
    assert len(built.sql("FROM video_features")) == 4


def report(project):
    return Report(project.workspace, project.folder / "report.html").write(study(project))


@pytest.mark.parametrize("copied", [False, True])
def test_the_report_names_a_damaged_file_that_it_needs(built, copied):
    if not copied:
        built.run()
    stages = ("read-subtitles", "decompose", "fuse", "embed-priors", "embed-videos", "train", "evaluate")
    parts = [max(built.location.glob(f"builds/[0-9]*/{part}.parquet")) for part in ("build", "queries", "videos")]
    for file in [built.files(stage)[-1] for stage in stages] + parts:
        whole = file.read_bytes()
        os.truncate(file, 500)
        with pytest.raises(DamagedError, match=re.escape(f"{file} is damaged")):
            report(built)
        file.write_bytes(whole)


def test_the_report_passes_over_other_damage_and_works_again_after_a_run(built):
    built.run()
    expected = report(built)
    os.truncate(built.location / "tables/fuse/empty.parquet", 100)
    assert report(built) == expected
    os.truncate(file := built.files("embed-videos")[-1], 500)
    assert_named(built.command("report", ok=False), file)
    built.run()
    assert report(built) == expected
    shutil.rmtree(built.location / "tables/evaluate")
    with pytest.raises(UserError, match="tables/evaluate has lost 14 rows"):
        report(built)
