"""The loop of a prompt edit: `plan --try` before it is paid for, and `diff` and `show` afterwards."""

import base64
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.storage import history
from mamba_vmr.storage.collect import kept_builds
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.evaluation.score_files import score_files
from mamba_vmr.tasks.pipeline.build import Build
from mamba_vmr.tasks.pipeline.queries import QueryId
from mamba_vmr.tasks.pipeline.trial import _wilson_interval, try_queries
from mamba_vmr.tasks.study import documents, show
from mamba_vmr.tasks.study.diff import compare
from mamba_vmr.tasks.study.diff_tables import diff_sheets
from mamba_vmr.tasks.study.figures import figures
from PIL import Image
from support.projects import Project, command, computed
from support.studies import predict
from support.videos import ffmpeg

MARKUP = '<img src=x onerror="document.title=1">'


class Edit:
    """A project with rendered priors, built before and after `narrative.txt` stopped quoting the kept lines."""

    def __init__(self, folder, rendered):
        self.project = project = Project(folder)
        project.edit_query("val", 0, query=f"a green tree grows {MARKUP}")
        (folder / "prompts").mkdir()
        self.overrides = [*rendered, f"language.prompts={folder / 'prompts'}", "evaluation.corpus=false"]
        self.before = Build.find(project.workspace, project.run(*self.overrides).build_id)
        (folder / "prompts/narrative.txt").write_text("$events")
        self.unbuilt = shutil.copytree(folder, folder.with_name("unbuilt"))
        self.summary = project.run(*self.overrides)
        self.after = Build.find(project.workspace, self.summary.build_id)

    def command(self, *arguments, **options):
        return command(*arguments, cwd=self.project.folder, **options)


@pytest.fixture(scope="module")
def edit(built_once, rendered, tmp_path_factory):
    return Edit(shutil.copytree(built_once.folder, tmp_path_factory.mktemp("edit") / "project"), rendered)


@pytest.fixture
def unbuilt(edit, tmp_path):
    """The project with the prompt edited, and not run since."""
    return Project(shutil.copytree(edit.unbuilt, tmp_path / "project"))


def changes(diff):
    return {row["what"]: (row["changed"], row["of"]) for row in diff.changes}


def test_a_build_keeps_its_prompts_and_its_whole_config(edit):
    texts = "SELECT text FROM prompt_files WHERE file = 'narrative.txt' AND build_id = '{}'"
    assert [edit.project.sql(texts.format(build.id)) for build in (edit.before, edit.after)] == [
        [("$events $dialogue",)],
        [("$events",)],
    ]
    values = "SELECT config ->> ['$.language.top_k', '$.train.batch_size', '$.model.layers'] FROM builds WHERE latest"
    assert edit.project.sql(values) == [(["3", "32", "2"],)]


def test_the_diff_counts_what_sql_and_the_run_count(edit):
    diff = json.loads(edit.command("diff", "--json").stdout)
    assert (diff["before"], diff["after"], diff["settings"]) == (edit.before.id, edit.after.id, [])
    assert diff["prompts"] == [{"file": "narrative.txt", "lines": ["@@ -1 +1 @@", "-$events $dialogue", "+$events"]}]

    def differing(statement):
        old, new = (set(build.sql(statement).fetchall()) for build in (edit.before, edit.after))
        return len(new - old), len(new)

    counted = {row["what"]: (row["changed"], row["of"]) for row in diff["changes"]}
    assert counted == {
        "queries": (0, 28),
        "events": (0, 28),
        "kept lines": (0, 28),
        "prompts": differing("SELECT split, query_id, prompt FROM prompts"),
        "renders": differing("SELECT path FROM renders"),
        "answers": differing("SELECT query_id, start_s, end_s FROM predictions WHERE rank = 1"),
    }
    assert 0 < counted["renders"][0] == computed(edit.summary)["render"] < counted["renders"][1]


