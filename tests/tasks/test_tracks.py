"""Transcripts, on-screen text and the choice of subtitles, with the real models."""

import shutil
import subprocess

import numpy as np
import pytest
from mamba_vmr.base.errors import RowError
from mamba_vmr.media.subtitles import read_subtitles, write_subtitles
from mamba_vmr.model.encoders import screen, speech, transcript, voice
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.runner import Observer, ensure
from mamba_vmr.tasks.engine.settings import DatasetSettings, EncoderSettings, Settings
from mamba_vmr.tasks.engine.stage import Stage
from mamba_vmr.tasks.tracks.choose import choose_subtitles
from mamba_vmr.tasks.tracks.read_screen import ReadScreen
from mamba_vmr.tasks.tracks.read_subtitles import ReadSubtitles, ReadTrack
from mamba_vmr.tasks.tracks.transcribe import Transcribe
from PIL import Image, ImageDraw, ImageFont
from support.projects import Project, computed
from support.servers import program
from support.subtitles import telemetry
from support.videos import encode, ffmpeg

PICTURE = ["-f", "lavfi", "-i", "testsrc=s=64x48:r=10"]
SUBTITLES = "SELECT video_id, text, start_s, end_s FROM subtitles"
TINY = "openai/whisper-tiny"


def settings(model=TINY, **dataset):
    return Settings(dataset=DatasetSettings(name="set", **dataset), encoder=EncoderSettings(speech_model=model))


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "workspace")
    workspace.create()
    return workspace


def lines(row):
    return list(zip(row.texts, row.starts_s, row.ends_s, strict=True))


def stored(stage, video):
    keys, failures = ensure(stage, {video: video}, stage.ask_for_file, Observer())
    assert not failures
    return stage.stored(keys.values())[keys[video]]


class Paused(Exception):
    pass


def interrupted(stage, video, share):
    def pause(done, doing=""):
        if done > share:
            raise Paused

    stage.on_share = pause
    with pytest.raises(Paused):
        stage.read(video)
    stage.on_share = None
    return stage.read(video)


# Speech


@pytest.fixture(scope="module")
def sentence(data, tmp_path_factory):
    """Sixteen seconds of faint noise, in which a narrator says a sentence from 12.2 to 15.1 s."""
    path = tmp_path_factory.mktemp("speech") / "sentence.wav"
    mix = "[0]atrim=10:13.3,asetpts=N/SR/TB,adelay=12000:all=1[said];[1][said]amix=duration=first"
    noise = ["-f", "lavfi", "-i", "anoisesrc=a=0.002:d=16:seed=1"]
    ffmpeg("-i", data / "talks/w3c_keyboard.mp4", *noise, "-vn", "-filter_complex", mix, "-ac", 2, path)
    return path


def film(path, sound, *options, start=0, seconds=16):
    ffmpeg(*PICTURE, "-ss", start, "-i", sound, "-t", seconds, "-pix_fmt", "yuv420p", *options, path)
    return path


def assert_heard(row):
    ((text, start_s, end_s),) = lines(row)
    assert "use only the keyboard" in text
    assert (start_s, end_s) == pytest.approx((12.2, 15.1), abs=0.5)


