import json
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from mamba_vmr.media import probe
from mamba_vmr.media.clips import thumbnail
from mamba_vmr.search import Library, UserError
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.priors.render import Render
from safetensors.torch import load, save_file
from support.footage import CLIP, ball, default_library, small_library, watch_decoding
from support.projects import command
from support.servers import program
from support.videos import encode, ffmpeg


def truth(built, kind, video="cartoon-00"):
    rows = map(json.loads, (built.folder / "train.jsonl").read_text().splitlines())
    return [(row["query"], row["relevant_windows"][0]) for row in rows if (row["type"], row["vid"]) == (kind, video)]


class Work(Observer):
    def __init__(self):
        self.stages = []

    def start(self, stage, rows):
        self.stages.append(stage)


def test_an_ordered_query_gives_the_video_the_moment_and_each_events_span(built, library):
    query, span = truth(built, "ordered")[0]
    hit = library.search(query)[0]
    assert (
        hit.video.name == "cartoon-00.mp4" and [hit.start_s, hit.end_s] == pytest.approx(span, abs=1.1) and not hit.weak
    )
    assert [event.text for event in hit.events] == query.split(", then ")
    assert hit.events[0].end_s == hit.events[1].start_s == pytest.approx(truth(built, "single")[0][1][0], abs=0.6)


def test_nothing_matching_is_marked_weak(library):
    hits = library.search("a surgeon operates in a hospital", top=4)
    assert (
        len(hits) == 4
        and all(hit.weak for hit in hits)
        and [h.score for h in hits] == sorted((h.score for h in hits), reverse=True)
    )


def test_a_paraphrase_finds_its_line_in_the_chosen_language(data, tmp_path):
    english, spanish = default_library(tmp_path), default_library(tmp_path, language="es")
    english.add(data / "films/sintel_trailer.mp4")
    hit = english.search("she says she has always been on her own")[0]
    assert (hit.start_s, hit.end_s, hit.subtitles[0].text) == (
        41.5,
        44,
        "I've been alone for as long as I can remember.",
    )
    spanish.add(data / "films/sintel_trailer.mp4")
    assert "alguien" in spanish.search("busco a alguien")[0].subtitles[0].text


def test_a_text_track_is_read_in_english_and_a_malformed_file_is_named(tmp_path):
    for language, text in (("ger", "Der Zug kommt."), ("eng", "<i>The train</i>, at last.")):
        (tmp_path / f"{language}.srt").write_text(f"1\n00:00:03,000 --> 00:00:05,500\n{text}\n")
    inputs = [
        "-i",
        encode(tmp_path / ".plain.mp4"),
        "-i",
        tmp_path / "ger.srt",
        "-i",
        tmp_path / "eng.srt",
        "-map",
        0,
        "-map",
        1,
        "-map",
        2,
    ]
    tags = ["-metadata:s:s:0", "language=ger", "-metadata:s:s:1", "language=eng", "-c:v", "copy"]
    ffmpeg(*inputs, *tags, tmp_path / "film.mkv")
    ffmpeg(*inputs, *tags, "-c:s", "mov_text", tmp_path / "copy.mp4")
    (tmp_path / "copy.en.forced.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nPlatform 9\n")
    (tmp_path / "film.en.srt").write_text("1\n00:00:01 --> soon\nHello\n")
    library = default_library(tmp_path / ".index")
    (skipped,) = library.add(tmp_path)
    assert skipped.path.name == "film.en.srt" and "line 2" in skipped.reason
    for hit in library.search("the train finally arrives", top=2):
        assert [(line.text, line.start_s, line.end_s) for line in hit.subtitles] == [("The train, at last.", 3, 5.5)]


def test_whisper_supplies_missing_subtitles(tmp_path):
    subprocess.run(
        [program("espeak-ng"), "-s", "130", "-w", tmp_path / "s.wav", "Good morning. Please open the window."],
        check=True,
    )
    ffmpeg("-i", encode(tmp_path / ".plain.mp4"), "-i", tmp_path / "s.wav", "-c:v", "copy", tmp_path / "talk.mp4")
    library = default_library(tmp_path / ".index", "encoder.speech_model=openai/whisper-tiny", transcribe=True)
    library.add(tmp_path)
    assert "window" in library.search("open the window")[0].subtitles[0].text.lower()


