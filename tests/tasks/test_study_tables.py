"""What a table holds, and what it says of itself."""

import csv
import json
import re
import shutil
import statistics
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine.dataset import Query
from mamba_vmr.tasks.evaluation.score_files import score_files
from mamba_vmr.tasks.evaluation.scores import Scores
from mamba_vmr.tasks.study import documents, tables
from mamba_vmr.tasks.study.tables import ablation_rows, headline_rows, length_rows, subset_rows
from support.projects import Project
from support.servers import program
from support.studies import ablate, predict, report, study

QUICK = ("train.epochs=1", "evaluation.corpus=false")


def seeds_of(found):
    return {name: list(seeds) for name, seeds in found.runs.items()}


def stale_of(found):
    return [(row["run"], row["seed"], row["out of date"]) for row in found.stale]


def test_builds_on_other_training_data_are_listed_and_not_averaged(built):
    whole = (train := built.folder / "train.jsonl").read_text()
    train.write_text("\n".join(whole.splitlines()[:7]))
    ablate(built, ["no-gate", "no-graph"], *QUICK, seeds=2)
    train.write_text(whole)
    with pytest.raises(UserError, match="no results that are up to date"):
        study(built, *QUICK)
    expected = built.run(*QUICK).headline()[0]
    found = ablate(built, ["no-gate"], *QUICK)
    assert seeds_of(found) == {"full": [0], "no-gate": [0]} and headline_rows(found)[0]["mIoU"] == expected["mIoU"]
    old = [("full", 1), ("no-gate", 1), ("no-graph", 0), ("no-graph", 1)]
    assert stale_of(found) == [(*run, "other annotations, videos or subtitles") for run in old]
    assert "no-graph, seed 1" in report(built, *QUICK).read_text()


def test_builds_from_other_prompts_are_out_of_date_only_if_the_prior_uses_them(built, rendered):
    (prompts := built.folder / "prompts").mkdir()
    plain = (f"language.prompts={prompts}", "model.preset=zero-shot", "evaluation.corpus=false", "dataset.train=")
    (built.folder / "val.jsonl").write_text((built.folder / "val.jsonl").read_text().splitlines()[0])
    for own in (plain, (*plain, *rendered)):
        ablate(built, ["no-decomposition"], *own)
    (prompts / "render.txt").write_text("$query Filmed at night. $narrative")
    unused = [note for note in built.run(*plain).notes if "does not use render.txt" in note]
    assert len(unused) == 1 and "`storyboard`" in unused[0] and not study(built, *plain).stale
    assert not any("render.txt" in note for note in built.run(*plain, *rendered).notes)
    assert stale_of(study(built, *plain, *rendered)) == [("no-decomposition", 0, "other prompts, models or code")]


def test_a_copied_project_keeps_its_results_also_without_its_videos_but_not_with_other_data(built, tmp_path):
    ablate(built, ["zero-shot"])
    copy, edited = (Project(shutil.copytree(built.folder, tmp_path / name)) for name in ("copy", "edited"))
    shutil.rmtree(built.folder / "videos")
    assert seeds_of(study(copy)) == seeds_of(study(built)) == {"full": [0], "zero-shot": [0]}
    edited.edit_query("train", 0, relevant_windows=[[0, 1]])
    with pytest.raises(UserError, match="no results"):
        study(edited)


@pytest.fixture
def missing(built):
    """Validation on three videos, two of which are gone."""
    lines = [line for split in ("train", "val") for line in (built.folder / f"{split}.jsonl").read_text().splitlines()]
    (built.folder / "train.jsonl").write_text("\n".join(lines[:7]))
    (built.folder / "val.jsonl").write_text("\n".join(lines[7:]))
    for number in (1, 2):
        (built.folder / f"videos/cartoon-0{number}.mp4").unlink()
    return built