def test_the_diffs_metrics_and_intervals_are_those_of_score(data, tmp_path):
    folder = data / "charades"
    (tmp_path / "val.txt").write_text("".join((folder / "val.txt").read_text().splitlines(keepends=True)[:60]))
    project = Project.create(tmp_path, val="val.txt", features=folder / "features", clip_seconds=1)
    shared = project.config.read_text() + "\n[model]\npreset = 'zero-shot'\n[evaluation]\ncorpus = false\n"
    builds, files = [], []
    for source in ("storyboard", "oracle"):
        project.config.write_text(f"{shared}[prior]\nsource = '{source}'")
        builds.append(Build.find(project.workspace, project.run().build_id))
        rows = builds[-1].sql(
            "SELECT query_id::INT, list([start_s, end_s, score] ORDER BY rank) FROM predictions GROUP BY 1"
        )
        files.append(tmp_path / f"{source}.jsonl")
        files[-1].write_text(
            "\n".join(json.dumps({"qid": id, "pred_relevant_windows": w}) for id, w in rows.fetchall())
        )
    expected = score_files(tmp_path / "val.txt", files[1], intervals=True, against=files[0])["svmr"]
    diff = compare(*builds)
    for row in diff.metrics:
        name = row["metric"]
        assert (row["after"], row["change"]) == (expected[name], expected["difference"][name])
        assert (row["low"], row["high"]) == tuple(expected["difference_intervals"][name])
    ious = [
        dict(build.sql("SELECT query_id, iou FROM ious SEMI JOIN shown USING (build_id)").fetchall())
        for build in builds
    ]
    gains = sorted((ious[1][id] - ious[0][id] for id in ious[0]), reverse=True)
    assert [row["after"] - row["before"] for row in diff.won] == pytest.approx(gains[:5], abs=2e-3)
    assert {"setting": "prior.source", "before": "storyboard", "after": "oracle"} in diff.settings
    assert (
        any("only a ceiling" in note for note in diff.notes) and history.latest(project.workspace) == builds[0].record
    )
    assert (
        builds[1].sql("SELECT DISTINCT oracle FROM metrics").fetchall() == [(True,)] and builds[1].metrics[0]["oracle"]
    )


def test_the_diff_sees_other_events_kept_lines_and_annotations_and_shows_no_secret(built):
    before = Build.find(built.workspace)
    built.edit_query("val", 0, relevant_windows=[[0, 1]])
    changed = ["language.decompose=false", "language.threshold=0.99", "language.vllm_args=--api-key hunter2"]
    after = Build.find(built.workspace, built.run(*changed, "model.preset=zero-shot").build_id)
    diff = compare(before, after)
    ((split_queries,),) = before.sql("SELECT count(DISTINCT query_id) FROM sub_events WHERE position > 0").fetchall()
    ((with_lines,),) = before.sql("SELECT count(DISTINCT query_id) FROM subtitle_scores WHERE kept").fetchall()
    counts = changes(diff)
    assert counts["queries"] == (1, 28) and counts["kept lines"] == (with_lines, 28) and with_lines
    assert counts["events"][0] >= split_queries > 0 and {row["queries"] for row in diff.metrics} == {6}
    text = documents.to_markdown(diff_sheets(diff))
    assert "hunter2" not in text and "Intervals are left out" in text and "| interval |" not in text


