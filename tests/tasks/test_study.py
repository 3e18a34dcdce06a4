import csv
import json

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.study import memory
from mamba_vmr.tasks.study.ablation import Ablation
from support.projects import computed
from support.studies import ablate, report

MARKUP = '<img src=x onerror="document.title=1">'


def test_every_variant_runs_and_the_report_shows_them_in_a_browser(built, rendered, stills, monkeypatch, page):
    for split in ("train", "val"):
        lines = (built.folder / f"{split}.jsonl").read_text().splitlines()
        (built.folder / f"{split}.jsonl").write_text("\n".join(lines[n] for n in (0, -1)))
    built.edit_query("val", 0, query=f"{MARKUP} a star, then a fish", type="=1+1")
    monkeypatch.setattr(memory, "LENGTHS", (8, 16))
    monkeypatch.setattr(memory, "MODELS", {"default": {}})
    overrides = [*rendered, *stills, "train.epochs=1", "dataset.name=tvr", "model.members=2", "language.top_k=4"]
    settings = built.settings(*overrides)
    ablation, summaries = Ablation(settings, built.workspace, [], 1), {}
    skipped = {cost.variant: cost.skipped for cost in ablation.costs if cost.skipped}
    assert skipped == {"cogvideox": "the same as full", "subtitle-vectors": "the same as full"}
    ablation.run(lambda pipeline: summaries.setdefault(pipeline.labels["variant"], pipeline.run()), Observer())
    assert set(summaries) == set(ablation.variants) - set(skipped)
    assert all(summary.metrics for summary in summaries.values())
    assert list(computed(summaries["no-gate"])) == ["train", "evaluate"] and "render" in computed(summaries["svd"])
    assert built.sql("SELECT dataset FROM builds WHERE latest") == [("demo",)]

    out = report(built, *overrides, out="out/report.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(out.as_uri())
    text = page.inner_text("body")
    assert all(name in text for name in summaries) and "Mamba-VMR (published)" in text and MARKUP in text
    assert page.locator("article img").first.evaluate("image => image.naturalHeight") == 120
    assert page.locator("article video").count() == page.locator("article").count() and "oracle (oracle)" in text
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


def test_the_report_says_what_it_shows_and_fits_a_laptop_and_a_phone(built, page):
    overrides = ["train.epochs=1", "language.vllm_args=--api-key hunter2"]
    found = ablate(built, ["no-gate"], *overrides, seeds=2)
    page.goto(report(built, *overrides).as_uri())
    text, record, (start_s, end_s) = page.text_content("body"), found.main.record, found.rows[0]["spans"][0]
    stated = [record.build_id, f"{record.updated:%Y-%m-%d}", "demo.toml", "train.epochs=1", "Intervals are left out"]
    stated += [
        "Nothing gates the backbone",
        "The mean IoU of the first answer",
        f"truly {start_s:.1f} to {end_s:.1f} s",
    ]
    assert [part for part in stated if part not in text] == [] and "hunter2" not in text and "holds 0" not in text
    assert (
        page.locator("svg.relevance").count()
        == page.locator("svg.gate").count()
        == page.locator("article").count()
        == 8
    )
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("html, .wide").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
