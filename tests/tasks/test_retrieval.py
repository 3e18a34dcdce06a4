import json
import shutil

import numpy as np
import pytest
from mamba_vmr.model.retrieval import calibration
from mamba_vmr.model.retrieval.words import WordIndex
from mamba_vmr.search import Library
from mamba_vmr.search.settings import ENCODER
from mamba_vmr.tasks.engine.encoders import picture_encoder
from mamba_vmr.tasks.pipeline.predict import prediction_pipeline, write_predictions
from mamba_vmr.tasks.retrieval.queries import embed_query
from mamba_vmr.tasks.retrieval.rewording import ablations_of
from support.projects import computed

ZERO_SHOT = "model.preset=zero-shot"


@pytest.mark.parametrize(
    ("preset", "overrides"), [("zero-shot", []), ("default", []), ("zero-shot", [f"encoder.model={ENCODER}"])]
)
def test_the_corpus_answers_of_predict_are_the_hits_of_search(built, preset, overrides, tmp_path):
    checkpoint = built.run().checkpoint if preset == "default" else None
    every_third_query = (built.folder / "train.jsonl").read_text().splitlines()[::3]
    (built.folder / "test.jsonl").write_text("\n".join(every_third_query))
    settings = built.settings(f"model.preset={preset}", f"dataset.test={built.folder / 'test.jsonl'}", *overrides)
    pipeline = prediction_pipeline(settings, built.workspace, "test", out := tmp_path / "answers.json")
    pipeline.run()
    write_predictions(pipeline, "test", "tvr", out)
    answers = json.loads(out.read_text())
    names = list(answers["video2idx"])

    same = {"encoder.model": settings.encoder.model, "video.sampling": settings.video.sampling}
    library = Library(built.location, checkpoint=checkpoint, overrides=same)
    library.add(*(built.folder / f"videos/{name}.mp4" for name in names))
    assert len(names) == 3
    for answer in answers["VCMR"]:
        hits = library.search(answer["desc"], top=5)
        assert [hit.video.stem for hit in hits] == [names[row[0]] for row in answer["predictions"][:5]]
        for hit, row in zip(hits, answer["predictions"], strict=False):
            assert [hit.start_s, hit.end_s, hit.score] == pytest.approx(row[1:], abs=0.05)


def test_every_answer_is_computed_again_after_a_change_of_the_shortlist_or_the_calibration(
    built, tmp_path, monkeypatch
):
    monkeypatch.setattr(calibration, "FOLDER", shutil.copytree(calibration.FOLDER, tmp_path / "calibrations"))
    every_answer = computed(built.run(ZERO_SHOT))
    assert list(every_answer) == ["evaluate"]
    assert computed(built.run(ZERO_SHOT, "evaluation.shortlist=1")) == every_answer

    encoder = built.settings().encoder.model
    shipped = calibration.Calibration.of(encoder)
    shipped.save(encoder)
    assert computed(built.run(ZERO_SHOT)) == {}
    calibration.Calibration(shipped.weights, shipped.negative_prompts[1:]).save(encoder)
    assert computed(built.run(ZERO_SHOT)) == every_answer
    shipped.weights["span"]["length"] += 1
    shipped.save(encoder)
    assert computed(built.run(ZERO_SHOT)) == every_answer


def test_an_answer_in_one_video_does_not_depend_on_the_lines_of_the_others_in_its_shard(built, monkeypatch):
    """The words of an Index decide how rare each is, and an answer's key names only its own video."""
    line_counts = set()
    build = WordIndex.__init__
    monkeypatch.setattr(WordIndex, "__init__", lambda self, texts: line_counts.add(len(texts)) or build(self, texts))
    built.run(ZERO_SHOT, "evaluation.corpus=false", 'evaluation.splits=["train"]')
    lines_by_video = built.sql("SELECT count(*) FROM subtitles GROUP BY video_id")
    assert line_counts and line_counts <= {count for (count,) in lines_by_video}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (["a white horse"], [(1, "white", "a horse"), (1, "horse", "a white")]),
        (["a dog"], []),
        ([""], []),
        (['a sign that reads "no entry"'], []),
        (["a robot", "she is waving a flag"], [(2, "waving", "she is a flag"), (2, "flag", "she is waving a")]),
    ],
)
def test_content_words_are_left_out_one_at_a_time(events, expected):
    assert ablations_of(events) == expected


def test_of_a_long_event_its_colours_numbers_and_last_words_are_checked():
    ablations = ablations_of(["six people in red coats sit at a table on the patio"])
    assert [ablation.word for ablation in ablations] == ["six", "red", "patio"]


def test_a_query_and_its_ablations_share_one_pass_through_the_encoder(tmp_path, monkeypatch):
    library = Library(tmp_path, workers=0)
    encoder = picture_encoder(library.settings, library.workspace)
    expected = encoder.embed(["a brown horse jumps", "a horse jumps", "a brown jumps", "a brown horse"])
    assert encoder.neutral.any()
    passes, embed = [], encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda texts: passes.append(texts) or embed(texts))
    query = embed_query("a brown horse jumps", None, False, library.settings, library.workspace)
    assert len([texts for texts in passes if texts]) == 1
    np.testing.assert_allclose([query.vectors[0], *query.ablation_vectors], expected, atol=1e-3)


def test_a_real_near_miss_scores_lower_than_the_truth_and_names_its_wrong_word(data, tmp_path):
    library = Library(tmp_path, workers=0)
    library.add(data / "takes/videos/t11.mp4")
    (true,), (near,) = (library.search(f"figure skater in a {colour} dress", 1) for colour in ("red", "blue"))
    assert (true.weak, true.missing, near.weak, near.missing) == (False, [], True, ["blue"])