def test_a_query_without_its_video_is_a_miss_in_run_score_report_and_sql(missing):
    svmr, _, vr = missing.run().headline()
    assert (vr["queries"], vr["R1"], vr["answered queries"], vr["answered R1"]) == (21, 33.33, 7, 100)
    assert svmr["mIoU"] == pytest.approx(svmr["answered mIoU"] / 3, abs=0.01)
    file = predict(missing, missing.folder / "a/predictions.jsonl")
    assert score_files(missing.folder / "val.jsonl", file)["svmr"]["mIoU"] == svmr["mIoU"]
    other = predict(missing, missing.folder / "b/predictions.jsonl")
    rows = [row for row in headline_rows(study(missing, others=[file, other])) if row["task"] == "SVMR"]
    names = [f"{name}{over}" for name in ("this run", file, other) for over in ("", " (answered only)")]
    assert [row["system"] for row in rows] == names
    assert [(row["queries"], row["mIoU"]) for row in rows] == [(21, svmr["mIoU"]), (7, svmr["answered mIoU"])] * 3
    latest = "FROM ious SEMI JOIN latest USING (build_id) WHERE task = 'SVMR'"
    assert missing.sql(f"SELECT count(*), sum(answered), round(100 * avg(iou), 2) {latest}") == [(21, 7, svmr["mIoU"])]
    by_verbs = "SELECT sum(queries) FROM metrics WHERE subset LIKE 'verbs=%' AND (task, metric) = ('svmr', 'mIoU')"
    assert missing.sql(by_verbs) == [(21,)]
    for rows in (subset_rows(study(missing)), length_rows(study(missing))):
        assert sum(row["queries"] for row in rows if row.get("subset", "verbs=").startswith("verbs=")) == 21
    for out in ("report.html", "report.md"):
        assert "14 queries count as misses, for want of their video: cartoon-01 (missing), cartoon-02 (missing)" in (
            report(missing, out=out).read_text()
        )
    assert re.search(r"val† +VR +21 +33.33.*\nval† +VR +7 answered +100", missing.command("run").stdout)


def test_a_change_pairs_equal_seeds_so_another_variants_seed_leaves_it(built):
    def changes(found):
        return {row["variant"]: {k: v for k, v in row.items() if "change" in k} for row in ablation_rows(found)}

    built.config.write_text(
        built.config.read_text().replace("[model]", "learning_rate = 0.05\n[model]\nregression = false")
    )
    before = changes(ablate(built, ["zero-shot"], *QUICK))
    found = ablate(built, ["no-prior"], *QUICK, seeds=3)
    assert seeds_of(found) == {"full": [0, 1, 2], "no-prior": [0, 1, 2], "zero-shot": [0]}
    assert changes(found)["zero-shot"] == before["zero-shot"]
    figures = "SELECT list(value ORDER BY seed) FROM results WHERE (subset, metric) = ('all', 'R1@0.7') AND name = '{}'"
    full, without = (built.sql(figures.format(name))[0][0][-3:] for name in ("full", "no-prior"))
    assert len(set(full)) > 1, "the seeds must differ for this test to show anything"
    row, differences = ablation_rows(found)[1], [a - b for a, b in zip(without, full, strict=True)]
    assert [row["R1@0.7"], row["R1@0.7 sd"], row["change in R1@0.7"], row["change in R1@0.7 sd"]] == pytest.approx(
        [f(values) for values in (without, differences) for f in (statistics.mean, statistics.stdev)], abs=0.02
    )


def test_tables_use_the_test_split_if_there_is_one_and_mark_figures_from_val(built):
    assert "this run†" in report(built, out="val.md").read_text()
    lines = (built.folder / "train.jsonl").read_text().splitlines()
    (built.folder / "train.jsonl").write_text("\n".join(lines[:16]))
    (built.folder / "test.jsonl").write_text("\n".join(lines[16:]))
    tested = (*QUICK, f"dataset.test={built.folder / 'test.jsonl'}")
    val, test = built.run(*tested).headline()
    assert (val["held_out"], test["held_out"]) == (False, True)
    for split, expected in ((None, test), ("val", val)):
        (row,) = headline_rows(study(built, *tested, split=split))
        assert (row["queries"], row["mIoU"], row["held out"]) == (expected["queries"], expected["mIoU"], not split)
    assert "†" not in report(built, *tested).read_text()
    assert "†" not in report(built, *tested, "dataset.val=", run=True).read_text()
    with pytest.raises(UserError, match=r"a table needs dataset\.test"):
        ablate(built, ["no-gate"], split="test")


def test_named_runs_over_seeds_are_in_sql_and_can_be_compared(built):
    for seed in (0, 1):  # So that the command need not start Prefect.
        built.run(*QUICK, f"train.seed={seed}")
    done = json.loads(built.command("run", "--seeds", 2, "--name", "short", "--json", set=QUICK).stdout)
    each = [build["metrics"][0]["mIoU"] for build in done["builds"]]
    assert done["metrics"][0]["mIoU sd"] == pytest.approx(statistics.stdev(each), abs=0.01)
    stored = built.sql("SELECT seed, value FROM results WHERE name = 'short' AND (subset, metric) = ('all', 'mIoU')")
    assert sorted(stored) == list(enumerate(each))
    ours, short = headline_rows(study(built, others=["short"]))[:2]
    assert (short["system"], short["seeds"], short["pairs"], short["mIoU"]) == (
        "short",
        2,
        1,
        done["metrics"][0]["mIoU"],
    )
    change = done["builds"][0]["metrics"][0]["R1@0.7"] - ours["R1@0.7"]
    assert short["change in R1@0.7"] == pytest.approx(change, abs=0.02)
    built.run("model.preset=zero-shot", name="short")
    assert stale_of(study(built, others=["short"])) == [("short", 1, "its name was used again for another run")]
    with pytest.raises(
        UserError, match=r"shot is no file, and no build has the id or name `shot`; did you mean short$"
    ):
        study(built, others=["shot"])
    by_id = headline_rows(study(built, others=[done["builds"][0]["build_id"]]))[1]
    assert (by_id["seeds"], by_id["mIoU"], by_id["change in R1@0.7"]) == (1, each[0], short["change in R1@0.7"])


