import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.model.retrieval.terms import pieces
from mamba_vmr.model.retrieval.words import WordIndex

OTHERS = [
    "The pump shows error E-4418 again.",
    "There were 44 people and 17 dogs in the house.",
    "To be honest, I do not know whether to go or stay.",
    "",
    "The man and the woman were in the room with the others.",
]


def best(query, *lines):
    match = WordIndex(pa.array([*lines, *OTHERS])).match(query)
    return (match.lines[0], match.shares[0]) if len(match.lines) else (None, 0)


@pytest.mark.parametrize(
    "line",
    [
        "Fault E-4417: no pressure",
        "it said E4417, I think",
        "code e 44 17",
        "E-4,417.",
        "E-44I7",
        "E–44l7",
        "F-4417",
        "error E forty-four seventeen",
        "it was E four four one seven",
        "E double four one seven",
        "E four thousand four hundred and seventeen",
    ],
)
@pytest.mark.parametrize("query", ["E-4417", "e 4417"])
def test_a_code_is_found_as_typed_spoken_or_misread(query, line):
    found, score = best(query, line)
    assert (found, score > 0.8) == (0, True)


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("Tero Pitkamaki", "TERO PITKÄMÄKI (FIN)"),
        ("Benedict Chang", "Benedici Chong, advanced"),
        ("Estrela Moitense", "ESTRELAMOITENSE"),
        ("hardflip", "then a hard flip"),
        ("Wałęsa", "said Walesa."),
        ("Okonkwo", "Dr. Okonkvo"),
        ("californiastrength.com", "www.CaliforniaStrength.com"),
        ("Москва", "Это МОСКВА."),
        ("東京駅", "私は東京駅に行きます"),
        ('he says "to be or not to be"', "To be, or not to be: that is it."),
        ("don't panic", "DON’T PANIC"),
        ("4-6-7-10", "the 4-6-7-10 split"),
    ],
)
def test_names_and_phrases_are_found(query, line):
    found, score = best(query, line)
    assert (found, score > 0.8) == (0, True)


@given(st.integers(0, 10), st.sampled_from(["", "x", "é", "xx"]))
def test_any_one_letter_may_be_misread(place, letter):
    name = "Thorkildsen"
    misread = name[:place] + (letter if len(letter) < 2 else "x" + name[place]) + name[place + 1 :]
    assert best(name, f"and now {misread} throws")[1] > 0.85


def heard(query, *lines):
    match = WordIndex(pa.array(lines)).match(query, by_sound=True)
    return dict(zip(match.lines.tolist(), match.shares.tolist(), strict=True))


@pytest.mark.parametrize(
    ("query", "line"),
    [  # The lines are Whisper's.
        ("Kruskal", "I would recommend learning prims or cross skulls algorithm"),
        ("Kruskal's algorithm", "I would recommend learning prims or cross skulls algorithm"),
        ('"kruskal\'s algorithm"', "I would recommend learning Prims or Crusticles algorithm"),
        ("Mandelbrot", "And we come to Mandil Brought in the next part."),
        ("Kubernetes", "And we come to Cubernits in the next part."),
        ("Bernoulli", "I would recommend Bernali for this"),
    ],
)
def test_a_misheard_name_is_found_by_its_sound_but_after_the_name_itself(query, line):
    shares = heard(query, line, query)
    assert shares[1] == 1 > shares[0] > 0.8
    assert best(query, line)[1] < 0.5


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("tricycle", "she will try sickle"),
        ("president", "there is a precedent"),
        ("Kruskal", "the cross on the skull"),
        ("Kruskal", "a crisis call"),
        ("Warfarin", "the art of warfare"),
        ("Tarjan", "a Trojan"),
        ("Aufbruch", "Wir müssen den Abbruch der ganzen Mission sofort einleiten, sonst kommen sie hierher"),
    ],
)
def test_ordinary_words_and_other_sounds_are_no_mishearing(query, line):
    assert heard(query, line) == {}


def test_the_exact_code_beats_a_misread_one_and_that_beats_another_number():
    match = WordIndex(pa.array(["E-4418", "E-44I7", "E-4417", "E-9921"])).match("the slide with E-4417")
    assert match.lines.tolist() == [2, 1, 0]


def test_another_word_is_not_a_misreading():
    assert best("horse")[1] == 0
    assert best("dog")[1] == 0
    assert best("houses")[1] == 0.8


def test_rare_words_count_and_common_ones_do_not():
    words = WordIndex(pa.array(["a kayak", *OTHERS, *["Acme Acme Acme"] * 300]))
    match = words.match("the man with the kayak")
    assert (match.lines[0], match.shares[0] > 2 * match.shares[1]) == (0, True)
    assert (
        words.match("in the").information
        < 1
        < words.match("Acme man").information
        < 3
        < 10
        < words.match("E-7").information
    )


def test_a_quoted_phrase_needs_its_order_and_may_cross_lines():
    words = WordIndex(pa.array(["cats chase dogs", "and so all the big dogs chase", "cats, he said"]))
    match = words.match('"big dogs chase cats"')
    assert (match.lines[0], match.shares[0], match.is_quoted) == (1, 1, True)
    assert match.shares[1] <= 0.5


def test_a_mask_applies_before_the_best_are_taken():
    words = WordIndex(pa.chunked_array([["kayak"] * 500, ["a red kayok"]]))
    assert words.match("kayak", np.arange(501) == 500).lines.tolist() == [500]


@given(st.lists(st.text(max_size=20), max_size=5), st.text(max_size=20))
def test_any_text_gives_shares(lines, query):
    match = WordIndex(pa.array([*lines, query], pa.string())).match(query)
    assert ((match.shares > 0) & (match.shares <= 1)).all()
    assert len(WordIndex(pa.array([], pa.string())).match(query).lines) == 0


@pytest.mark.parametrize(
    ("spoken", "digits"),
    [("twenty-one", "21"), ("ten five", "10 5"), ("two thousand and six", "2006"), ("nineteen eighty four", "19 84")],
)
def test_spoken_numbers(spoken, digits):
    assert pieces(spoken) == digits.split()


@pytest.mark.parametrize(
    ("traditional", "simplified"),
    [("圖書館裡見面", "图书馆里见面"), ("看著頭髮", "看着头发"), ("著名的乾隆", "著名的乾隆"), ("為什麼", "为什么")],
)
def test_traditional_and_simplified_chinese_find_each_other(traditional, simplified):
    assert best(simplified, f"我們{traditional}吧") == (0, 1)
    assert best(traditional, f"我们{simplified}吧") == (0, 1)
