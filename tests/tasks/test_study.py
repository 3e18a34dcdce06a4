import csv
import json
import shutil

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.evaluation.scores import Scores
from mamba_vmr.tasks.study import memory
from mamba_vmr.tasks.study.ablation import Ablation, variants
from mamba_vmr.tasks.study.report import write_report
from mamba_vmr.tasks.study.tables import load_study
from support.projects import Project, computed

MARKUP = '<img src=x onerror="document.title=1">'


def test_every_variant_runs_and_the_report_shows_them_in_a_browser(built, rendered, stills, monkeypatch, page):
    for split in ("train", "val"):
        lines = (built.folder / f"{split}.jsonl").read_text().splitlines()
        (built.folder / f"{split}.jsonl").write_text("\n".join(lines[n] for n in (0, 5)))
    built.edit_query("val", 0, query=f"{MARKUP} a star, then a fish", type="=1+1")
    monkeypatch.setattr(memory, "LENGTHS", (8, 16))
    monkeypatch.setattr(memory, "MODELS", {"default": {}})
    settings = built.settings(
        *rendered, *stills, "train.epochs=1", "dataset.name=tvr", "model.members=2", "language.top_k=4"
    )
    ablation, summaries = Ablation(settings, built.workspace, [], 1), {}
    assert {cost.variant: cost.skipped for cost in ablation.costs if cost.skipped} == {"cogvideox": "the same as full"}
    ablation.run(lambda pipeline: summaries.setdefault(pipeline.labels["variant"], pipeline.run()), Observer())
    assert set(summaries) == set(variants()) - {"cogvideox"} and all(summary.metrics for summary in summaries.values())
    assert list(computed(summaries["no-gate"])) == ["train", "evaluate"] and "render" in computed(summaries["svd"])
    assert built.sql("SELECT dataset FROM builds WHERE latest") == [("demo",)]

    out = built.folder / "out/report.html"
    write_report(settings, built.workspace, out)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(out.as_uri())
    text = page.inner_text("body")
    assert all(name in text for name in summaries) and "Mamba-VMR (published)" in text and MARKUP in text
    assert page.locator("article img").first.evaluate("image => image.naturalWidth") == 112
    assert page.title() == "Mamba-VMR on tvr" and [url for url in requested if not url.startswith("data:")] == [
        out.as_uri()
    ]
    with out.with_name("report-ablations.csv").open() as file:
        assert [row["variant"] for row in csv.DictReader(file)] == list(summaries)


def test_the_command_runs_a_named_subset_and_lists_what_cannot_run(built):
    done = built.command(
        "ablate",
        "--variants",
        "no-gate,top-1,svd",
        "--seeds",
        2,
        "--json",
        set=["prior.svd_model=/nowhere", "prior.image_model=/nowhere"],
    )
    assert "top-1: changes nothing without a rendered prior" in done.stderr and "svd: cannot run here" in done.stderr
    assert [(row["variant"], row["seeds"]) for row in json.loads(done.stdout)] == [("full", 2), ("no-gate", 2)]


def test_an_ablation_over_the_render_budget_stops_before_it_starts(built, rendered):
    settings = built.settings(*rendered, "prior.steps=50", "run.budget_gpu_hours=0.5")
    shared = Ablation(settings, built.workspace, ["no-gate"], 3)
    shared.check_budget()
    assert shared.costs[0].render_hours > 0.2 and shared.costs[1].render_hours == 0
    with pytest.raises(UserError, match=r"over run\.budget_gpu_hours"):
        Ablation(settings, built.workspace, ["prior-length", "no-language"], 1).check_budget()


def test_published_figures_stay_off_other_data_and_csv_holds_no_formula(built):
    built.command("predict", "--out", "=rival.jsonl")
    built.command("report", "--compare", "=rival.jsonl")
    assert "(published)" not in (built.folder / "report.html").read_text()
    with (built.folder / "report-results.csv").open() as file:
        ours, rival = list(csv.DictReader(file))[:2]
    assert rival["system"] == "'=rival" and rival["R1@0.5"] == ours["R1@0.5"]


def test_the_report_shows_intervals_only_for_enough_videos_and_no_minus_zero(built, monkeypatch):
    built.run()
    write_report(built.settings(), built.workspace, out := built.folder / "report.html")
    assert "Intervals are left out" in out.read_text() and "<small>" not in out.read_text()
    monkeypatch.setattr(Scores, "intervals", lambda scores: dict.fromkeys(scores.values, (-0.04, 50.0)))
    write_report(built.settings(), built.workspace, out)
    assert "Intervals are left out" not in out.read_text() and "<small>0.0 to 50.0</small>" in out.read_text()


def test_a_copied_project_keeps_its_results_and_ablations_unless_its_data_changed(built, tmp_path):
    def seeds(project):
        return {name: len(runs) for name, runs in load_study(project.settings(), project.workspace).runs.items()}

    assert write_report(built.settings(), built.workspace, tmp_path / "report.html")[0]["queries"] == 7
    Ablation(built.settings(), built.workspace, ["zero-shot"], 1).run(lambda pipeline: pipeline.run(), Observer())
    copy, edited = (Project(shutil.copytree(built.folder, tmp_path / name)) for name in ("copy", "edited"))
    assert seeds(copy) == {"full": 1, "zero-shot": 1}
    Ablation(copy.settings(), copy.workspace, ["full"], 1).run(lambda pipeline: pipeline.run(), Observer())
    assert seeds(copy) == {"full": 1, "zero-shot": 1}
    edited.edit_query("train", 0, relevant_windows=[[0, 1]])
    with pytest.raises(UserError, match="no results"):
        seeds(edited)
