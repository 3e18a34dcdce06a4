"""A made-up world with the cosines of a real encoder: each thing is a direction, and texts lie far from all frames."""

import dataclasses
import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mamba_vmr.model.network.config import Inputs, NetworkConfig
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.model.retrieval import batches
from mamba_vmr.model.retrieval.arrays import QueryArrays
from mamba_vmr.model.retrieval.calibration import FALLBACK_ENCODER, Calibration
from mamba_vmr.model.retrieval.cues import stated_place
from mamba_vmr.model.retrieval.examples import Examples
from mamba_vmr.model.retrieval.footage import Footage, Frames, Lines
from mamba_vmr.model.retrieval.hits import TimedText
from mamba_vmr.model.retrieval.index import Index
from mamba_vmr.model.retrieval.matching import SPOKEN, WRITTEN, LineMatching
from mamba_vmr.model.retrieval.query import Ablation, EmbeddedQuery
from mamba_vmr.model.retrieval.retriever import Retriever

THINGS = np.eye(128)
FRAME, TEXT, BLANK = THINGS[-1], THINGS[-2], 99
CALIBRATION = Calibration.of("timm/ViT-B-16-SigLIP2")


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float16)


def described(thing, aptness=0.22):
    return unit(TEXT + aptness * THINGS[thing] + 0.02 * FRAME)


