import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mamba_vmr.base.quotes import quoted
from mamba_vmr.tasks.language import events as splitter
from mamba_vmr.tasks.language.events import MAX_EVENTS, split_events
from mamba_vmr.tasks.language.verbs import count_verbs, parse
from support.projects import computed


def texts(query):
    return [event.text for event in split_events(query)]


@pytest.mark.parametrize(
    ("query", "events"),
    [
        ("Adams walks in and hands Park a coffee", ["Adams walks in", "Adams hands Park a coffee"]),
        ("she opens the door, then sits down", ["she opens the door", "she sits down"]),
        ("a dog barks after a car stops", ["a car stops", "a dog barks"]),
        ("Before the lights go out, a man reads.", ["a man reads", "the lights go out"]),
        ("first a sunset, next a city at night", ["a sunset", "a city at night"]),
        ("Dr. Lee nods. The nurse leaves.", ["Dr. Lee nods", "The nurse leaves"]),
        ("Ted and Robin stand next to a black and white car", None),
        ("a rocket takes off and a fish swims", ["a rocket takes off", "a fish swims"]),
        ("after a rocket takes off a fish swims", ["a rocket takes off", "a fish swims"]),
        ("before he opens the door she sits down", ["she sits down", "he opens the door"]),
        ("a dog runs after a ball", None),
        ("a man holds a cup and a plate", None),
        ("children are eating and a man is talking", None),
        ("the day before christmas", None),
        ("a woman cleans up after her dog", None),
        ("a man drinks coffee after dinner", None),
        ("a man sits before a computer", None),
        ("a man sits before a computer typing a letter", None),
        ("he drinks coffee after dinner and a dog barks", ["he drinks coffee after dinner", "a dog barks"]),
        ("he goes for a run after he eats", ["he eats", "he goes for a run"]),
        ("a man waves after a woman who is blind sings", ["a woman who is blind sings", "a man waves"]),
        ("Before a city at night with fireworks, a man sings", ["a man sings", "a city at night with fireworks"]),
        ("Wilson looks at him. Ted smiles", ["Wilson looks at him", "Ted smiles"]),
        ("Ann points at Ted after Ted sings", ["Ted sings", "Ann points at Ted"]),
        ("a girl sings, then man in black talks", ["a girl sings", "man in black talks"]),
        ("men wrestle after a clown with a red nose", ["a clown with a red nose", "men wrestle"]),
        ("Mr. A points at Dr. O'Malley", None),
    ],
)
def test_events_come_in_the_order_in_which_they_happen(query, events):
    assert texts(query) == (events or [query])


def test_labelled_sentences_of_each_kind_are_read_right():
    """Abbreviations, quotations, idioms, prepositions, order and other languages. The labels are a model's."""
    lines = [line.split(" => ") for line in (Path(__file__).parent / "sentences.txt").read_text().splitlines()]
    events = {line[0]: line[-1].split(" | ") for line in lines if not line[0].startswith("#")}
    assert {query: texts(query) for query in events} == events


@pytest.mark.parametrize(
    ("query", "phrases"),
    [
        ('he says "stop" and “go on”', ["stop", "go on"]),
        ("il dit « bonjour », er sagt „ja“ und »nein«", ["bonjour", "ja", "nein"]),
        ("she says 'I can't' to the boys' mother", ["I can't"]),
        ("Ann’s dog doesn’t like ‘sit’", ["sit"]),
        ("rock 'n' roll in the '80s at the Smiths' house", []),
        ('a 40" screen and a 27" one', []),
        ('he says "wait', []),
    ],
)
def test_quotation_marks_are_told_from_apostrophes_and_inches(query, phrases):
    assert quoted(query) == phrases


JOINING = ["and", "then", "after", "before", "that", "first", "next", ",", ".", ";"]
TELLING = ["he", "Ann", "walks", "eats", "is", "sitting", "a", "dog", "dinner", "U.S.", "Prof.", "Ann's", "é", "𠀀"]
PHRASES = st.lists(st.sampled_from(JOINING + TELLING), min_size=1, max_size=20).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(PHRASES)
def test_only_connectives_are_lost_and_no_word_is_invented(query):
    def words(text):
        return Counter(word for word in re.findall(r"\w+", text) if word not in JOINING)

    before, after = words(query), words(" ".join(texts(query)))
    assert set(after) == set(before) and after >= before


@settings(derandomize=True, deadline=None, max_examples=300)
@given(PHRASES, PHRASES, PHRASES, st.sampled_from(['""', "“”", "«»", "„“", "''", "‘’"]))
def test_a_quotation_is_never_cut(left, inside, right, marks):
    quotation = f"{marks[0]}{inside}{marks[1]}"
    assert any(quotation in text for text in texts(f"{left} {quotation} {right}"))


@pytest.mark.parametrize("unit", ["he walks and ", "he walks, a cup, ", "he eats after ", "he sits before a cup "])
def test_the_words_tagged_grow_in_proportion_to_the_query(unit, monkeypatch):
    def tagged(repeats):
        parsed = []
        monkeypatch.setattr(splitter, "parse", lambda text: parsed.append(text) or parse(text))
        split_events(unit * repeats)
        return len("".join(parsed))

    assert tagged(120) < 5 * tagged(30)


def test_a_plain_query_does_not_load_the_tagger():
    code = f"import sys, {splitter.__name__} as s; s.split_events('a sign: “Stop, then go”.'); print(*sys.modules)"
    assert "textblob" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@given(
    st.lists(
        st.sampled_from(
            ["he", "walks", "and", "then", "after", "before", ",", ".", "that", "Ann", "first", '"', "é", "is"]
        ),
        min_size=1,
        max_size=40,
    )
)
def test_any_text_gives_a_bounded_list_of_events_with_text(words):
    events = split_events(" ".join(words))
    assert 1 <= len(events) <= MAX_EVENTS and all(event.text.strip() for event in events)


def test_a_stored_split_of_an_older_splitter_is_replaced(fresh, monkeypatch):
    fresh.edit_query("train", 0, query="a man drinks coffee after dinner")
    with monkeypatch.context() as older:
        older.setattr("mamba_vmr.tasks.language.decompose.SPLITTER_VERSION", True)
        older.setattr(splitter, "_tells_event", lambda *_: True)
        fresh.run(until="embed-text")
    dinner = "SELECT event FROM sub_events WHERE event LIKE '%dinner'"
    assert fresh.sql(dinner) == [("dinner",)]
    assert computed(fresh.run(until="embed-text"))["embed-text"] == 1
    assert fresh.sql(dinner) == [("a man drinks coffee after dinner",)]


def test_verb_counts_on_tvr_are_near_the_papers_shares(data):
    queries = [json.loads(line)["desc"] for line in (data / "tvr/tvr_val_release.jsonl").read_text().splitlines()]
    counts = Counter(min(4, max(1, count_verbs(query))) for query in queries)
    assert [100 * counts[n] / len(queries) for n in (1, 2, 3, 4)] == pytest.approx([28.3, 41.7, 18.6, 11.4], abs=7)
