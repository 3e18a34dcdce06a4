import errno
import json
import pickle
import shutil

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.flows.local import run_pipeline
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.pipeline.run import Pipeline
from support.projects import Project, computed
from support.videos import ffmpeg

ZERO_SHOT = "model.preset=zero-shot"


def test_a_second_run_computes_nothing_and_loads_no_model(built):
    built.run()  # The fixture is a copy, whose files are new to the workspace.
    done = built.command("run", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(row["computed"] == 0 for row in json.loads(done.stdout)["stages"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported and not imported & {"torch", "transformers", "diffusers", "textblob", "av", "prefect"}


def test_plan_counts_rows_whose_input_is_missing_and_computes_nothing(fresh):
    plan = {row["stage"]: row for row in json.loads(fresh.command("plan", "--json").stdout)}
    assert (plan["score-subtitles"]["to_compute"], plan["embed-videos"]["to_compute"], plan["train"]["cached"]) == (
        28,
        4,
        0,
    )
    assert plan["train"]["seconds"] > 0 and not fresh.location.exists()


def test_one_edited_query_is_computed_alone(built):
    built.run(ZERO_SHOT)
    built.edit_query("val", 0, query="a bus stops")
    assert computed(built.run(ZERO_SHOT)) == dict.fromkeys(
        ["decompose", "score-subtitles", "fuse", "embed-priors", "embed-text"], 1
    ) | {"evaluate": 2}


def test_a_changed_video_or_subtitle_and_a_deleted_artifact_are_noticed(built):
    video, subtitles = built.folder / "videos/cartoon-00.mp4", built.folder / "videos/cartoon-01.en.srt"
    ffmpeg("-i", video, "-vf", "hflip", built.folder / "flipped.mp4")
    (built.folder / "flipped.mp4").replace(video)
    assert computed(built.run()) == {"embed-videos": 1, "train": 1, "evaluate": 14}
    subtitles.write_text(subtitles.read_text() + "\n9\n00:00:09,000 --> 00:00:10,000\nHm.\n")
    assert computed(built.run()).items() >= {"read-subtitles": 1, "score-subtitles": 7, "embed-text": 1}.items()
    shutil.rmtree(built.location / "media/models")
    built.files("fuse")[0].unlink()
    assert list(computed(built.run())) == ["fuse", "train"]


def test_a_stage_runs_alone_and_a_partial_run_extends_the_build(fresh):
    with pytest.raises(UserError, match="run the stages before it too"):
        fresh.run(only="fuse")
    assert list(computed(fresh.run(only="embed-videos"))) == ["embed-videos"]
    assert list(computed(fresh.run(only="decompose"))) == ["decompose"]
    assert fresh.sql("SELECT count(*) FROM video_features") == [(4,)] and fresh.sql("FROM sub_events")


def test_a_pilot_never_becomes_the_latest_build(built):
    assert built.run(limit=6).headline()[0]["queries"] == 2
    assert built.sql("SELECT count(*) FROM queries") == [(28,)]


def test_priors_are_built_without_videos(fresh):
    shutil.rmtree(fresh.folder / "videos")
    assert fresh.run(until="embed-priors").status == "complete"
    assert fresh.sql("SELECT DISTINCT scope, count(*) OVER () FROM priors") == [("query", 28)]
    with pytest.raises(UserError, match=r"dataset\.videos: .* does not exist"):
        fresh.run()


def test_a_bad_video_is_a_row_a_missing_one_is_listed_and_the_rest_completes(built):
    (built.folder / "videos/cartoon-00.mp4").write_text("not a video")
    (built.folder / "videos/cartoon-01.mp4").unlink()
    built.edit_query("val", 0, relevant_windows=[[5, 5]])
    summary = built.run()
    assert summary.problem == "1 of 3 rows of embed-videos failed" and summary.headline()[0]["queries"] == 7
    assert "1 annotated videos are missing: cartoon-01" in summary.notes and any(
        "left out: val query 21" in n for n in summary.notes
    )
    assert built.sql("SELECT stage, reason, subject LIKE '%cartoon-00.mp4' FROM failures") == [
        ("embed-videos", "undecodable", True)
    ]


@pytest.mark.parametrize(("split", "videos"), [("val", [3]), ("train", [0, 1, 2])])
def test_a_split_without_any_of_its_videos_stops_the_run_before_any_work(fresh, split, videos):
    for number in videos:
        (fresh.folder / f"videos/cartoon-0{number}.mp4").unlink()
    with pytest.raises(UserError, match=rf"project/videos holds none of the videos of dataset\.{split}, such as cart"):
        fresh.run()
    assert not fresh.location.exists()


def test_a_split_whose_videos_all_fail_fails_the_build(built, monkeypatch):
    monkeypatch.setattr("mamba_vmr.tasks.pipeline.run.FAILED_SHARE", 0.5)
    (built.folder / "videos/cartoon-03.mp4").write_text("not a video")
    assert built.run(ZERO_SHOT, "evaluation.splits=train,val").problem.startswith("no query of val has an answer")


def test_notes_on_the_data_come_before_the_work(built, monkeypatch):
    class Listener(Observer):
        def note(self, message):
            heard.append(message)

        def start(self, stage, rows):
            heard.append(stage)

    heard = []
    monkeypatch.setattr(Pipeline, "needs_prefect", False)
    (built.folder / "videos/cartoon-01.mp4").unlink()
    run_pipeline(built.pipeline(ZERO_SHOT), Listener())
    assert heard == ["1 annotated videos are missing: cartoon-01", "evaluate"]


def test_a_truncated_parquet_file_is_set_aside_reported_and_recomputed(built):
    before = built.content()
    for file in (built.files("decompose")[0], next(built.location.glob("builds/[0-9]*/videos.parquet"))):
        file.write_bytes(file.read_bytes()[:-50])
    summary = built.run()
    assert list(computed(summary)) == ["decompose"] and sum("was damaged" in note for note in summary.notes) == 2
    assert built.content() == before and len(list(built.location.glob("quarantine/decompose/*"))) == 1


def test_a_file_with_a_broken_page_is_set_aside_and_recomputed(built):
    before, whole = built.content(), bytearray((file := built.files("decompose")[0]).read_bytes())
    chunks = pq.read_metadata(file).row_group(0)
    start = next(c for n in range(9) if "events" in (c := chunks.column(n)).path_in_schema).data_page_offset
    whole[start : start + 8] = b"\xff" * 8
    file.write_bytes(whole)
    assert list(computed(built.run())) == ["decompose"] and built.content() == before


@pytest.mark.parametrize("name", ["model.safetensors", "model.json"])
def test_a_truncated_checkpoint_is_trained_again_though_its_row_records_no_size(built, name):
    (row,), (file,) = built.files("train"), built.location.glob(f"media/models/*/{name}")
    pq.write_table(pq.read_table(row).drop_columns("file_bytes"), row)
    file.write_bytes(file.read_bytes()[:-9])
    assert {estimate.stage for estimate in built.pipeline().plan() if estimate.to_compute} >= {"train"}


def test_a_pilots_training_time_is_not_taken_for_the_whole_builds(built):
    (row,) = built.files("train")
    table = pq.read_table(row)
    pq.write_table(table.set_column(3, "seconds", [[0.5]]), row)
    built.edit_query("train", 0, query="a bus stops")
    assert {estimate.stage: estimate.seconds for estimate in built.pipeline().plan()}["train"] > 1


def test_a_full_disk_stops_the_run_and_loses_no_finished_shard(fresh, built_once, monkeypatch):
    import os

    sync = os.fsync

    def full_after_three_shards(descriptor):
        if len(fresh.files("score-subtitles")) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_after_three_shards)
        fresh.run("run.shard_rows=5")
    assert not list(fresh.location.rglob("*.unfinished"))
    assert computed(fresh.run())["score-subtitles"] == 28 - 15 and fresh.content() == built_once.content()


def test_corpus_predictions_do_not_depend_on_the_true_video(built, rendered):
    settings = [*rendered, ZERO_SHOT, f"dataset.val={built.folder / 'train.jsonl'}", "dataset.train="]

    def predictions():
        shutil.rmtree(built.location / "tables/evaluate")
        built.run(*settings)
        return {
            task: built.sql(f"FROM predictions WHERE query_id = '5' AND task = '{task}' ORDER BY rank")
            for task in ("svmr", "vcmr", "vr")
        }

    before = predictions()
    built.edit_query("train", 5, vid="cartoon-02")
    after = predictions()
    assert after["svmr"] != before["svmr"] and len(after["vr"]) == 3
    assert (after["vcmr"], after["vr"]) == (before["vcmr"], before["vr"])


def features_project(folder, width=512, kind="npz", videos=24, **dataset):
    (folder / "features").mkdir(parents=True)
    random = np.random.default_rng(0)
    arrays = {f"v{n}": random.standard_normal((30, width)).astype(np.float32) for n in range(videos)}
    if kind == "h5":
        with h5py.File(folder / "features/all.h5", "w") as file:
            file.update(arrays)
    for name, array in arrays.items() if kind != "h5" else ():
        np.savez(folder / f"features/{name}", features=array) if kind == "npz" else np.save(
            folder / f"features/{name}", array
        )
    for split, names in (("train", list(arrays)[:-2]), ("val", list(arrays)[-3:])):
        (folder / f"{split}.txt").write_text("".join(f"{name} 22 31##someone sits\n" for name in names))
    return Project.create(
        folder, **{"train": "train.txt", "val": "val.txt", "features": "features", "clip_seconds": 1.0} | dataset
    )


def test_npz_npy_and_hdf5_give_the_same_vectors(tmp_path):
    projects = [features_project(tmp_path / kind, kind=kind) for kind in ("npz", "npy", "h5")]
    for project in projects:
        project.run(only="embed-videos")
    first, *others = (
        project.sql("SELECT video_id, duration_s, clips, vectors FROM video_features ORDER BY ALL")
        for project in projects
    )
    original = np.load(tmp_path / "npy/features/v0.npy")
    np.testing.assert_allclose(first[0][-1], original / np.linalg.norm(original, axis=1, keepdims=True), atol=1e-3)
    assert others == [first, first]


@pytest.mark.parametrize("clip_seconds", [0.5, 2.0])
def test_a_wrong_clip_length_is_refused_before_any_work(tmp_path, clip_seconds):
    with pytest.raises(UserError, match="the annotations fit rows of about"):
        features_project(tmp_path, clip_seconds=clip_seconds).run()


def test_features_from_outside_clip_train_with_a_note_and_zero_shot_refuses_them(tmp_path):
    project = features_project(tmp_path, width=40)
    with pytest.raises(UserError, match=r"`zero-shot` needs CLIP features.*width 40"):
        project.run(ZERO_SHOT)
    summary = project.run("train.epochs=1")
    notes = " ".join(summary.notes)
    assert summary.status == "complete" and "CLIP vectors are off" in notes
    assert "1 videos are in both `train` and `val`" in notes and "22 training moments end after their video" in notes


def test_no_pickle_is_loaded_and_no_header_is_believed(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    project = features_project(tmp_path, kind="npy")
    np.save(tmp_path / "features/v0.npy", np.array([[Trap()]]), allow_pickle=True)
    (tmp_path / "features/v1.npy").write_bytes(pickle.dumps(Trap()))
    with (tmp_path / "features/v2.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 512)})
    messages = [failure.message for failure in project.run(only="embed-videos").failures]
    assert len(messages) == 3 and "pickled" in messages[0] and "over the limit" in messages[2]
    assert not (tmp_path / "unpickled").exists()


def test_real_charades_features_go_to_metrics_that_beat_a_blind_guess(data, tmp_path):
    folder = data / "charades"
    project = Project.create(
        tmp_path, train=folder / "train.txt", val=folder / "val.txt", features=folder / "features", clip_seconds=1
    )
    with pytest.raises(UserError, match=r"dataset\.clip_seconds is 2"):
        project.run("dataset.clip_seconds=2")
    svmr, _, vr = project.run("train.epochs=2", "evaluation.shortlist=2", limit=1200).headline()
    assert svmr["queries"] > 150 and svmr["R1@0.5"] > 40 and vr["R10"] > 25


def test_real_reels_go_from_mp4_to_metrics(data, tmp_path):
    folder = data / "reels"
    project = Project.create(tmp_path, train=folder / "train.jsonl", val=folder / "val.jsonl", videos=folder / "videos")
    result = json.loads(project.command("run", "--limit", 72, "--json", set=["train.epochs=8"]).stdout)
    assert result["status"] == "complete"
    assert result["metrics"][0]["queries"] == 24 and result["metrics"][0]["R1@0.5"] > 55
