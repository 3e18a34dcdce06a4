import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.retrieval.metrics import Ranking, moment_values
from mamba_vmr.tasks.datasets.records import Query
from mamba_vmr.tasks.evaluation.score_files import score_files
from mamba_vmr.tasks.evaluation.scores import Scores, bootstrap
from support.projects import command
from support.studies import predict


@pytest.fixture
def first300(data, tmp_path):
    (tmp_path / "val.jsonl").write_text("\n".join((data / "tvr/tvr_val_release.jsonl").read_text().splitlines()[:300]))
    return tmp_path / "val.jsonl"


def test_tvr_results_equal_the_official_scorers(data, first300):
    ours = json.loads(
        command("score", first300, data / "tvr/first300_predictions.json", "--breakdown", "--json").stdout
    )
    official = json.loads((data / "tvr/first300_official_metrics.json").read_text())
    compared = 0
    for section, values in official.items():
        task = ours[section.partition("_")[0].lower()]
        for name, value in values.items():
            if name != "desc_type_ratio":
                parts = name.split("-")
                own = task["subsets"][f"type={parts.pop(0)}"] if section.endswith("by_type") else task
                assert own["@".join(reversed(parts)).upper()] == value, (section, name)
                compared += 1
    assert compared == 80


def test_qvhighlights_results_equal_the_official_scorers(data):
    folder = data / "qvhighlights"
    ours = score_files(folder / "highlight_val_release.jsonl", folder / "sample_val_preds.jsonl", breakdown=True)[
        "svmr"
    ]
    official = json.loads((folder / "sample_val_preds_metrics_raw.json").read_text())["brief"]
    expected = {name.removeprefix("MR-full-"): value for name, value in official.items() if name.startswith("MR-full")}
    expected |= {f"mAP-{length}": official[f"MR-{length}-mAP"] for length in ("short", "middle", "long")}
    assert {name: ours[name] for name in expected} == expected


def test_highlight_results_equal_the_official_scorers(data):
    folder = data / "qvhighlights"
    official = json.loads((folder / "sample_val_preds_metrics_raw.json").read_text())["brief"]
    ours = score_files(folder / "highlight_val_release.jsonl", folder / "sample_val_preds.jsonl")["hd"]
    assert len(ours) == 6 and ours == {name: value for name, value in official.items() if name.startswith("HL-")}


def test_predicted_saliency_finds_the_highlights_and_scores_as_in_the_run(built):
    rows = [json.loads(line) for line in (built.folder / "val.jsonl").read_text().splitlines()]
    for number, row in enumerate(rows):
        clips = [
            n for n in range(int(row["duration"] / 2)) if any(a <= 2 * n + 1 < b for a, b in row["relevant_windows"])
        ]
        built.edit_query("val", number, relevant_clip_ids=clips, saliency_scores=[[4, 4, 4]] * len(clips))
    built.config.write_text(built.config.read_text() + '\npreset = "zero-shot"')
    ran, file = built.run().headline()[-1], predict(built, built.folder / "out.jsonl")
    lengths = [len(json.loads(line)["pred_saliency_scores"]) for line in file.read_text().splitlines()]
    assert lengths == [int(row["duration"] / 2) for row in rows]
    scored = score_files(built.folder / "val.jsonl", file)["hd"]
    assert ran.items() >= scored.items() and scored["HL-min-VeryGood-mAP"] > 80


def test_missing_and_unknown_ids_are_counted(data, first300):
    lines = first300.read_text().splitlines()
    first300.write_text("\n".join([*lines[2:], lines[0].replace("90200", "1")]))
    with pytest.raises(UserError, match=r"1 missing query ids .* and 2 unknown"):
        score_files(first300, data / "tvr/first300_predictions.json")


def test_predictions_for_part_of_a_split_lack_ids_before_they_lack_videos(data):
    with pytest.raises(UserError, match="10595 missing query ids"):
        score_files(data / "tvr/tvr_val_release.jsonl", data / "tvr/first300_predictions.json")


ROWS = ['clip-1,0,4,"Zoë enters, smiling"', "clip-1,5,9,a door shuts", "v_clip-10,2,3,a door shuts"]


def score_rows(folder, rows, predictions):
    (folder / "val.csv").write_text("\n".join(["video,start,end,query", *rows]), "utf-8")
    (folder / "out.json").write_text(json.dumps(predictions))
    return score_files(folder / "val.csv", folder / "out.json")["svmr"]


def perfect(stated):
    spans = [[0, 4], [5, 9], [2, 3]]
    return [{"qid": n, "pred_relevant_windows": [spans[n]]} | own for n, own in enumerate(stated)]


def test_predictions_for_other_queries_are_counted(tmp_path):
    texts = ["Zoë enters, smiling", "a door shuts", "a door shuts"]
    swapped = [ROWS[1], ROWS[0], ROWS[2]]
    with pytest.raises(UserError, match=r'2 of 3 predictions are for other .* id 0 is "Zoë.*" here and "a door shuts"'):
        score_rows(tmp_path, swapped, perfect({"query": text} for text in texts))
    entries = [{"desc_id": n, "desc": text, "predictions": []} for n, text in enumerate(texts)]
    with pytest.raises(UserError, match="SVMR: 2 of 3 predictions"):
        score_rows(tmp_path, swapped, {"video2idx": {"clip-1": 0, "v_clip-10": 1}, "SVMR": entries})
    videos = perfect({"vid": video} for video in ("clip-1", "clip-1", "v_clip-10"))
    with pytest.raises(UserError, match=r"2 of 3 .* id 1 is in clip-1 here and in v_clip-10"):
        score_rows(tmp_path, [ROWS[0], ROWS[2], ROWS[1]], videos)


