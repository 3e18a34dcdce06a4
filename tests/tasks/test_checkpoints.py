import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.network.batch import Queries, Videos
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.training.checkpoints import adopt_checkpoint, stored_model
from mamba_vmr.tasks.training.provenance import prior_provenance
from safetensors.torch import load_file, save_file
from support.projects import Project, computed


@pytest.fixture
def adopt(built_once, tmp_path):
    folder = shutil.copytree(min((built_once.location / "media/models").iterdir()), tmp_path / "checkpoint")
    about = json.loads((folder / "model.json").read_text())

    def adopt(*overrides, **changes):
        changed = {key: value for key, value in (about | changes).items() if value is not None}
        (folder / "model.json").write_text(json.dumps(changed))
        settings = override(Settings(dataset={"name": "library"}), overrides)
        return adopt_checkpoint(folder, settings, built_once.workspace)[0]

    adopt.about = about
    return adopt


def test_a_checkpoints_inputs_are_adopted(adopt, built_once, tmp_path):
    assert adopt.about["sampling"] == "clips"
    (own := tmp_path / "encoder").mkdir()
    other = {"name": str(own), "identity": built_once.workspace.hashes.of(own)}
    encoders = adopt.about["encoders"] | {"clips": other, "text": other}
    settings = adopt(prior="none", sampling="shots", encoders=encoders)
    assert (settings.prior.source, settings.video.sampling) == ("none", "shots")
    assert settings.encoder.model == str(own)
    assert settings.dataset.clip_seconds == adopt.about["inputs"]["clip_seconds"]
    assert adopt(format=1, sampling=None).video.sampling == "clips"


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("video.sampling=shots", "video.sampling=clips, not shots"),
        ("dataset.clip_seconds=7", "not 7"),
        ("encoder.model=some/encoder", "vit_base_patch32_clip_224.openai for clips, not some/encoder"),
    ],
)
def test_a_stated_input_that_differs_is_refused(adopt, stated, message):
    with pytest.raises(UserError, match=message):
        adopt(stated)