def test_a_film_whose_picture_cannot_be_decoded_is_searched_by_its_sound(data, tmp_path):
    ffmpeg("-ss", 10, "-to", 24, "-i", data / "films/sintel_trailer.mp4", "-s", "64x36", film := tmp_path / "film.mkv")
    film.write_bytes(film.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_UNKNOWN/CODEC"))
    library = default_library(tmp_path / ".index", "encoder.speech_model=openai/whisper-tiny")
    (skipped,) = library.index(film)
    hit = library.search("I am searching for someone")[0]
    assert "only its sound" in skipped.reason and hit.matched == ["speech"] and "searching" in hit.subtitles[0].text


def test_a_sound_file_is_searched_by_what_is_said(footage, place):
    said = "Good morning. Please open the window."
    subprocess.run([program("espeak-ng"), "-s", "130", "-w", footage / "interview.wav", said], check=True)
    library = default_library(place, "encoder.speech_model=openai/whisper-tiny", transcribe=True)
    assert library.add(footage) == [] and library.pending["text"] == 3
    hit = library.search("open the window")[0]
    assert (hit.video.name, hit.matched) == ("interview.wav", ["speech"])
    assert library.search("a red ball")[0].video.name == "red.mp4"


def test_renamed_files_are_not_indexed_again_and_deleted_ones_drop_out(built, library, videos):
    (videos / "sub").mkdir()
    for file in videos.glob("cartoon-00.*"):
        file.rename(videos / "sub" / file.name.replace("cartoon-00", "new name"))
    library.add(observer=(work := Work()))
    assert work.stages == [] and {hit.video.name for hit in library.search("a star", 20)} == {
        "new name.mp4",
        "cartoon-01.mp4",
    }
    (videos / "cartoon-01.mp4").unlink()
    assert {hit.video.name for hit in library.search("a star", 20)} == {"new name.mp4"}


def test_subtitles_are_sought_beside_a_link(built, videos, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.mp4").symlink_to(videos / "cartoon-00.mp4")
    (tmp_path / "links/loop").symlink_to(tmp_path / "links")
    (tmp_path / "links/a.srt").write_text("1\n00:00:03,000 --> 00:00:05,000\nThe invoice is overdue.\n")
    library = small_library(built.location)
    library.add(tmp_path / "links")
    assert library.search("an unpaid bill")[0].subtitles[0].text == "The invoice is overdue."


def test_an_unreadable_file_is_skipped_and_not_decoded_again_until_it_changes(library, videos, monkeypatch):
    (videos / "broken.mp4").write_text("no video")
    before = {file: file.read_bytes() for file in videos.iterdir()}
    opened, describe = [], probe.describe
    monkeypatch.setattr(probe, "describe", lambda path: opened.append(path.name) or describe(path))
    for _ in range(2):
        assert [skipped.path.name for skipped in library.add()] == ["broken.mp4"]
        assert opened == ["broken.mp4"] and len(library.videos) == 2
    assert {file: file.read_bytes() for file in videos.iterdir()} == before
    shutil.copy(videos / "cartoon-00.mp4", videos / "broken.mp4")
    assert library.add() == [] and len(library.videos) == 3


def test_a_picture_or_a_clip_alone_finds_the_scene_that_it_shows(built, library, videos, tmp_path):
    (videos / "cartoon-01.mp4").unlink()
    for (_, (start_s, end_s)), like in zip(truth(built, "single"), ("like.jpg", "like.mp4"), strict=True):
        (tmp_path / "like.jpg").write_bytes(thumbnail(videos / "cartoon-00.mp4", start_s + 1))
        ffmpeg("-ss", start_s, "-to", end_s, "-i", videos / "cartoon-00.mp4", tmp_path / "like.mp4")
        hit = library.search("", like=tmp_path / like)[0]
        assert [hit.start_s, hit.end_s] == pytest.approx([start_s, end_s], abs=1.1) and not hit.weak


def test_a_rendered_prior_is_made_once(built, videos, rendered, monkeypatch):
    prompts, compute = [], Render.compute
    monkeypatch.setattr(Render, "compute", lambda stage, rows: prompts.extend(rows) or compute(stage, rows))
    libraries = [small_library(built.location, *rendered) for _ in range(2)]
    for library in libraries:
        library.add(videos)
    assert libraries[0].search("a fish swims") == libraries[1].search("a fish swims")
    assert ["a fish swims" in row.input for row in prompts] == [True]


def test_a_checkpoint_is_used_and_refused_with_another_encoder_or_clip_length(built, library, videos, monkeypatch):
    checkpoint, query = built.run().checkpoint, truth(built, "ordered")[0][0]
    weights = load(Path(file := f"{checkpoint}/model.safetensors").read_bytes())

    def answers():
        (trained := Library(built.location, checkpoint=checkpoint)).add(videos)
        return [(hit.video, hit.start_s, hit.end_s, hit.score) for hit in trained.search(query)]

    decoded, before = watch_decoding(monkeypatch), answers()
    assert before[0][2] == pytest.approx(truth(built, "ordered")[0][1][1], abs=2) and decoded == []
    for part in ("matcher.query_in.bias", "members.0.heads.weight"):
        save_file(weights | {part: 30 * weights[part].flip(0) + 1}, file)
        assert answers() != before, part
    with pytest.raises(
        UserError, match=r"trained with timm/vit_base_patch32_clip_224\.openai for clips, not laion/other"
    ):
        Library(built.location, checkpoint=checkpoint, overrides=["encoder.model=laion/other"])
    with pytest.raises(UserError, match=r"clip_seconds=1\.0, not 2\.0"):
        Library(built.location, checkpoint=checkpoint, overrides=["dataset.clip_seconds=2"])


def test_a_moment_and_a_line_at_the_end_of_a_long_video_are_found(built, videos, tmp_path):
    query, (start_s, end_s) = truth(built, "single")[0]
    inputs = [
        "-f",
        "lavfi",
        "-i",
        "color=gray:s=384x216:r=1:d=3605",
        "-ss",
        start_s,
        "-to",
        end_s,
        "-i",
        videos / "cartoon-00.mp4",
    ]
    ffmpeg(*inputs, "-filter_complex", "concat,fps=1", "-preset", "ultrafast", "-qp", 0, tmp_path / "long.mp4")
    (tmp_path / "long.srt").write_text("1\n00:50:00,000 --> 00:50:03,000\nThe invoice is overdue.\n")
    library = small_library(built.location, "video.sampling=shots")
    library.add(tmp_path / "long.mp4")
    seen, said = library.search(query)[0], library.search("an unpaid bill")[0]
    np.testing.assert_allclose(
        [seen.start_s, seen.end_s, said.start_s, said.end_s], [3605, 3605 + end_s - start_s, 3000, 3003], atol=1.1
    )


def test_the_command_prints_json_and_exports_clips_without_replacing_any(built, videos, tmp_path):
    (videos / "cartoon-00.mp4").rename(videos / "-\x1b[31m it's.mp4")
    line = [
        "search",
        truth(built, "ordered")[0][0],
        videos,
        "--workspace",
        built.location,
        "--set",
        CLIP,
        "--top",
        1,
        "--export",
        tmp_path / "clips",
    ]
    (hit,) = json.loads(command(*line, "--json").stdout)
    keys = "video start_s end_s at_s score weak events subtitles on_screen lines matched missing copies offline"
    keys += " live_photo"
    assert " ".join(hit) == keys
    assert "\\x1b[31m it's.mp4" in command(*line).stdout
    clips = list((tmp_path / "clips").iterdir())
    with av.open(str(clips[0])) as container:
        assert len(clips) == 2 and container.duration / 1e6 == pytest.approx(hit["end_s"] - hit["start_s"], abs=0.2)


def test_by_default_each_shot_of_a_film_is_found_with_its_own_edges(tmp_path, place):
    """The second shot holds no clip's middle, so only sampling by shots sees it."""
    inputs = []
    for colour, seconds in (("red", 3.6), ("blue", 0.8), ("green", 3.6)):
        (tmp_path / f"{colour}.mp4").write_bytes(ball(colour, 6))
        inputs.append(f"movie={tmp_path / colour}.mp4,fps=25,trim=duration={seconds},setpts=PTS-STARTPTS[{colour}]")
    graph = ";".join(inputs) + ";[red][blue][green]concat=3"
    ffmpeg("-filter_complex", graph, "-qp", 0, tmp_path / "film.mp4")
    library = default_library(place)
    library.add(tmp_path / "film.mp4")
    assert (library.settings.encoder.model, library.settings.video.sampling) == ("timm/ViT-B-16-SigLIP2", "shots")
    for colour, span in (("red", [0, 3.6]), ("blue", [3.6, 4.4]), ("green", [4.4, 8])):
        hit = library.search(f"a {colour} circle")[0]
        assert [hit.start_s, hit.end_s] == pytest.approx(span, abs=0.05), colour