@pytest.mark.parametrize(
    "stated",
    [
        [{}, {"query": "", "vid": ""}, {"query": None, "vid": None}],
        [{"query": " zoe enters , SMILING ."}, {"query": "A door\tshuts.\n"}, {"query": ["a", "door", "shuts"]}],
        [{"vid": "v_clip-1"}, {"vid": "videos/CLIP-1.MP4"}, {"vid": "clip-10_0.0_150.0"}],
    ],
)
def test_other_spellings_of_a_query_and_its_video_are_accepted(tmp_path, stated):
    assert score_rows(tmp_path, ROWS, perfect(stated))["R1@0.7"] == 100


SPAN = st.tuples(st.integers(0, 20), st.integers(1, 10)).map(lambda pair: (pair[0], sum(pair)))


@given(st.lists(st.tuples(st.lists(SPAN, max_size=12), st.lists(SPAN, min_size=1, max_size=3)), min_size=1, max_size=5))
def test_recall_equals_counting_shared_seconds(cases):
    def overlap(a, b):
        return len(set(range(*a)) & set(range(*b))) / len(set(range(*a)) | set(range(*b)))

    ranking = Ranking.of([np.reshape([(*span, 0.0) for span in answers], (-1, 3)) for answers, _ in cases])
    values = moment_values(ranking, [truth for _, truth in cases])
    for rank, least in ((1, 0.5), (5, 0.7), (100, 0.5)):
        expected = [any(overlap(a, t) >= least for a in answers[:rank] for t in truth) for answers, truth in cases]
        assert values[f"R{rank}@{least}"].tolist() == expected


def scores_of(queries, values):
    return Scores(queries, {"R": values}, np.ones(len(queries), bool))


def test_intervals_match_the_normal_approximation_and_pairing_narrows_them():
    queries, hits = [Query(n, "x", f"v{n}") for n in range(400)], np.arange(400) % 2 * 1.0
    worse, better = scores_of(queries, hits), scores_of(queries, np.maximum(hits, np.arange(400) < 40))
    assert bootstrap([worse])["R"] == pytest.approx((45.1, 54.9), abs=0.7)
    assert better.minus(worse).means() == {"R": 5}
    assert bootstrap([better.minus(worse)])["R"] == pytest.approx((2.9, 7.1), abs=0.5)


def test_an_interval_holds_the_spread_between_seeds():
    queries = [Query(n, "x", f"v{n}") for n in range(20)]
    assert bootstrap([scores_of(queries, np.full(20, level)) for level in (0.415, 0.463)])["R"] == (41.5, 46.3)


def test_a_few_videos_give_no_interval(tmp_path):
    score_rows(tmp_path, ROWS, perfect([{}] * 3))
    done = command("score", "val.csv", "out.json", "--intervals", "--against", "out.json", cwd=tmp_path)
    assert done.stdout.split("\n")[0].split() == ["SVMR", "all", "difference"] and "at least 10 videos" in done.stderr
    for videos, names in ((1, []), (9, []), (10, ["R"])):
        queries = [Query(n, "x", f"v{n % videos}") for n in range(40)]
        assert list(bootstrap([scores_of(queries, np.arange(40) % 3 / 2)])) == names


def test_a_tiny_difference_is_never_minus_zero():
    assert str(scores_of([Query(0, "x")], np.array([-1e-9])).means()) == "{'R': 0.0}"


@pytest.mark.parametrize("format", ["qvhighlights", "tvr"])
def test_predict_writes_what_score_reads_with_the_runs_own_metrics(built, format):
    built.command("predict", "--split", "val", "--format", format, "--out", "out.json")
    scored = score_files(built.folder / "val.jsonl", built.folder / "out.json")
    assert list(scored) == (["svmr", "vcmr", "vr"] if format == "tvr" else ["svmr"])
    for task, metric, value in built.sql("SELECT task, metric, value FROM metrics WHERE subset = 'all'"):
        assert task not in scored or scored[task][metric] == pytest.approx(value, abs=0.011)


def test_a_split_without_answers_gets_corpus_predictions_for_every_query(built):
    from mamba_vmr.tasks.pipeline.predict import prediction_pipeline, write_predictions

    (test := built.folder / "test.jsonl").write_text(
        '{"desc_id": 9, "desc": "a fish swims"}\n{"desc_id": 2, "desc": "a star"}\n'
    )
    (corpus := built.folder / "videos.json").write_text(
        '{"val": ["cartoon-03"], "test_public": {"cartoon-01": [9, 0], "cartoon-02": [9, 1]}}'
    )
    out = built.folder / "out.json"
    pipeline = prediction_pipeline(
        built.settings(f"dataset.test={test}", f"dataset.corpus={corpus}"), built.workspace, "test", out
    )
    pipeline.run()
    write_predictions(pipeline, "test", "tvr", out)
    file = json.loads(out.read_text())
    assert list(file) == ["video2idx", "VCMR", "VR"] and list(file["video2idx"]) == ["cartoon-01", "cartoon-02"]
    videos = [(row["desc_id"], {video for video, *_ in row["predictions"]}) for row in file["VCMR"]]
    assert videos == [(9, {0, 1}), (2, {0, 1})]