RETRIEVER = Retriever(
    dataclasses.replace(CALIBRATION, negative_prompts=np.stack([described(n // 5, 0.11) for n in range(500)]))
)


def lines(*said, matching=SPOKEN):
    """Each is a text, its meaning as a thing and a cosine to it, a start and an end."""
    meanings = [cosine * THINGS[thing] + (1 - cosine**2) ** 0.5 * TEXT for _, thing, cosine, _, _ in said]
    return Lines(
        matching,
        pa.array([line[0] for line in said]),
        np.array([line[3:] for line in said], float),
        unit(np.array(meanings)),
    )


def video(*shots, **tracks):
    """Each shot is a thing and its seconds, with a sample about every second."""
    cuts_s = np.cumsum([0, *(seconds for _, seconds in shots)])
    starts_s = [np.linspace(a, b, max(1, round(b - a)), endpoint=False) for a, b in itertools.pairwise(cuts_s)]
    things = np.repeat([thing for thing, _ in shots], [len(own) for own in starts_s])
    noise = 0.01 * np.random.default_rng(len(things)).standard_normal((len(things), len(THINGS)))
    edges_s = np.concatenate([*starts_s, cuts_s[-1:]])
    return Footage(Frames(unit(FRAME + THINGS[things] + noise), edges_s, things == BLANK, cuts_s[1:-1]), tracks)


def query_for(*things, texts=None):
    events = texts or [f"a shot of thing number {thing}" for thing in things]
    steps = np.stack([described(thing) for thing in things])
    vectors = np.vstack([unit(steps.sum(0)), steps, unit(TEXT + 0.02 * FRAME)])
    sentences = unit(np.vstack([THINGS[list(things)].sum(0), THINGS[list(things)]]))
    return EmbeddedQuery(", then ".join(events), events, QueryArrays(vectors, sentences, steps))


def filler(count, seconds=5):
    return [(20 + number % 70, seconds) for number in range(count)]


def search(videos, asked, top=5, retriever=RETRIEVER, **options):
    return retriever.search(Index.of(videos), asked, top, **options)


def places(hits):
    return [(hit.video, hit.start_s, hit.end_s) for hit in hits]


@pytest.mark.parametrize("seconds", [0.6, 2, 30])
@pytest.mark.parametrize("before", [3, 700])
def test_a_shot_is_found_from_cut_to_cut_however_short_it_is_and_however_long_its_video(seconds, before):
    hit, other = search([video(*filler(9)), video(*filler(before), (1, seconds), *filler(4))], query_for(1), 2)
    assert places([hit]) == [(1, 5 * before, 5 * before + seconds)] and not hit.weak and other.weak
    assert hit.matched == ["picture"] and hit.start_s <= hit.events[0].at_s <= hit.end_s


@pytest.mark.parametrize(("start_s", "end_s", "duration_s"), [(40, 220, 300), (1000, 3400, 5000)])
@pytest.mark.parametrize("has_cuts", [True, False])
def test_a_long_moment_is_found_whole(start_s, end_s, duration_s, has_cuts):
    footage = video((2, start_s), (1, end_s - start_s), (3, duration_s - end_s))
    if not has_cuts:
        footage = Footage(Frames.even(footage.picture.vectors, 1.0, duration_s))
    assert places(search([footage], query_for(1), 1)) == [(0, start_s, end_s)]


@pytest.mark.parametrize("encoder", ["timm/ViT-B-16-SigLIP2", FALLBACK_ENCODER])
@pytest.mark.parametrize("duration_s", [240, 3600])
def test_a_brief_faint_match_in_a_long_still_take_is_not_answered_with_the_whole_take(encoder, duration_s):
    vectors = np.tile(unit(FRAME + THINGS[2]), (duration_s, 1))
    vectors[100:108] = unit(FRAME + THINGS[2] + 0.19 * THINGS[1])
    calibration = dataclasses.replace(RETRIEVER.calibration, weights=Calibration.of(encoder).weights)
    (hit,) = search([Footage(Frames.even(vectors, 1.0, duration_s))], query_for(1), 1, Retriever(calibration))
    assert hit.start_s <= 104 <= hit.end_s < hit.start_s + 80


def test_events_are_found_in_their_order_and_each_gets_its_part():
    reel = [video((9, 7), (1, 6), (2, 5), (8, 9), (2, 7), (1, 4), (7, 8))]
    (forward,), (backward,) = search(reel, query_for(1, 2), 1), search(reel, query_for(2, 1), 1)
    assert [(event.start_s, event.end_s, event.found) for event in forward.events] == [(7, 13, True), (13, 18, True)]
    assert [(event.start_s, event.end_s) for event in backward.events] == [(27, 34), (34, 38)] and not backward.weak


def test_events_with_a_pause_between_them_are_found_but_after_those_without():
    apart, close = video(*filler(2), (1, 4), *filler(4), (2, 4), *filler(2)), video((9, 5), (1, 4), (2, 4), (8, 5))
    hits = search([apart, close], query_for(1, 2), every=True)
    assert places(hits) == [(1, 5, 13), (0, 10, 38)]
    assert [(event.start_s, event.end_s) for event in hits[1].events] == [(10, 14), (34, 38)]
    assert search([apart, video(*filler(200))], query_for(2, 1), every=True) == []


def test_an_event_may_be_said_and_one_without_evidence_makes_the_hit_weak():
    said = lines(("I'm searching for someone.", 5, 0.85, 11, 13.5), ("Good evening.", 6, 0.9, 1, 2))
    film = [video(*filler(3), (1, 4), *filler(3), speech=said), video(*filler(200))]
    texts = ["she says she is looking for somebody", "a dragon flies"]
    (hit,) = search(film, query_for(5, 1, texts=texts), 1)
    assert [(event.start_s, event.end_s) for event in hit.events] == [(11, 13.5), (15, 19)] and not hit.weak
    assert hit.matched == ["picture", "speech"] and [line.text for line in hit.lines["speech"]] == [
        "I'm searching for someone."
    ]
    hits = search(film, query_for(5, 2, texts=texts), 10)
    assert all(hit.weak for hit in hits) and [event.found for event in hits[0].events] == [True, False]


def white_horse():
    """Thing 1 is a horse, and thing 2 is white."""
    query = query_for(1, texts=["a white horse"])
    both = unit(TEXT + 0.22 * THINGS[1] + 0.12 * THINGS[2] + 0.02 * FRAME)
    arrays = dataclasses.replace(query.arrays, texts=np.stack([both, both, query.arrays.texts[-1]]), prior=both[None])
    ablations = [Ablation(1, "white", "a horse"), Ablation(1, "horse", "a white")]
    vectors = np.stack([described(1), described(2, 0.12)])
    return dataclasses.replace(query, arrays=arrays, ablations=ablations, ablation_vectors=vectors)


def horse(whiteness, **tracks):
    footage = video(*filler(2), (1, 5), *filler(2), **tracks)
    footage.picture.vectors[10:15] = unit(FRAME + 1.3 * THINGS[1] + whiteness * THINGS[2])
    return footage


def test_a_near_miss_is_weak_and_names_the_word_that_it_lacks():
    query = white_horse()
    (unchecked,) = search([horse(-1)], dataclasses.replace(query, ablations=[], ablation_vectors=None), 1)
    (brown,), (white,) = search([horse(-1)], query, 1), search([horse(0.5)], query, 1)
    assert places([unchecked]) == places([brown]) == places([white]) == [(0, 10, 15)]
    assert [(hit.weak, hit.missing) for hit in (unchecked, brown, white)] == [
        (False, []),
        (True, ["white"]),
        (False, []),
    ]


def test_no_word_is_missing_from_an_event_that_is_said():
    (hit,) = search([horse(-1, speech=lines(("A white horse!", 1, 0.95, 10, 15)))], white_horse(), 1)
    assert (hit.weak, hit.missing, "speech" in hit.matched) == (False, [], True)


def test_a_hits_best_instant_is_its_best_frame_or_line():
    footage = video(*filler(2), (1, 9), *filler(2), speech=lines(("We ride at dawn.", 5, 0.95, 22, 24)))
    footage.picture.vectors[16] = unit(FRAME + 1.1 * THINGS[1])
    (seen,) = search([footage], query_for(1), 1)
    (said,) = search([footage], query_for(5, texts=["we ride at dawn"]), 1)
    assert (seen.start_s, seen.at_s, seen.end_s, said.at_s) == (10, 16.5, 19, 23)


def test_a_hit_quotes_no_line_from_outside_its_moment():
    said = lines(("There is a bird of prey", 1, 0.72, 6, 9.9), ("over the field.", 1, 0.66, 10, 12))
    (hit,) = search([video(*filler(2), (1, 2), *filler(2), speech=said)], query_for(1, texts=["a kestrel"]), 1)
    assert (places([hit]), hit.matched, hit.lines) == ([(0, 10, 12)], ["picture"], {})


@pytest.mark.parametrize("line_s", [(3, 3.002), (20.002, 25), (7, 7)])
@pytest.mark.parametrize("things", [(1,), (5,), (1, 5)])
def test_no_hit_is_too_short_to_see(line_s, things):
    footage = video(*filler(2), (1, 0.002), *filler(2), (1, 0.002), speech=lines(("Now!", 5, 0.95, *line_s)))
    for hit in search([footage], query_for(*things), 30):
        assert hit.end_s - hit.start_s >= 0.249 and hit.start_s <= hit.at_s <= hit.end_s <= 20.004


def test_a_sentence_that_was_split_wrongly_is_found_unsplit():
    asked = query_for(3, 4)
    whole = QueryArrays(np.vstack([described(1), asked.arrays.texts[1:]]), asked.arrays.sentences, asked.arrays.prior)
    (hit,) = search([video(*filler(3), (1, 4), *filler(3))], dataclasses.replace(asked, arrays=whole), 1)
    assert places([hit]) == [(0, 15, 19)] and [event.text for event in hit.events] == [asked.text]


def test_a_blank_is_never_a_match_and_blanks_do_not_crowd_out_the_rest():
    night = query_for(BLANK)
    assert all(hit.weak for hit in search([video((BLANK, 10)), video((2, 5), (BLANK, 5))], night))
    both = dataclasses.replace(
        night, arrays=QueryArrays(unit(night.arrays.texts + 0.15 * THINGS[1]), night.arrays.sentences, None)
    )
    assert places(search([*[video((BLANK, 3))] * 300, video((2, 5), (1, 5))], both, 1)) == [(300, 5, 10)]


def test_a_lyric_that_shares_a_word_does_not_beat_the_picture_and_the_evidence_can_be_chosen():
    song = video(*filler(6), speech=lines(("You ain't nothing but a hound dog", 1, 0.45, 3, 7)))
    videos, asked = [song, video(*filler(2), (1, 5), *filler(2))], query_for(1, texts=["a dog runs on the beach"])
    assert places(search(videos, asked, 1)) == [(1, 10, 15)]
    (heard,) = search(videos, asked, tracks=["speech"])
    assert places([heard]) == [(0, 3, 7)] and heard.weak and heard.matched == ["speech"]
    assert search(videos, asked, tracks=["text"]) == []


def test_a_code_is_found_on_screen_and_words_in_quotes_are_found_only_exactly():
    slides = video(
        *filler(6), text=lines(("Error E-4417", 7, 0.9, 5, 10), ("Error E-9021", 1, 0.6, 20, 25), matching=WRITTEN)
    )
    (hit,) = search([slides], query_for(1, texts=["E-4417"]), 1)
    assert places([hit]) == [(0, 5, 10)] and (hit.weak, hit.matched, hit.lines["text"][0].text) == (
        False,
        ["text"],
        "Error E-4417",
    )
    talk = video(
        (1, 10),
        (2, 10),
        speech=lines(("They leave at daybreak.", 1, 0.95, 1, 3), ("So we ride at dawn!", 1, 0.3, 12, 14)),
    )
    assert places(search([talk], query_for(1, texts=['"we ride at dawn"']), every=True)) == [(0, 12, 14)]


def test_any_further_track_of_lines_is_searched_by_its_own_name_and_matching():
    matching = LineMatching(calibration_part="text", lines_per_passage=2, known_to_network=False)
    notes = lines(("Kestrel hovers", 1, 0.9, 5, 8), ("Tea break", 6, 0.9, 20, 25), matching=matching)
    videos = [video(*filler(6), speech=lines(("Good evening.", 7, 0.9, 1, 2))), video(*filler(6), notes=notes)]
    query = query_for(1, texts=["kestrel hovers"])
    (hit,) = search(videos, query, every=True)
    assert (places([hit]), hit.matched) == ([(1, 5, 8)], ["notes"])
    assert hit.lines == {"notes": [TimedText("Kestrel hovers", 5, 8)]}
    assert search(videos, query, every=True, tracks=["picture", "speech"]) == []


def test_every_occurrence_comes_once_also_from_more_videos_than_the_shortlist():
    videos = [video(*filler(2), (1, 4), *filler(3)) for _ in range(25)]
    videos.append(video(*[shot for number in range(14) for shot in [(1, 3), (20 + number, 6)]]))
    expected = [(number, 10, 14) for number in range(25)] + [(25, 9 * n, 9 * n + 3) for n in range(14)]
    assert sorted(places(search(videos, query_for(1), every=True))) == expected


def test_a_short_occurrence_is_not_outshone_by_a_long_one():
    footage = video(*filler(3), (1, 25), *filler(6), (1, 1), *filler(2))
    assert places(search([footage], query_for(1), every=True)) == [(0, 15, 40), (0, 70, 71)]


def test_a_long_still_shot_is_not_outranked_by_a_short_near_miss():
    near_miss = video((2, 2))
    near_miss.picture.vectors[:] = unit(FRAME + 0.9 * THINGS[1] + 0.44 * THINGS[2])
    (hit,) = search([near_miss, video((1, 200))], query_for(1), 1)
    assert hit.video == 1 and hit.end_s - hit.start_s > 150


def test_a_likeness_scores_lower_beside_the_thing_itself_in_another_video():
    likeness = video((2, 5))
    likeness.picture.vectors[:] = unit(FRAME + 0.7 * THINGS[1] + 0.71 * THINGS[110])
    (alone,), (real, beside) = search([likeness], query_for(1), 1), search([likeness, video((1, 5))], query_for(1), 2)
    assert (real.video, beside.video) == (1, 0) and beside.score < alone.score - 0.2


@pytest.mark.parametrize("between", [8, 700])
@pytest.mark.parametrize(("text", "is_late"), [("the opening titles", False), ("titles at the end of the film", True)])
def test_a_query_that_names_the_start_or_the_end_gets_that_occurrence_first(text, is_late, between):
    film = video((1, 5), *filler(between), (1, 5))
    hits = search([film], query_for(1, texts=[text]), 2)
    assert [hit.start_s for hit in hits] == sorted([0, 5 + 5 * between], reverse=is_late) and not hits[0].weak


@pytest.mark.parametrize(
    ("place", "texts"),
    [
        (-1, ["Opening credits", "an intro with a logo", "the video begins with a map", "a toast at the very start"]),
        (1, ["the last shot", "In the end, she waves", "a logo appears to close the clip", "near the end of the talk"]),
        (0, ["a boat at the end of a pier", "opening a door", "she introduces him", "at the starting line"]),
        (0, ["the opening shot or the closing shot", "he starts the video camera", "in the end zone"]),
    ],
)
def test_only_a_place_in_the_video_counts_as_stated(place, texts):
    assert [stated_place(text) for text in texts] == [place] * len(texts)


def by_examples(right, wrong=(), thing=None):
    """With the words for `thing`, or with none."""
    query = query_for(thing or 0)
    if not thing:
        query = EmbeddedQuery("", [""], dataclasses.replace(query.arrays, sentences=0 * query.arrays.sentences))
    frames = [np.array(vectors, np.float32).reshape(-1, len(THINGS)) for vectors in (right, wrong)]
    return dataclasses.replace(query, examples=Examples(*frames))


@pytest.mark.parametrize("thing", [None, 60], ids=["alone", "with words that no frame fits"])
def test_an_example_finds_the_other_shots_of_its_set_up(thing):
    footage = video((1, 4), (2, 5), (1, 6), (3, 4), (1, 2))
    asked = by_examples(footage.picture.vectors[:1], thing=thing)
    assert sorted(places(search([footage], asked, every=True))) == [(0, 0, 4), (0, 9, 15), (0, 19, 21)]


def test_right_examples_add_up_however_unlike_they_are():
    footage = video(*[(thing, 2) for thing in (1, 2, 3, 4, 5, 1, 6, 2, 7, 3)])
    asked = by_examples(footage.picture.vectors[[0, 2, 4]])
    hits = search([footage], asked, every=True)
    assert [second for second in range(1, 20, 2) if any(hit.start_s < second < hit.end_s for hit in hits)] == [
        *(1, 3, 5),
        *(11, 15, 19),
    ]


def test_a_wrong_example_takes_its_look_alikes_with_it():
    footage = video(*filler(1), (1, 3), *filler(1), (1, 3), *filler(1), (1, 3))
    for rows, place in ((slice(5, 8), 8), (slice(13, 16), 8), (slice(21, 24), 9)):
        footage.picture.vectors[rows] = unit(FRAME + 1.2 * THINGS[1] + 0.8 * THINGS[place])
    assert len(search([footage], query_for(1), every=True)) == 3
    asked = by_examples([], footage.picture.vectors[5], thing=1)
    assert places(search([footage], asked, every=True)) == [(0, 21, 24)]


def test_a_reported_line_is_also_compared_in_the_speakers_words():
    film = [video(*filler(4), speech=lines(("I will win.", 5, 0.9, 3, 6)))]
    reported = query_for(6, texts=["he boasts that he will win"])
    spoken = dataclasses.replace(reported, spoken_vectors=np.stack([THINGS[5]] * 2))
    assert search(film, reported, every=True) == [] and places(search(film, spoken, every=True)) == [(0, 3, 6)]


def trained():
    torch.manual_seed(0)
    model = MomentModel(NetworkConfig(members=1, width=32), Inputs(len(THINGS), len(THINGS), 0, True, 1.0))
    return dataclasses.replace(RETRIEVER, model=model.eval())


SHOTS = st.lists(
    st.tuples(st.sampled_from([1, 2, 3, 4, BLANK]), st.sampled_from([0.4, 1, 3.3, 20, 150])), min_size=1, max_size=6
)


@pytest.mark.parametrize("retriever", [RETRIEVER, trained()], ids=["zero-shot", "trained"])
@settings(max_examples=12)
@given(st.lists(SHOTS, min_size=1, max_size=6), st.lists(st.integers(1, 5), min_size=1, max_size=3))
def test_hits_are_ordered_distinct_and_the_same_whatever_top_is_and_a_filter_equals_a_smaller_index(
    retriever, shots, things
):
    videos, asked = [video(*own) for own in shots], query_for(*things)
    retriever = dataclasses.replace(retriever, shortlist=2)
    hits = search(videos, asked, 40, retriever)
    assert hits and search(videos, asked, 5, retriever) == hits[:5]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    for rank, hit in enumerate(hits):
        assert 0 <= hit.start_s < hit.end_s <= videos[hit.video].picture.edges_s[-1] and hit.weak == (hit.score < 0.25)
        assert all(hit.start_s <= event.start_s < event.end_s <= hit.end_s for event in hit.events)
        for other in (other for other in hits[:rank] if other.video == hit.video):
            shorter_s = min(hit.end_s - hit.start_s, other.end_s - other.start_s)
            assert min(hit.end_s, other.end_s) - max(hit.start_s, other.start_s) <= shorter_s / 2 + 0.002
    assert search(videos, asked, 5, retriever, within=np.arange(len(videos)) == 0) == search(
        videos[:1], asked, 5, retriever
    )


@pytest.mark.parametrize("retriever", [RETRIEVER, trained()], ids=["zero-shot", "trained"])
@pytest.mark.parametrize("things", [(1,), (1, 2)])
def test_the_alternatives_in_a_long_video_repeat_no_span(retriever, things):
    footage = video(*filler(30), (1, 5), (2, 5), *filler(6), (1, 5), (2, 5), *filler(30))
    spans = [place[1:] for place in places(search([footage], query_for(*things), 100, retriever, distinct=False))]
    assert len(spans) == len(set(spans)) == 100


def with_prior(query, prior):
    return dataclasses.replace(query, arrays=dataclasses.replace(query.arrays, prior=prior))


@pytest.mark.parametrize(("start_s", "end_s"), [(2, 6), (10, 34), (22, 30)])
def test_the_true_moments_frames_as_the_prior_give_its_span_where_the_text_tells_nothing(start_s, end_s):
    drift = np.random.default_rng(0).normal(0, 0.03, (40, len(THINGS))) * (THINGS[1] == 0)
    frames = Frames.even(unit(FRAME + THINGS[1] + drift.cumsum(0)), 1.0, 40)
    prior = frames.vectors[frames.at(np.linspace(start_s, end_s, 9)[1::2])]
    (hit,) = search([Footage(frames)], with_prior(query_for(1), prior), 1)
    assert (hit.start_s, hit.end_s) == pytest.approx((start_s, end_s), abs=1)


def test_a_clip_of_another_place_does_not_overrule_the_text():
    footage = video(*filler(2), (1, 5), *filler(2), (2, 5), *filler(2))
    elsewhere = unit(FRAME + THINGS[[2, 2, 2, 2]] + THINGS[110])
    assert places(search([footage], with_prior(query_for(1), elsewhere), every=True)) == [(0, 10, 15)]


def test_a_query_without_a_prior_keeps_its_events():
    query = with_prior(query_for(2, 1), None)
    (hit,) = search([video((9, 7), (1, 6), (2, 5), (8, 9), (2, 7), (1, 4), (7, 8))], query, 1)
    assert [(event.start_s, event.end_s) for event in hit.events] == [(27, 34), (34, 38)]


def test_a_checkpoints_matcher_chooses_the_video():
    videos, retriever = [video((2, 5), (1, 5)), video((2, 5), (3, 5))], trained()
    assert search(videos, query_for(1), 1, retriever)[0].video == 0
    with torch.no_grad():
        retriever.model.matcher.clip_in.weight[0] = torch.from_numpy(THINGS[3])
        retriever.model.matcher.query_in.bias[0] = 100
    assert search(videos, query_for(1), 1, retriever)[0].video == 1


def test_a_video_with_one_sure_span_outranks_a_slightly_better_match_with_a_vague_one(monkeypatch):
    def locate(_, pairs, count):
        overlaps = [0.8 if len(video.clips) == 10 else 0.4 for video, _ in pairs]
        return [batches.Located(np.array([[0, 5, np.log(overlap)]]), np.zeros(10)) for overlap in overlaps]

    monkeypatch.setattr(batches, "locate", locate)
    monkeypatch.setattr(batches, "match", lambda _, videos, query: np.array([len(own.clips) for own in videos]))
    assert [hit.video for hit in search([video((1, 11)), video((1, 10))], query_for(1), 2, trained())] == [1, 0]
    assert [hit.video for hit in search([video((1, 14)), video((1, 10))], query_for(1), 2, trained())] == [0, 1]


def test_another_encoder_still_ranks_and_is_known_not_to_be_calibrated():
    other = Retriever(Calibration.of("laion/another"))
    assert RETRIEVER.calibrated and not other.calibrated
    assert places(search([video(*filler(3), (1, 4), *filler(2))], query_for(1), 1, other)) == [(0, 15, 19)]