TWO_TRACKS = ["-map", 0, "-map", 1, "-map", 1]
RECORDINGS = {
    "after noise.mp4": [],
    "opposite phase.mp4": ["-af", "pan=stereo|c0=c0|c1=-1*c0"],
    "after a gap.ts": ["-af", "aselect='not(between(t,1,11.5))'"],
    "second track.mkv": [*TWO_TRACKS, "-filter:a:0", "aeval=0.3*sin(2000*t)"],
    "twice, once with a tone.mkv": [*TWO_TRACKS, "-filter:a:0", "aeval=val(0)+0.05*sin(600*t)"],
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_sentence_is_heard_once_at_its_time(sentence, tmp_path, workspace, name):
    assert_heard(row := stored(Transcribe(settings(), workspace), film(tmp_path / name, sentence, *RECORDINGS[name])))
    assert row.damage is None


def test_a_broadcast_that_changes_its_layout_and_loses_packets(sentence, tmp_path, workspace):
    first = film(tmp_path / "1.ts", sentence, "-c:a", "ac3", "-bsf:a", "noise=amount=200", seconds=6)
    second = film(tmp_path / "2.ts", sentence, "-c:a", "ac3", "-ac", 6, start=6, seconds=10)
    (path := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert_heard(row := stored(Transcribe(settings(), workspace), path))
    assert row.damage.startswith("its sound is damaged at")


def test_an_english_only_model_takes_a_language(sentence, tmp_path, workspace):
    stage = Transcribe(settings(f"{TINY}.en", subtitle_language="en"), workspace)
    assert_heard(stored(stage, film(tmp_path / "a.mp4", sentence)))


def test_a_trailer_gives_its_four_lines_and_nothing_for_its_music(data, workspace):
    heard = lines(stored(Transcribe(settings(), workspace), data / "films/sintel_trailer.mp4"))
    cues = read_subtitles(data / "films/sintel_trailer.en.vtt")
    assert len(heard) == len(cues)
    for (text, start_s, end_s), cue, word in zip(heard, cues, ["land", "searching", "quest", "remember"], strict=True):
        assert word in text.lower()
        assert cue.start_s - 0.5 < start_s < end_s < cue.end_s + 0.5


def test_music_noise_and_silence_give_no_line_and_load_no_model(tmp_path, workspace):
    tune = "0.3*sin(2*PI*220*pow(2,floor(mod(t*7,12))/12)*t)*lt(t,20)+0.2*(random(0)-0.5)*between(t,20,40)"
    ffmpeg("-f", "lavfi", "-i", f"aevalsrc='{tune}':d=60:s=16000", sound := tmp_path / "tune.wav")
    stage = Transcribe(settings(str(tmp_path / "no model")), workspace)
    assert stage.read(film(tmp_path / "a.mkv", sound, "-c:a", "flac", seconds=60)).lines == 0
    assert stage.read(encode(tmp_path / "mute.mp4")).lines == 0


def test_the_language_is_found_from_speech_that_begins_late(tmp_path, workspace):
    said = "Guten Morgen. Ich habe heute keine Zeit, und ich muss mit dem Auto in die Stadt fahren."
    subprocess.run([program("espeak-ng"), "-v", "de", "-s", "140", "-w", tmp_path / "de.wav", said], check=True)
    path = film(tmp_path / "a.mp4", tmp_path / "de.wav", "-af", "adelay=40000", seconds=50)
    heard = stored(Transcribe(settings(), workspace), path)
    assert {"ich", "und"} <= set(" ".join(heard.texts).lower().split())
    assert heard.starts_s[0] == pytest.approx(40, abs=0.5)


def test_an_interrupted_transcript_goes_on_without_losing_or_repeating_a_word(
    sentence, tmp_path, workspace, monkeypatch
):
    for module in (voice, transcript):
        monkeypatch.setattr(module, "STRETCH_S", 32)
    ffmpeg("-stream_loop", 4, "-i", sentence, "-af", "adelay=2000:all=1", sound := tmp_path / "five.wav")
    windows, hear = [], speech.Whisper.hear
    monkeypatch.setattr(speech.Whisper, "hear", lambda self, own, *rest: windows.extend(own) or hear(self, own, *rest))
    row = interrupted(Transcribe(settings(), workspace), film(tmp_path / "a.mp4", sound, seconds=82), 0.3)
    assert row.starts_s == pytest.approx([14.2 + 16 * n for n in range(5)], abs=0.5)
    assert all("only the keyboard" in text for text in row.texts)
    assert sum(map(len, windows)) / voice.RATE < 5 * 4.2


# On-screen text


# The filter's seed does not cover its colours.
GRADIENT = "gradients=seed=1:speed=0.03:c0=0xd9c282:c1=0xa30feb"


def show(path, captions, seconds, *options, size=(640, 360), background=GRADIENT):
    """Each caption is a text, its start and end, its place and its height."""
    inputs, graph = ["-f", "lavfi", "-i", f"{background}:s={size[0]}x{size[1]}:r=10"], "[0]null"
    for number, (text, start_s, end_s, (x, y), height) in enumerate(captions, 1):
        image = Image.new("RGBA", size)
        font = ImageFont.load_default(height)
        ImageDraw.Draw(image).text((x, y), text, "white", font, stroke_width=1, stroke_fill="black")
        image.save(file := path.with_name(f"{number}.png"))
        inputs += ["-i", file]
        graph += f"[v{number}];[v{number}][{number}]overlay=enable='between(t,{start_s},{end_s})'"
    ffmpeg(*inputs, "-filter_complex", graph, "-t", seconds, "-pix_fmt", "yuv420p", *options, path)
    return path


CAPTIONS = [
    ("Newsroom", 0, 30, (520, 15), 18),
    ("Pump fault E-4417", 4, 8, (40, 290), 26),
    ("Pump fault E-4418", 8, 12, (40, 290), 26),
    ("Quarterly\nresults", 21, 24, (180, 100), 64),
]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web.mp4", []),
        ("camera.ts", ["-c:v", "libx264", "-x264-params", "keyint=10:open-gop=1:scenecut=0"]),
        ("editor.mov", ["-c:v", "mjpeg", "-q:v", 4]),
    ],
)
def test_captions_are_read_at_their_times_and_a_logo_once(tmp_path, workspace, name, options):
    read = lines(interrupted(ReadScreen(settings(), workspace), show(tmp_path / name, CAPTIONS, 30, *options), 0.2))
    assert [text for text, _, _ in read] == [text.replace("\n", " ") for text, *_ in CAPTIONS]
    assert np.array([times for _, *times in read]) == pytest.approx(np.array([c[1:3] for c in CAPTIONS]), abs=1.1)