@pytest.mark.parametrize("format", [1, 2])
def test_builds_of_released_formats_can_be_compared_shown_and_pinned(tmp_path, format):
    with tarfile.open(Path(__file__).parents[1] / f"fixtures/format-{format}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = Build.find(Project(tmp_path).workspace)
    diff = compare(old, old)
    assert diff.metrics and not any(row["change"] for row in diff.metrics) and changes(diff)["prompts"][0] == 0
    assert show.write_page([old], tmp_path / "page.html", [], 2, None) == 2
    page = (tmp_path / "page.html").read_text()
    # Format 1 did not record where the workspace lay, so once moved it cannot find its videos.
    assert page.count('class="gate"') == 2 and page.count("data:image/jpeg") == (16 if format == 2 else 0)
    history.pin(old.workspace, old.record)
    assert Project(tmp_path).sql("SELECT build_id FROM builds WHERE pinned AND latest") == [(old.id,)]


def test_a_trial_on_every_query_gives_the_renders_of_the_build_and_is_not_computed_twice(edit, unbuilt):
    overrides = [*edit.overrides, f"language.prompts={unbuilt.folder / 'prompts'}"]
    planned = unbuilt.command("plan", set=overrides)
    assert re.search(r"render +\d+ +28 .* at most", planned.stdout) and "--try 20" in planned.stderr
    trial = json.loads(unbuilt.command("plan", "--try", 100, "--json", set=overrides).stdout)
    estimate, renders = trial["estimate"], computed(edit.summary)["render"]
    assert (estimate["low"], estimate["renders"], estimate["high"]) == (renders,) * 3 and trial[
        "before"
    ] == edit.before.id
    assert estimate["gpu_hours"] == pytest.approx(renders * estimate["seconds_per_render"] / 3600, abs=1e-4)
    for side, build in (("before", edit.before), ("after", edit.after)):
        prompts = dict(build.sql("SELECT query_id, prompt FROM prompts").fetchall())
        assert {query["query_id"]: query[side]["prompt"] for query in trial["queries"]} == prompts
    assert history.latest(unbuilt.workspace).build_id == edit.before.id
    after = unbuilt.command("plan", set=overrides)
    assert re.search(r"fuse +\d+ +0 ", after.stdout) and "--try" not in after.stderr


def test_a_trial_on_a_few_queries_brackets_the_truth_and_prints_both_prompts(edit, unbuilt):
    overrides = [*edit.overrides, f"language.prompts={unbuilt.folder / 'prompts'}"]
    printed = unbuilt.command("plan", "--try", 10, set=overrides).stdout
    low, high = map(int, re.search(r"(\d+) to (\d+) renders", printed).groups())
    assert low <= computed(edit.summary)["render"] <= high < 28
    assert re.search(r'^- prompt .*Someone says ".*\n\+ prompt (?!.*Someone says)', printed, re.MULTILINE)


def test_an_edit_that_changes_no_prompt_is_estimated_at_no_render(edit, unbuilt):
    (unbuilt.folder / "prompts/narrative.txt").write_text("${events} ${dialogue}")
    pipeline = unbuilt.pipeline(*edit.overrides, f"language.prompts={unbuilt.folder / 'prompts'}")
    trial = try_queries(pipeline, 10, Observer())
    assert pipeline.tallies["render"].left == 28 and (trial.estimate.renders, trial.estimate.low) == (0, 0)
    assert all(query["before"] == query["after"] for query in trial.queries) and trial.estimate.high < 10


@pytest.mark.parametrize("share", [0.05, 0.3, 0.8])
def test_the_trials_interval_holds_the_true_share_nineteen_times_in_twenty(share):
    observed = np.random.default_rng(0).binomial(20, share, 2000) / 20
    intervals = np.array([_wilson_interval(one, 20) for one in observed])
    assert np.mean((intervals[:, 0] <= share) & (share <= intervals[:, 1])) > 0.91


def test_two_builds_stand_side_by_side_with_clips_that_play(edit, page):
    edit.command("show", edit.before.id, edit.after.id, "--query", 21, "--query", "train:0", "--out", "two.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((edit.project.folder / "two.html").as_uri())
    evaluated, trained_on = page.locator("article").all()
    assert MARKUP in evaluated.inner_text() and page.title() == "Queries of demo"
    assert "-$events $dialogue" in page.inner_text("pre") and len([url for url in requested if url[:5] != "data:"]) == 1
    left, right = (section.bounding_box() for section in evaluated.locator("section").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    for section, build in zip(evaluated.locator("section").all(), (edit.before, edit.after), strict=True):
        first = "SELECT start_s, end_s FROM predictions WHERE query_id = '21' AND rank = 1"
        assert "Found {:.1f} to {:.1f} s".format(*build.sql(first).fetchall()[0]) in section.inner_text()
        assert [section.locator(part).count() for part in ("svg.relevance", "svg.gate", "img")] == [1, 1, 8]
        assert section.locator("video").evaluate("video => video.play().then(() => video.videoWidth)") == 48
    assert "No answer" in trained_on.inner_text() and trained_on.locator("img").count() == 8


def test_the_frames_are_those_of_the_true_moment(edit):
    (figure,) = figures([edit.after], [QueryId("val", "22")])[0].values()
    (start_s, end_s), file = figure.query.row["spans"][0], edit.project.folder / "frame.png"
    shown = Image.open(io.BytesIO(base64.b64decode(figure.true_frames[0])))

    def error(at_s):
        ffmpeg("-y", "-ss", at_s, "-i", figure.query.video["path"], "-frames:v", 1, file)
        return np.abs(np.asarray(Image.open(file).resize(shown.size), float) - np.asarray(shown)).mean()

    assert error(start_s + (end_s - start_s) / 8) < 6 < error(end_s + 1 if start_s < 1 else start_s - 1)


def test_clips_that_were_made_elsewhere_are_shown_too(edit, unbuilt):
    clip = Path(edit.after.sql("SELECT min(path) FROM renders").fetchall()[0][0])
    (folder := unbuilt.folder / "clips").mkdir()
    shutil.copy(clip, folder / "21.mp4")
    summary = unbuilt.run("prior.source=folder", f"prior.folder={folder}", until="embed-priors")
    show.write_page([Build.find(unbuilt.workspace, summary.build_id)], folder / "page.html", ["21", "22"], None, None)
    assert re.findall('data:video/mp4;base64,([^"]*)', (folder / "page.html").read_text()) == [
        base64.b64encode(clip.read_bytes()).decode()
    ]


def test_queries_are_chosen_by_id_by_their_iou_and_by_sql(edit):
    def chosen(*builds, named=(), worst=None, where=None):
        return [id.query_id for id in show.choose_queries(builds, named, worst, where)]

    ious = "SELECT query_id, iou FROM ious SEMI JOIN shown USING (build_id)"
    old, new = (dict(build.sql(ious).fetchall()) for build in (edit.before, edit.after))
    assert [new[id] for id in chosen(edit.after, worst=3)] == pytest.approx(sorted(new.values())[:3])
    losses = sorted(new[id] - old[id] for id in new)
    assert [new[id] - old[id] for id in chosen(edit.before, edit.after, worst=2)] == pytest.approx(losses[:2])
    assert chosen(edit.after, named=["3"], where="query LIKE '%img%' AND iou >= 0") == ["3", "21"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "--query", "210"], "has no query `210`; did you mean 21"),
        (["show", "--where", "colour = 1"], '--where: .*"colour" not found'),
        (["show", "--out", "demo.toml"], "must end in .html"),
        (["diff", "nothing"], "no build has the id or name `nothing`; the newest are 1"),
        (["sql", "FROM queries", "--build", "nothing"], "no build has the id or name"),
    ],
)
def test_an_unknown_build_or_query_gets_one_line(edit, arguments, message):
    done = edit.command(*arguments, ok=False)
    assert re.search(message, done.stderr) and done.stderr.count("\n") == 1
    assert not (edit.project.folder / "show.html").exists()