def test_the_docs_sql_for_named_runs_equals_the_report_after_annotations_are_corrected(built):
    page = (Path(__file__).parents[2] / "docs/tables.md").read_text()
    statement = re.search(r"named runs compare.*?```sql\n(.*?)```", page, re.DOTALL)[1].replace("R1@0.5", "mIoU")
    for seed in (0, 1, 2):
        built.run(*QUICK, f"train.seed={seed}", name="short")
    for index in range(3):
        built.edit_query("val", index, relevant_windows=[[0, 1 + index]])
    for seed in (0, 1):
        built.run(*QUICK, f"train.seed={seed}", name="short")
    row = headline_rows(study(built, *QUICK))[0]
    assert built.sql(statement) == [("demo", "short", "val", 2, row["mIoU"], row["mIoU sd"])]


def test_a_mean_over_seeds_is_rounded_once():
    def seed(share):
        return Scores([Query(0, "a query")], {"R1@0.5": np.array([share]), "R1@0.7": np.array([0.0])}, np.array([True]))

    # Rounded first, these are 10.00, 10.00 and 10.01, whose mean is 10.00.
    assert tables._recalls([seed(0.10004), seed(0.10004), seed(0.10014)])["R1@0.5"] == 10.01


def test_a_task_is_found_as_it_is_printed_and_as_it_is_stored(built):
    for view in ("metrics", "results", "predictions", "ious"):
        counts = {
            built.sql(f"SELECT count(*) FROM {view} WHERE task {test}")[0][0]
            for test in ("= 'SVMR'", "= 'svmr'", "IN ('SVMR', 'x')")
        }
        assert len(counts) == 1 and counts != {0}


def test_a_report_leaves_none_of_an_earlier_reports_tables(built):
    report(built)
    assert (built.folder / "report-training.csv").exists()
    report(built, "model.preset=zero-shot", run=True)
    tables = {file.stem.removeprefix("report-") for file in built.folder.glob("report-*.csv")}
    assert tables == {"results", "ablations", "subsets", "lengths"}


NAME = r"[*_50% & {a|b} <c> \input{x} ~^$# é þ 你好"


def test_latex_compiles_whatever_a_run_is_called(built):
    pdflatex = program("pdflatex")
    built.run("model.preset=zero-shot", name=NAME)
    found = ablate(built, ["zero-shot"])
    tex = report(built, out="tables.tex", others=[NAME])
    subprocess.run([pdflatex, "-halt-on-error", "-no-shell-escape", tex], cwd=tex.parent, check=True, input=b"")
    assert "Overfull" not in tex.with_suffix(".log").read_text(errors="replace")
    assert f"{{this run$^\\dagger$}} & 7 & 1 & {headline_rows(found)[0]['R1@0.5']:.2f} &" in tex.read_text()
    assert not list(built.folder.glob("*.csv"))


def test_markdown_keeps_a_name_in_its_cell_and_no_figure_is_minus_zero():
    from markdown_it import MarkdownIt

    row = {"system": NAME, "R1": 1.0, "R1 sd": 0.5, "R1 low": -0.04, "R1 high": 50.0}
    text = documents.to_markdown([documents.sheet("Title", [row], ["system", "R1"])])
    cells = [token.children for token in MarkdownIt("js-default").parse(text) if token.type == "inline"][3:5]
    assert [[child.content for child in cell] for cell in cells] == [[NAME], ["1.00 ± 0.50 (0.0 to 50.0)"]]


def test_a_format_1_workspace_reports_what_it_stored(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = Project(tmp_path)
    stored = dict(old.sql("SELECT metric, value FROM results WHERE (task, subset, seed) = ('SVMR', 'all', 0)"))
    with report(old).with_name("report-results.csv").open() as file:
        row = next(csv.DictReader(file))
    assert stored and {metric: float(row[metric]) for metric in stored} == stored