def test_small_print_is_read_once_for_each_change_of_a_screen(tmp_path, workspace, monkeypatch):
    captions = [("connection refused by db-7", 3, 20, (900, 500), 15), ("retrying with backoff", 11, 20, (90, 80), 15)]
    path = show(tmp_path / "a.mp4", captions, 20, size=(1280, 720), background="color=c=navy")
    calls, read = [], screen.TextModels.read
    monkeypatch.setattr(screen.TextModels, "read", lambda *arguments: calls.append(1) or read(*arguments))
    row = stored(ReadScreen(settings(), workspace), path)
    assert (row.texts, len(calls)) == ([text for text, *_ in captions], 2)
    assert row.starts_s == pytest.approx([3, 11], abs=0.6)


def test_a_sideways_phone_video_is_read_upright(tmp_path, workspace):
    upright = show(tmp_path / "a.mp4", [("Platform 9", 0, 3, (60, 300), 40)], 3, size=(360, 640))
    ffmpeg("-i", upright, "-vf", "transpose=1", tmp_path / "b.mp4")
    content = (tmp_path / "b.mp4").read_bytes()
    at = content.index(b"tkhd") + 44
    matrix = np.array([0, -(2**16), 0, 2**16, 0, 0, 0, 0, 2**30], ">i4").tobytes()
    (tmp_path / "b.mp4").write_bytes(content[:at] + matrix + content[at + 36 :])
    assert stored(ReadScreen(settings(), workspace), tmp_path / "b.mp4").texts == ["Platform 9"]


def test_real_footage_gives_its_captions_and_no_others(data, workspace):
    stage = ReadScreen(settings(), workspace)
    read = lines(stage.read(data / "activitynet/videos/v_qF3EbR8y8go.mp4"))
    assert ("Tehwan Tso", pytest.approx(58, abs=1), pytest.approx(60, abs=1)) in read
    assert len(read) < 6
    assert stage.read(data / "uncut/videos/TJZ0P.mp4").lines == 0


# The choice of subtitles


def chosen(video, workspace, duration_s=8):
    choice = choose_subtitles(video, duration_s, settings(), workspace)
    rows = ReadSubtitles(settings(), workspace).stored(choice.used)
    assert not any("latitude" in text for row in rows.values() for text in row.texts)
    return lines(rows[choice.key]) if choice.key else None, [(path.name, cause) for path, cause in choice.ignored]


def store_as_format_1(stage, video, texts, part=None):
    key, times = Stage.content_key(stage, stage.workspace.hashes.of(video), part), [1.0] * len(texts)
    row = {"key": key, "variant": stage.variant, "lines": len(texts), "texts": texts}
    stage.table.commit([row | {"starts_s": times, "ends_s": times}], stage.schema())
    return key