def test_too_many_queries_for_a_page_are_refused(edit, monkeypatch):
    monkeypatch.setattr(show, "MOST_QUERIES", 5)
    with pytest.raises(UserError, match="28 queries are chosen, and a page holds 5"):
        show.choose_queries([edit.after], [], None, "true")


def test_experiments_and_predictions_leave_the_main_line_and_a_pin_moves_it(built):
    def sources(*options):
        rows = command("sql", "SELECT DISTINCT source FROM priors", "--json", *options, cwd=built.folder).stdout
        return [row["source"] for row in json.loads(rows)]

    main = history.latest(built.workspace)
    built.run("prior.source=none", "model.preset=zero-shot", name="quick")
    built.config.write_text(built.config.read_text() + "\npreset = 'zero-shot'")
    predict(built, built.folder / "predictions.jsonl")
    assert history.latest(built.workspace) == main and (sources(), sources("--build", "quick")) == (["storyboard"], [])

    command("pin", "quick", cwd=built.folder)
    assert "is pinned to" in built.run().notes[-1] and sources() == []
    assert any(record.pinned for record in kept_builds(built.workspace, 1))
    assert "the latest build of demo is" in command("unpin", cwd=built.folder).stderr and sources() == ["storyboard"]


def test_the_views_have_the_documented_columns_and_join_naturally(built):
    page = (Path(__file__).parents[2] / "docs/tables.md").read_text()
    identifying = {"dataset", "split", "query_id", "video_id"}
    for view, described in re.findall(r"^\| `(\w+)` \| (.*) \|$", page.partition("## Usual")[0], re.MULTILINE):
        columns = {row[0] for row in built.sql(f"DESCRIBE {view}")} - identifying
        described += " ".join(re.findall(r"^\| `(?:subtitles|metrics|prompts)` .*", page, re.MULTILINE)) * (
            view in ("subtitle_scores", "results", "prompt_history")
        )
        assert columns - set(re.findall(r"`(\w+)`", described)) == set(), view
    assert built.sql("SELECT count(*) FROM queries NATURAL JOIN prompts WHERE scope = 'video'") == [(28,)]
