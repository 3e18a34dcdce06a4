"""Searching by right and wrong examples."""

import json

import pytest
from mamba_vmr.cli.main import app
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.search import UserError
from mamba_vmr.search.examples import Example, checked_examples
from support.footage import CLIP, small_library
from typer.testing import CliRunner


@pytest.fixture
def balls(built, footage):
    library = small_library(built.location)
    library.add(footage)
    return library


def names(hits):
    return [hit.video.stem for hit in hits]


def test_a_time_follows_the_last_at_sign_unless_a_file_has_that_whole_name(tmp_path):
    (tmp_path / "logo@2").touch()
    given = [f"{tmp_path}/{name}" for name in ("logo@2", "me@home.mp4@12.5", "a.mp4@1:02.5", "a.mp4@1:00:00")]
    expected = [("logo@2", None), ("me@home.mp4", 12.5), ("a.mp4", 62.5), ("a.mp4", 3600)]
    assert checked_examples(given) == [Example(tmp_path / name, at_s) for name, at_s in expected]


def test_frames_of_the_library_need_no_encoder_and_add_up(balls, footage, monkeypatch):
    monkeypatch.delattr(PictureEncoder, "embed_images")
    for colours in (["blue"], ["red", "green"], ["blue", "green"]):
        hits = balls.search("", 2, like=[f"{footage}/{colour}.mp4@1" for colour in colours])
        assert sorted(names(hits[: len(colours)])) == sorted(colours) and not hits[len(colours) - 1].weak


def test_a_frame_from_outside_the_library_is_decoded(built, footage):
    library = small_library(built.location)
    library.add(footage / "red.mp4", footage / "blue.mp4")
    (footage / "outside.mp4").write_bytes((footage / "blue.mp4").read_bytes())
    assert names(library.search("", 1, like=f"{footage}/outside.mp4@0:01")) == ["blue"]


def test_a_hit_that_is_marked_wrong_goes_and_one_marked_right_comes_first(balls):
    first, second, third = balls.search("a red ball", 3)
    assert first.video not in [hit.video for hit in balls.search("a red ball", unlike=first, all=True)]
    assert balls.search("a ball", 1, like=[third], unlike=[first, second])[0].video == third.video


@pytest.mark.parametrize(
    ("example", "error"),
    [
        ("gone.jpg", "gone.jpg: no such"),
        ("gone.mp4@3", "gone.mp4: no such"),
        ("notes.txt", "notes.txt: neither a picture nor a clip"),
        ("notes.txt@1", "notes.txt: neither a picture nor a clip"),
        ("red.mp4@999", "red.mp4 has no frame at 999 s"),
    ],
)
@pytest.mark.parametrize("verdict", ["like", "unlike"])
def test_an_example_that_cannot_be_read_is_named_in_one_line(balls, footage, example, error, verdict):
    (footage / "notes.txt").write_text("no picture")
    with pytest.raises(UserError, match=error) as raised:
        balls.search("a ball", **{verdict: [f"{footage}/blue.mp4@1", f"{footage}/{example}"]})
    assert "\n" not in str(raised.value)


def test_wrong_examples_alone_are_no_query_and_too_many_are_refused(balls, footage):
    with pytest.raises(UserError, match="empty"):
        balls.search("", unlike=f"{footage}/red.mp4@1")
    with pytest.raises(UserError, match="over the limit of 100"):
        balls.search("", like=[f"{footage}/red.mp4@1"] * 101)


def test_the_terminal_agrees_with_python_and_leads_with_the_best_instant(built, balls, footage):
    like, unlike = [f"{footage}/blue.mp4@1", f"{footage}/green.mp4@1"], f"{footage}/red.mp4@1"
    line = ["search", "a ball", str(footage), "--workspace", str(built.location)]
    line += ["--set", CLIP, "--like", like[0], "--like", like[1], "--unlike", unlike]
    hits = balls.search("a ball", like=like, unlike=unlike)
    printed = json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)
    assert [(hit["video"], hit["score"]) for hit in printed] == [(str(hit.video), hit.score) for hit in hits]
    assert CliRunner().invoke(app, line).stdout.startswith(f"1. {hits[0].video}  at 0:{hits[0].at_s:04.1f}  0:")