@pytest.mark.parametrize("is_old", [False, True])
def test_telemetry_in_a_file_or_a_track_blocks_nothing(tmp_path, workspace, is_old):
    (file := tmp_path / "DJI_0001.SRT").write_text(telemetry())
    ffmpeg("-i", encode(tmp_path / "plain.mp4"), "-i", file, "-c:s", "mov_text", video := tmp_path / "DJI_0001.MP4")
    if is_old:
        texts = telemetry().split("\n")[2::4]
        store_as_format_1(ReadSubtitles(settings(), workspace), file, texts)
        store_as_format_1(ReadTrack(settings(), workspace), video, texts, 5)
    assert chosen(video, workspace) == (None, [])
    (tmp_path / "DJI_0001.de.srt").write_text(write_subtitles([("Hallo", 1, 2)], "srt"))
    assert chosen(video, workspace) == ([("Hallo", 1, 2)], [])


@pytest.mark.parametrize(
    ("timecode", "first_s", "expected_s"),
    [("01:00:00:00", 3602, 2), ("00:59:58:05", 3600, 1.5), ("14:20:10:00", 3602, 2), (None, 36002, 2), (None, 3, 3)],
)
def test_an_editors_cues_are_matched_to_the_timecode(tmp_path, workspace, timecode, first_s, expected_s):
    video = encode(tmp_path / "cut.mov", *(["-timecode", timecode] if timecode else []))
    (tmp_path / "cut.srt").write_text(write_subtitles([("Hello", first_s, first_s + 2)], "srt"))
    assert chosen(video, workspace) == ([("Hello", expected_s, expected_s + 2)], [])


@pytest.mark.parametrize(("first_line", "start_s"), [("", 2), ("{1}{1}20.000\n", 1), ("{0}{0}20\r\n", 1)])
def test_microdvd_counts_frames_at_its_own_rate_or_the_videos(tmp_path, workspace, first_line, start_s):
    (tmp_path / "film.en.sub").write_text(first_line + "{20}{40}{y:i}{c:$0000ff}Hello|there\n")
    (tmp_path / "film.fr.srt").write_text(write_subtitles([("Bonjour", 1, 2)], "srt"))
    assert chosen(encode(tmp_path / "film.mp4"), workspace) == ([("Hello there", start_s, 2 * start_s)], [])


def test_subtitles_that_fit_nowhere_are_named(tmp_path, workspace):
    (tmp_path / "cut.srt").write_text(write_subtitles([("Hello", 4000, 4002)], "srt"))
    cause = "its first cue is at 4000 s, but the video ends at 8 s"
    assert chosen(encode(tmp_path / "cut.mp4"), workspace) == (None, [("cut.srt", cause)])


@pytest.mark.parametrize("encoding", ["iso8859-2", "cp1250"])
def test_rows_of_format_1_are_kept_unless_they_were_garbled(tmp_path, workspace, encoding):
    said, video = "Cześć, gdzie są twoje książki? Źle się czuję, muszę już iść.", encode(tmp_path / "a.mp4")
    (file := tmp_path / "a.srt").write_text(write_subtitles([(said, 1, 1)], "srt"), encoding)
    key = store_as_format_1(ReadSubtitles(settings(), workspace), file, [said.encode(encoding).decode("cp1250")])
    assert chosen(video, workspace) == ([(said, 1, 1)], [])
    assert (choose_subtitles(video, 8, settings(), workspace).key == key) == (encoding == "cp1250")


def test_a_transcript_of_format_1_is_used_and_its_failure_is_not(sentence, tmp_path, workspace, monkeypatch):
    stage, video = Transcribe(settings(), workspace), film(tmp_path / "a.mp4", sentence)
    assert stage.variant == "2157b0b0d071b0d9b4fd51189b88262f"
    with monkeypatch.context() as patch:
        patch.setattr(Transcribe, "read", lambda *_: RowError("undecodable", "not a video that can be decoded"))
        assert ensure(stage, {video: video}, stage.ask_for_file, Observer())[1]
    assert_heard(stored(Transcribe(settings(), workspace), video))
    store_as_format_1(stage, mute := encode(tmp_path / "b.mp4"), ["as it was"])
    assert stored(stage, mute).texts == ["as it was"]


# The pipeline


