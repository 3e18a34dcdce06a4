"""Subtitles and names in other scripts."""

from mamba_vmr.cli import library as commands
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


def test_simplified_chinese_finds_traditional_subtitles(footage, place):
    (footage / "red.srt").write_text(write_subtitles([("這個醫師離開圖書館", 0.5, 1.5)], "srt"))
    library = default_library(place)
    library.add(footage)
    hit = library.search("医师离开图书馆")[0]
    assert (hit.video.name, hit.weak, len(hit.subtitles)) == ("red.mp4", False, 1)
