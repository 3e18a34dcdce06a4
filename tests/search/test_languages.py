"""Subtitles and names in other scripts."""

import unicodedata

import pytest
from mamba_vmr.cli import library as commands
from mamba_vmr.cli.output import plain
from mamba_vmr.media.files import walk
from mamba_vmr.media.subtitle_files import subtitles_beside
from mamba_vmr.media.subtitles import read_subtitles, write_subtitles
from support.footage import default_library


def test_a_saved_transcript_keeps_its_direction_marks(footage, place, tmp_path, monkeypatch, capsys):
    lines = [("\u202bשלום, עולם!\u202c", 0.5, 1.5)]
    (footage / "red.srt").write_text(write_subtitles(lines, "srt"))
    monkeypatch.setattr(commands, "open_library", lambda *_, **__: default_library(place))
    commands.transcript(footage / "red.mp4", out=tmp_path / "saved.srt")
    assert read_subtitles(tmp_path / "saved.srt") == lines
    commands.transcript(footage / "red.mp4")
    assert lines[0][0] in capsys.readouterr().out


def test_the_terminal_shows_no_direction_marks_and_escapes_what_could_deceive():
    assert plain("\u202bשלום, עולם!\u202c \u2067مرحبا\u2069") == "שלום, עולם! مرحبا"
    assert plain("film\u202e4pm.exe\x1b[2J") == "film\\u202e4pm.exe\\x1b[2J"


def test_simplified_chinese_finds_traditional_subtitles(footage, place):
    (footage / "red.srt").write_text(write_subtitles([("這個醫師離開圖書館", 0.5, 1.5)], "srt"))
    library = default_library(place)
    library.add(footage)
    hit = library.search("医师离开图书馆")[0]
    assert (hit.video.name, hit.weak, len(hit.subtitles)) == ("red.mp4", False, 1)


@pytest.mark.parametrize("forms", [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_folder_is_named_in_either_unicode_form(footage, place, forms):
    on_disk, typed = (unicodedata.normalize(form, "Été") for form in forms)
    (footage / on_disk).mkdir()
    (footage / "red.mp4").rename(footage / on_disk / "red.mp4")
    library = default_library(place)
    library.remember(footage / typed, footage / "blue.mp4")

    def found(**filters):
        return {hit.video.name for hit in library.search("a red ball", **filters)}

    assert found(exclude=typed) == {"blue.mp4"}
    assert found(folders=footage / typed) == {"red.mp4"}
    (footage / on_disk).rename(footage / "away")
    library.forget(footage / typed)
    assert library.roots == [footage / "blue.mp4"]


def test_proxies_and_subtitles_know_their_video_in_either_unicode_form(tmp_path):
    decomposed = unicodedata.normalize("NFD", "été")
    for name in (f"{decomposed}.mp4", "été_proxy.mp4", f"{decomposed}.it.mp4", "été.it.srt"):
        (tmp_path / name).touch()
    videos = list(walk(tmp_path, {".mp4"}))
    assert len(videos) == 2
    assert list(subtitles_beside(videos, "en")) == [tmp_path / f"{decomposed}.it.mp4"]
