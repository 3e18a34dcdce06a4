import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.tasks.language.events import MAX_EVENTS, split_events
from mamba_vmr.tasks.language.verbs import count_verbs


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
    ],
)
def test_events_come_in_the_order_in_which_they_happen(query, events):
    assert [event.text for event in split_events(query)] == (events or [query])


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


def test_verb_counts_on_tvr_are_near_the_papers_shares(data):
    queries = [json.loads(line)["desc"] for line in (data / "tvr/tvr_val_release.jsonl").read_text().splitlines()]
    counts = Counter(min(4, max(1, count_verbs(query))) for query in queries)
    assert [100 * counts[n] / len(queries) for n in (1, 2, 3, 4)] == pytest.approx([28.3, 41.7, 18.6, 11.4], abs=7)