def test_the_pipeline_chooses_and_moves_subtitles_as_a_library_does(tmp_path, workspace, monkeypatch):
    (videos := tmp_path / "videos").mkdir()
    plain = encode(tmp_path / "plain.mp4")
    (inner := tmp_path / "inner.srt").write_text(write_subtitles([("In a track", 1, 2)], "srt"))
    for name in ("track", "beaten"):
        ffmpeg(
            "-i",
            plain,
            "-i",
            inner,
            "-c",
            "copy",
            "-c:s",
            "srt",
            "-metadata:s:s",
            "language=eng",
            videos / f"{name}.mkv",
        )
    encode(videos / "timecode.mov", "-timecode", "00:59:58:05")
    for name in ("hour", "frames", "nowhere", "none"):
        shutil.copy(plain, videos / f"{name}.mp4")
    for name, start_s in {"beaten.fr": 5, "timecode": 3600, "hour": 3603, "nowhere.en": 4000, "nowhere.de": 6}.items():
        (videos / f"{name}.srt").write_text(write_subtitles([(name, start_s, start_s + 1)], "srt"))
    (videos / "frames.sub").write_text("{20}{40}Counted")
    expected = {
        "beaten": ("In a track", 1, 2),
        "frames": ("Counted", 2, 4),
        "hour": ("hour", 3, 4),
        "nowhere": ("nowhere.de", 6, 7),
        "timecode": ("timecode", 1.5, 2.5),
        "track": ("In a track", 1, 2),
    }
    (tmp_path / "val.txt").write_text("".join(f"{name} 1 2##a door opens\n" for name in [*expected, "none"]))
    project = Project.create(tmp_path, val="val.txt", videos="videos")

    (note,) = project.run(until="read-subtitles").notes
    assert "nowhere.en.srt (its first cue is at 4000 s, but the video ends at 8 s)" in note
    assert {video: tuple(line) for video, *line in project.sql(SUBTITLES)} == expected
    for video in videos.glob("*.m[kop]?"):
        assert chosen(video, workspace)[0] == ([expected[video.stem]] if video.stem in expected else None)

    (videos / "nowhere.en.srt").unlink()
    with monkeypatch.context() as patch:
        project.run(until="read-subtitles")
        patch.setattr("av.open", lambda *_, **__: pytest.fail("a video was opened again"))
        assert computed(project.run(until="read-subtitles")) == {}
    (videos / "hour.srt").write_text(write_subtitles([("Again", 7205, 7206)], "srt"))
    project.run(until="read-subtitles")
    assert ("hour", "Again", 5, 6) in project.sql(SUBTITLES)


@pytest.mark.parametrize("source", ["features", "videos"])
def test_cues_are_moved_for_features_and_frames_without_an_annotated_duration(tmp_path, source):
    for folder in ("features", "videos/cut", "subtitles"):
        (tmp_path / folder).mkdir(parents=True)
    np.save(tmp_path / "features/cut.npy", np.ones((8, 512)))
    for number in range(24):
        Image.new("RGB", (8, 8)).save(tmp_path / f"videos/cut/{number}.jpg")
    (tmp_path / "subtitles/cut.srt").write_text(write_subtitles([("Hello", 3603, 3604)], "srt"))
    (tmp_path / "val.txt").write_text("cut 1 8##a door opens\n")
    project = Project.create(tmp_path, val="val.txt", subtitles="subtitles", clip_seconds=1, **{source: source})
    project.run(until="read-subtitles")
    assert project.sql(SUBTITLES) == [("cut", "Hello", 3, 4)]


def test_the_pipeline_takes_both_tracks_as_subtitles(sentence, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    shown = show(tmp_path / "shown.mp4", [("Lesson 12", 2, 6, (60, 60), 40)], 16)
    ffmpeg("-i", shown, "-i", sentence, "-c:v", "copy", videos / "talk.mp4")
    (tmp_path / "val.jsonl").write_text(
        '{"qid": 1, "query": "people use a keyboard", "vid": "talk", "duration": 16, "relevant_windows": [[12, 15]]}'
    )
    project = Project.create(tmp_path, val="val.jsonl", videos="videos", extract_subtitles=["speech", "text"])
    assert project.run(f"encoder.speech_model={TINY}", until="fuse").status != "failed"
    (shown, shown_s), (said, said_s) = project.sql("SELECT text, start_s FROM subtitles ORDER BY line")
    assert shown == "Lesson 12"
    assert 2 <= shown_s <= 2.5, "text is sought in the middle of each second"
    assert 11.5 <= said_s < 12.5
    assert any(said.rstrip(".,") in prompt for (prompt,) in project.sql("SELECT prompt FROM prompts"))