def test_a_checkpoint_does_not_choose_what_code_is_imported(adopt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundled.py").write_text("open('ran', 'w').close()")
    for changes in ({"prior": "bundled:X"}, {"network": adopt.about["network"] | {"backbone": "bundled:X"}}):
        with pytest.raises(UserError, match="needs the code bundled:X"):
            adopt(**changes)
    assert not (tmp_path / "ran").exists()


def test_a_search_takes_the_checkpoints_generator_or_any_prior_that_the_user_names(adopt, caplog):
    generated = {"prior": "cogvideox", "priors": {"prior.profile": "draft", "prior.model": "zai-org/CogVideoX-2b"}}
    prior = adopt(**generated).prior
    assert (prior.source, prior.profile) == ("cogvideox", "draft") and not caplog.text
    # This is what the error on a machine without a GPU advises.
    assert adopt("prior.source=storyboard", **generated).prior.source == "storyboard"
    assert "trained on other priors" in caplog.text and "prior.source=cogvideox (now storyboard)" in caplog.text


@pytest.mark.parametrize("source", ["retrieved", "oracle", "shuffled"])
def test_a_search_uses_a_storyboard_in_place_of_priors_that_need_a_data_set(adopt, source, caplog):
    assert adopt(prior=source).prior.source == "storyboard" and f"prior.source={source}" in caplog.text


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def own_video_metrics(summary):
    return {(m["subset"], m["metric"]): m["value"] for m in summary.metrics if m["task"] == "svmr"}


def test_a_checkpoint_is_evaluated_in_another_workspace_and_is_known_by_its_content(built, tmp_path):
    trained = built.run()
    folder = Path(shutil.move(trained.checkpoint, tmp_path / "model"))
    shutil.rmtree(built.location / "tables/train")
    evaluated = built.run(f"model.checkpoint={folder}", "dataset.train=", "dataset.name=other")
    assert own_video_metrics(evaluated) == own_video_metrics(trained) != {}
    torch.testing.assert_close(weights(evaluated.checkpoint), weights(folder), atol=0, rtol=0)

    moved = folder.rename(tmp_path / "moved")
    assert computed(built.run(f"model.checkpoint={moved}", "dataset.train=", "train.seed=5")) == {}
    changed = weights(moved)
    changed["members.0.heads.bias"] += 1
    save_file(changed, moved / "model.safetensors")
    assert list(computed(built.run(f"model.checkpoint={moved}", "dataset.train="))) == ["train", "evaluate"]


def test_with_a_training_split_a_checkpoint_is_fine_tuned_by_its_own_network_and_recipe(built):
    first = built.run("model.layers=1", "train.seed=3", "train.weight_decay=0.5", name="first", until="train")
    tuned = built.run("model.checkpoint=first", "train.epochs=1", "train.learning_rate=1e-5", until="train")
    about = json.loads(Path(tuned.checkpoint, "model.json").read_text())
    assert about["network"]["layers"] == 1 and about["fine_tuned_from"]
    assert about["recipe"].items() >= {"epochs": 1, "weight_decay": 0.5, "learning_rate": 1e-5}.items()
    before, after = (weights(summary.checkpoint)["members.0.heads.weight"] for summary in (first, tuned))
    assert 0 < (after - before).abs().max() < 1e-4


def test_a_checkpoint_records_what_made_its_priors_and_a_run_says_what_differs(built, tmp_path):
    built.location.joinpath("prompts").mkdir()
    built.location.joinpath("prompts/render.txt").write_text("A film of $query")
    rendered = ["prior.source=cogvideox", "prior.profile=fast", f"language.prompts={built.location}/prompts"]
    recorded = prior_provenance(built.settings(*rendered, "language.backend=server", "language.model=lab/llm"))
    expected = {"prior.model": "zai-org/CogVideoX-2b", "prior.profile": "fast", "language.model": "lab/llm"}
    assert recorded.items() >= (expected | {"render.txt": "A film of $query"}).items() and "fuse.txt" in recorded

    folder = shutil.copytree(built.run().checkpoint, tmp_path / "model")
    about = json.loads((folder / "model.json").read_text())
    assert about["priors"] == prior_provenance(built.settings())
    (folder / "model.json").write_text(json.dumps(about | {"prior": "cogvideox", "priors": recorded}))
    pipeline = built.pipeline(f"model.checkpoint={folder}", "dataset.train=")
    pipeline.check()
    assert any("prior.source=cogvideox (now storyboard)" in note for note in pipeline.notes)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.checkpoint=frist"], "frist is not a checkpoint folder.*did you mean first"),
        (["model.checkpoint={models}/nowhere"], "the nearest are .*/media/models/[0-9a-f]{32}$"),
        (["model.checkpoint=untrained"], "trained no model"),
        (["model.checkpoint=first", "model.width=64"], "trained with model.width=32, not 64"),
        (["model.checkpoint=first", "model.preset=zero-shot"], "takes no `checkpoint`"),
        (["model.checkpoint=first", "encoder.sentence_model={folder}"], "all-MiniLM-L6-v2.* for subtitles"),
    ],
)
def test_a_checkpoint_that_is_unknown_or_does_not_fit_stops_before_any_work(built, tmp_path, overrides, message):
    built.run(name="first")
    built.run("model.preset=zero-shot", name="untrained", until="embed-priors")
    places = {"folder": tmp_path / "encoder", "models": built.location / "media/models"}
    (tmp_path / "encoder").mkdir()
    with pytest.raises(UserError, match=message):
        built.pipeline(*(override.format(**places) for override in overrides))


@pytest.fixture
def old(tmp_path, format):
    shutil.unpack_archive(Path(__file__).parents[1] / f"fixtures/format-{format}.tar.gz", tmp_path, filter="data")
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        (1, [0.3736, 3.2866, 19.6557, 18.5493, 0.9408, 0.0029, 14.5945]),
        (2, [0.0659, 0.054, 19.7783, 13.9806, 0.9663, 0.0095, 14.5945]),
    ],
)
def test_an_old_checkpoint_gives_the_answers_that_its_release_gave(old, expected):
    def vectors(*shape, width=512):
        return torch.nn.functional.normalize(torch.tensor(random.randn(1, *shape, width)).float(), dim=-1)

    random, two = np.random.RandomState(0), torch.tensor([2])
    _, model = adopt_checkpoint(min((old.location / "media/models").iterdir()), old.settings(), old.workspace)
    videos = Videos(vectors(20), torch.tensor([20]), vectors(1), vectors(1, width=384), torch.ones(1, 20, 1).long())
    queries = Queries(vectors(), vectors(), vectors(2), two, vectors(2), two, videos.line_sentences)
    found, _ = model.locate(videos, queries, 2)
    answers = torch.cat([found.start, found.end, found.score, model.matcher(videos, queries)], 1)[0].tolist()
    assert answers == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("format", [1, 2])
def test_the_model_of_an_earlier_release_serves_when_it_is_named(old):
    (folder,) = (old.location / "media/models").iterdir()
    summary = old.run(f"model.checkpoint={folder}", "dataset.train=")
    torch.testing.assert_close(weights(summary.checkpoint), weights(folder), atol=0, rtol=0)
    assert not stored_model(old.workspace, f"media/models/{Path(summary.checkpoint).name}").config.events_as_steps
