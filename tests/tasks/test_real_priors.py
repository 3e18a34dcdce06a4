"""`retrieved` and the controls, on made-up features in which each action and each video's scene is one direction."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.retrieval.query import MODALITY_GAP
from mamba_vmr.model.retrieval.timing import Timing
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline.controls import compare_priors
from mamba_vmr.tasks.priors.pool_priors import load_priors, load_timings, prior_keys
from mamba_vmr.tasks.priors.pooling import pool
from support.projects import Project, computed

ACTIONS = ["a person opens a door", "a dog drinks water", "a man plays the guitar"]
SECONDS, LENGTH_S, WIDTH = 30, 5, 512
VIDEOS = {"train": range(8), "val": range(8, 20)}
UNTRAINED = "model.preset=zero-shot"


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture
def project(tmp_path):
    random = np.random.default_rng(0)
    looks = unit(random.normal(size=(len(ACTIONS), WIDTH)))
    (tmp_path / "features").mkdir()
    for split, videos in VIDEOS.items():
        rows = []
        for video in videos:
            clips = unit(random.normal(size=WIDTH)) + 0.1 * unit(random.normal(size=(SECONDS, WIDTH)))
            for action, third in enumerate(random.permutation(3).tolist()):
                start_s = 10 * third + int(random.integers(5))
                clips[start_s : start_s + LENGTH_S] += 0.4 * looks[action]
                row = {"qid": 3 * video + action, "query": ACTIONS[action], "vid": f"v{video}", "duration": SECONDS}
                rows.append(row | {"relevant_windows": [[start_s, start_s + LENGTH_S]]})
            np.save(tmp_path / f"features/v{video}.npy", unit(clips).astype(np.float32))
        write_lines(tmp_path / f"{split}.jsonl", rows)
    return Project.create(tmp_path, train="train.jsonl", val="val.jsonl", features="features", clip_seconds=1.0)


def priors_of(project, *overrides):
    """Each query with its prior's key, and the vectors."""
    pipeline = project.pipeline(UNTRAINED, *overrides, until="pool-priors")
    pipeline.check()
    assert pipeline.run().status == "complete"
    keys = {scope.item.query.id: key for scope, key in prior_keys(pipeline.bound).items()}
    return keys, dict(zip(keys, load_priors(project.workspace, list(keys.values())), strict=True))


def clips_of(project, row):
    """The whole video's vectors, and those of the row's moment."""
    clips = np.load(project.folder / f"features/{row['vid']}.npy")
    return clips, clips[slice(*row["relevant_windows"][0])]


def all_rows(project):
    return read_lines(project.folder / "train.jsonl") + read_lines(project.folder / "val.jsonl")


def test_retrieved_adds_the_same_action_from_other_videos_without_their_scenes(project):
    _, storyboards = priors_of(project)
    keys, priors = priors_of(project, "prior.source=retrieved", "prior.samples=7")
    bank = read_lines(project.folder / "train.jsonl")
    for row in all_rows(project):
        others = [other for other in bank if other["query"] == row["query"] and other["vid"] != row["vid"]][:7]
        differences = [moment.mean(0) - video.mean(0) for video, moment in (clips_of(project, o) for o in others)]
        expected = unit(storyboards[row["qid"]] + 0.1 * unit(np.array(differences)).sum(0))
        np.testing.assert_allclose(priors[row["qid"]], expected, atol=1e-3)
        (timing,) = load_timings(project.workspace, [keys[row["qid"]]])
        assert np.c_[timing.starts_s, timing.ends_s].tolist() == [other["relevant_windows"][0] for other in others]


