import json

import pytest
from mamba_vmr.search import Library
from mamba_vmr.tasks.pipeline.predict import prediction_pipeline, write_predictions


@pytest.mark.parametrize("preset", ["zero-shot", "default"])
def test_the_corpus_answers_of_predict_are_the_hits_of_search(built, preset, tmp_path):
    checkpoint = built.run().checkpoint if preset == "default" else None
    settings = built.settings(f"model.preset={preset}")
    pipeline = prediction_pipeline(settings, built.workspace, "train", out := tmp_path / "answers.json")
    pipeline.run()
    write_predictions(pipeline, "train", "tvr", out)
    answers = json.loads(out.read_text())
    names = list(answers["video2idx"])

    same = {"encoder.model": settings.encoder.model}
    library = Library(built.location, checkpoint=checkpoint, overrides=same)
    library.add(*(built.folder / f"videos/{name}.mp4" for name in names))
    assert len(names) == 3
    for answer in answers["VCMR"][::3]:
        hits = library.search(answer["desc"], top=5)
        assert [hit.video.stem for hit in hits] == [names[row[0]] for row in answer["predictions"][:5]]
        for hit, row in zip(hits, answer["predictions"], strict=False):
            assert [hit.start_s, hit.end_s, hit.score] == pytest.approx(row[1:], abs=0.05)
