import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.media.subtitle_files import subtitles_beside
from mamba_vmr.media.subtitles import Line, read_subtitles, read_tvqa, tidy, write_subtitles
from support.subtitles import TELEMETRY, telemetry
from support.videos import ffmpeg


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("subtitles") / "film.srt"

    def read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_subtitles(file)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_hours_accents_markup_and_overlaps(read, encoding):
    text = "1\n01:00:05,000 --> 01:00:09,5\n{\\an8}<i>Où est</i> le\n<font color=red>café</font> ?\n\n"
    text += "2\n00:59:59,000 --> 01:00:06,000\nLÉA: 3 < 4 &amp; 1984\n"
    assert read(text.replace("\n", "\r\n"), encoding) == [
        ("LÉA: 3 < 4 & 1984", 3599, 3606),
        ("Où est le café ?", 3605, 3609.5),
    ]


def test_vtt_names_notes_and_voices(read):
    text = "WEBVTT\n\nfirst\n00:01.000 --> 00:02.000 align:start\n<v Ann>Hello.</v>\n\nNOTE a remark\n\n"
    text += "second\n00:03.000 --> 00:04.000\n42\n"
    assert read(text) == [("Ann: Hello.", 1, 2), ("42", 3, 4)]


def test_control_characters_never_reach_a_terminal():
    assert tidy([("\x1b[32mHello\x1b[0m there\x00", 1, 2)], "") == [("Hello there", 1, 2)]


def test_youtubes_rolling_captions_are_said_once(read):
    cues = [
        (0, 2, " \nso<00:00:01.000><c> today</c>"),
        (2, 2.01, "so today\n "),
        (2.01, 4, "so today\nwe bake"),
        (4, 6, "we bake\nbread"),
    ]
    text = "WEBVTT\n\n" + "".join(f"00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{body}\n\n" for a, b, body in cues)
    assert read(text) == [("so today", 0, 2.01), ("we bake", 2.01, 4), ("bread", 4, 6)]


@given(
    st.lists(st.tuples(st.integers(0, 3 * 10**6), st.text("aé ,?'7", max_size=9)), max_size=6, min_size=1),
    st.sampled_from(["srt", "vtt", "ass"]),
)
def test_what_pysubs2_writes_is_read_back(read, cues, format):
    expected = [
        Line(" ".join(f"w{n}{text}".split()), start / 100, (start + 150) / 100)
        for n, (start, text) in enumerate(sorted(cues))
    ]
    file = pysubs2.SSAFile()
    file.events = [pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text=text) for text, start, end in expected]
    assert read(file.to_string(format), "utf-8-sig") == expected


@pytest.mark.parametrize(
    ("language", "encoding"), [("de", "cp1252"), ("es", "cp1252"), ("ru", "cp1251"), ("it", "utf-16")]
)
def test_a_real_film_in_a_windows_encoding(data, read, language, encoding):
    file = data / f"subtitles/tears_of_steel/TOS-{language}.srt"
    assert read(file.read_text("utf-8-sig"), encoding) == read_subtitles(file) and len(read_subtitles(file)) > 60


def test_parsers_test_files_are_read_or_refused_by_name(data):
    refused = set()
    for file in (file for file in (data / "subtitles").rglob("*.*") if file.suffix != ".txt"):
        try:
            assert not any("-->" in line.text or "<c" in line.text for line in read_subtitles(file)), file
        except UserError as error:
            assert file.name in str(error)
            refused.add(file.name)
    assert {
        "sample.sbv",
        "empty.vtt",
        "invalid_format1.srt",
        "invalid_timeframe.vtt",
        "missing_timeframe.srt",
    } <= refused
    assert all(name.startswith(("invalid", "missing", "empty.")) or name.endswith(".sbv") for name in refused), refused


def test_microdvd_without_any_frame_rate_is_refused(read):
    with pytest.raises(UserError, match="states no rate"):
        read("{20}{40}Hello\n")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.srt").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(UserError, match="over the limit of 16 MiB"):
        read_subtitles(tmp_path / "huge.srt")


def test_tvqa_lines_keep_their_speakers(tmp_path):
    (tmp_path / "s.jsonl").write_text(
        '{"vid_name": "a", "sub": [{"text": " House : It is not lupus.", "start": 1, "end": 2.5}]}\n'
    )
    assert tidy(read_tvqa(tmp_path / "s.jsonl")["a"], "") == [("House : It is not lupus.", 1, 2.5)]


@pytest.mark.parametrize(
    ("names", "language", "chosen"),
    [
        (["film.de.srt", "film.srt", "film.en.forced.srt", "film.en-US.vtt"], "en", "film.en-US.vtt"),
        (["film.en.srt", "film_German.ASS"], "de", "film_German.ASS"),
        (["film.fr.srt", "film.srt"], "en", "film.srt"),
        (["film.srt", "film.en.forced.srt"], "en", "film.srt"),
        (["film.fr.srt", "Film (English).srt"], "en", "Film (English).srt"),
        (["film.fr.srt", "Subs/film.sdh.en.srt"], "en", "film.sdh.en.srt"),
        (["film.en.sub", "film.en.idx", "film.fr.srt"], "en", "film.fr.srt"),
        (["Film.srt", "Film.mp4"], "en", None),
        (["film 2.srt", "film.making-of.srt", "film.it.srt", "film.it.mp4"], "en", None),
    ],
)
def test_the_file_beside_a_video_is_chosen_by_language(tmp_path, names, language, chosen):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = subtitles_beside([tmp_path / "film.mkv"], language)
    assert [file.name for file, _ in found.values()] == [chosen] * bool(chosen)


CENTRAL = {
    "pl": "Cześć, gdzie są twoje książki? Źle się czuję, muszę już iść. Właśnie wróciłem ze Śląska.",
    "cs": "Ještě jsem to nezkoušel, ale můžeš začít. Šťastnou cestu, Žofie, už je pozdě.",
    "hu": "Jó reggelt, hogy érzi magát? Először a hűtőben néztem körül, de üres volt.",
    "hr": "Što želiš? Možda ćeš doći sutra, ali još ništa nije riješeno.",
}


@pytest.mark.parametrize("encoding", ["iso8859-2", "cp1250"])
@pytest.mark.parametrize("language", CENTRAL)
def test_central_european_letters(read, language, encoding):
    assert read(f"1\n00:00:01,000 --> 00:00:02,000\n{CENTRAL[language]}\n", encoding)[0].text == CENTRAL[language]


@pytest.mark.parametrize("cue", TELEMETRY)
def test_telemetry_is_not_dialogue(read, cue):
    assert read(telemetry(cue)) == []


def test_dialogue_with_numbers_is_kept():
    said = ["Set it to 1/50, ISO 800, f/2.8 and 5600 K.", "We are at 59.3023, 18.2030.", "Why?", "It is 12:30.", "42"]
    assert [line.text for line in tidy([(text, n, n + 1) for n, text in enumerate(said)], "")] == said


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_a_saved_transcript_is_read_back_by_ffmpeg_and_by_us(read, tmp_path, format):
    lines = [("Is 3 < 4 & {x} in C:\\new?", 0.5, 2.25), ("Ça va", 3601.0, 3602.5)]
    (file := tmp_path / f"a.{format}").write_text(write_subtitles(lines, format))
    assert read_subtitles(file) == lines
    ffmpeg("-i", file, tmp_path / "b.ass")
    assert [(event.start, event.end) for event in pysubs2.load(tmp_path / "b.ass")] == [(500, 2250), (3601000, 3602500)]