def test_retrieved_takes_nothing_from_a_copy_of_the_querys_video_or_from_the_corpus(project):
    """The bank holds a copy of v0 and the validation video v8, so that both would be among the nearest."""
    (project.folder / "features/copy.npy").write_bytes((project.folder / "features/v0.npy").read_bytes())
    rows = all_rows(project)
    extra = [row | {"qid": 100 + row["qid"], "vid": "copy"} for row in rows[:3]]
    extra += [row | {"qid": 100 + row["qid"]} for row in rows if row["vid"] == "v8"]
    write_lines(project.folder / "train.jsonl", extra + rows[:24])

    def taken(*overrides):
        keys, _ = priors_of(project, "prior.source=retrieved", *overrides)
        moments = dict(project.sql("SELECT key, [m.video_id FOR m IN moments] FROM rows_pool_priors"))
        return keys, {id: moments[key] for id, key in keys.items()}

    keys, videos = taken()
    assert videos[0] == videos[100] == ["v8", "v1", "v2"]
    assert videos[24] == videos[27] == ["copy", "v0", "v1"] and keys[24] == keys[27], "the true video is unknown"
    _, videos = taken("evaluation.corpus=false")
    assert videos[24] == ["copy", "v0", "v1"] and videos[27] == ["copy", "v8", "v0"]


def test_a_named_bank_replaces_the_training_split_and_an_edit_to_it_is_noticed(project):
    rows, bank = read_lines(project.folder / "train.jsonl"), project.folder / "bank.jsonl"
    write_lines(bank, rows[-6:])
    settings = (UNTRAINED, "dataset.train=", "prior.source=retrieved", f"prior.bank={bank}")
    assert computed(project.run(*settings, until="pool-priors"))["pool-priors"] == len(ACTIONS)
    assert project.sql("SELECT DISTINCT unnest(moments).video_id FROM rows_pool_priors ORDER BY 1") == [
        ("v6",),
        ("v7",),
    ]
    write_lines(bank, [*rows[-6:-1], rows[-1] | {"relevant_windows": [[0, 1]]}])
    assert computed(project.run(*settings, until="pool-priors")) == {"pool-priors": len(ACTIONS)}


def test_the_oracle_is_the_true_moment_and_blur_leads_from_it_to_shuffled(project):
    oracle, shuffled, blurred = (
        priors_of(project, *overrides)[1]
        for overrides in (
            ["prior.source=oracle"],
            ["prior.source=shuffled"],
            ["prior.source=oracle", "prior.blur=0.25"],
        )
    )
    rows = all_rows(project)
    frames = {row["qid"]: clips_of(project, row)[1][[0, 1, 3, 4]] for row in rows}
    for row in rows:
        id = row["qid"]
        np.testing.assert_allclose(oracle[id], frames[id], atol=1e-3)
        (origin,) = [other for other in rows[:24] if np.allclose(shuffled[id], frames[other["qid"]], atol=1e-3)]
        assert origin["vid"] != row["vid"]
        np.testing.assert_allclose(blurred[id], unit(0.75 * frames[id] + 0.25 * frames[origin["qid"]]), atol=1e-3)


def unlabelled(project, split):
    file = project.folder / f"{split}.jsonl"
    write_lines(file, [{key: row[key] for key in ("qid", "query", "vid")} for row in read_lines(file)])


@pytest.mark.parametrize(
    ("bare_split", "overrides", "message"),
    [
        ("val", ["prior.source=oracle"], "dataset.val has none"),
        ("val", ["prior.source=shuffled", "dataset.train="], "true moments in at least two videos"),
        ("train", ["prior.source=retrieved"], "empty bank: dataset.train gives no true moment"),
        (None, ["prior.source=retrieved", "dataset.train="], "empty bank.*prior.bank"),
        (None, ["prior.source=retrieved", "dataset.train=val.jsonl"], "empty bank: all videos .* are searched"),
    ],
)
def test_without_the_moments_that_it_needs_a_source_stops_before_any_work(
    project, monkeypatch, bare_split, overrides, message
):
    monkeypatch.chdir(project.folder)
    if bare_split:
        unlabelled(project, bare_split)
    with pytest.raises(UserError, match=message):
        project.run(UNTRAINED, *overrides)
    assert not project.location.exists()


def test_an_unreadable_video_leaves_the_bank_and_fails_no_other_query(project):
    np.save(project.folder / "features/v0.npy", np.ones((3, WIDTH), np.float32))
    summary = project.run(UNTRAINED, "prior.source=retrieved", until="pool-priors")
    assert [failure.reason for failure in summary.failures] == ["wrong length"]
    assert not summary.tallies[-1].blocked and computed(summary)["pool-priors"] == 8 * len(ACTIONS)


