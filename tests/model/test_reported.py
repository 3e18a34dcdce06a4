import pytest
from mamba_vmr.model.retrieval.reported import as_spoken, reports_speech


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("he boasts that he has won his first race", "I have won my first race"),
        ("Ann jokes that it is too late", "it is too late"),
        ("she points out that the shop is closed", "the shop is closed"),
        ("he begs her to stay", "stay"),
        ("she talks about the weather", "the weather"),
        ("I have always been lonely", "I have always been lonely"),
    ],
)
def test_reported_speech_is_turned_into_the_speakers_words(text, spoken):
    assert reports_speech(text) and as_spoken(text) == spoken


@pytest.mark.parametrize(
    "text",
    ["a man talks to the camera", "a talk show", "she answers the phone", "my dog runs", "dogs that chase a ball"],
)
def test_a_description_of_a_picture_reports_no_speech(text):
    assert not reports_speech(text) and as_spoken(text) == text