def test_controls_prints_floor_storyboard_retrieved_and_ceiling_and_leaves_the_latest_build_alone(project):
    """The texts say nothing about these features, so only a retrieved prior and the oracle can find the moments."""
    lines = project.command("controls", set=["language.backend=server", "prior.source=cogvideox"]).stdout.splitlines()
    assert [line.split("  ")[0] for line in lines[1:6]] == [
        "shuffled (floor)",
        "storyboard",
        "retrieved-pictures",
        "retrieved",
        "oracle (ceiling)",
    ]
    rows = {row.prior: row for row in compare_priors(project.settings(), project.workspace, Observer())}
    for prior in ("retrieved-pictures", "retrieved", "oracle"):
        low, high = rows[prior].intervals["mIoU"]
        gain = rows[prior].values["mIoU"] - rows["storyboard"].values["mIoU"]
        assert 0 < low < gain < high and rows[prior].gains["mIoU"] == pytest.approx(gain, abs=0.02)
        assert low > rows["shuffled"].gains["mIoU"]
    assert f"{rows['oracle'].values['mIoU']:.1f}" in lines[5]
    assert project.sql("SELECT count(*) FROM builds WHERE latest") == [(0,)]


def test_controls_trains_on_features_that_no_text_can_be_compared_with(project):
    for file in (project.folder / "features").iterdir():
        np.save(file, np.abs(np.load(file)[:, :48]))
    with pytest.raises(UserError, match="add --trained"):
        compare_priors(project.settings(), project.workspace, Observer())
    settings = project.settings("model.members=1", "model.width=32", "train.epochs=1")
    rows = compare_priors(settings, project.workspace, Observer(), trained=True)
    assert [row.prior for row in rows] == ["shuffled", "storyboard", "retrieved-pictures", "oracle"]
    assert project.sql("SELECT DISTINCT len(vectors[1]) FROM rows_pool_priors") == [(48,)]
    assert not any(row.held_out for row in rows)


@given(st.floats(0, 1), st.floats(0.02, 0.2))
def test_a_timing_is_a_density_that_peaks_at_its_example(place, share):
    length_s = 100 * share
    start_s = place * (100 - length_s)
    timing = Timing(*np.array([[2.0], [start_s], [start_s + length_s], [100.0]]))
    places, log_lengths = np.meshgrid((np.arange(200) + 0.5) / 200, np.linspace(np.log(0.3), np.log(99), 200))
    lengths_s = np.exp(log_lengths)
    starts_s = places * (100 - lengths_s)
    density = timing.density(starts_s, starts_s + lengths_s, 100.0)
    assert density.mean() * np.ptp(log_lengths) == pytest.approx(1, abs=0.02)
    assert starts_s.flat[density.argmax()] == pytest.approx(start_s, abs=1)
    assert lengths_s.flat[density.argmax()] == pytest.approx(length_s, rel=0.03)


def test_retrieved_lengths_and_places_decide_where_the_pictures_say_nothing(project):
    """Every moment is moved to the same time, in videos that never change."""
    for file in (project.folder / "features").iterdir():
        np.save(file, np.load(file)[[0] * SECONDS])
    for split in VIDEOS:
        file = project.folder / f"{split}.jsonl"
        write_lines(file, [row | {"relevant_windows": [[18, 26]]} for row in read_lines(file)])

    def recall(*overrides):
        summary = project.run(UNTRAINED, "prior.source=retrieved", "evaluation.corpus=false", *overrides)
        return summary.headline()[0]["R1@0.5"]

    assert recall() == 100 and recall("prior.timing=false") < 70


@given(st.integers(1, 1024))
def test_however_many_samples_agree_a_pooled_prior_stays_near_its_text(samples):
    """The untrained model tells a pooled prior from the frames of one clip by that."""
    text, look = np.eye(2)
    (prior,) = pool(text[None], np.tile(look, (1, samples, 1)))
    assert prior @ text > MODALITY_GAP and prior @ look > 0
