import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.model.network import decode
from mamba_vmr.model.network.spans import BAND, Spans, iou


def candidates(length, padded):
    spans = Spans.of(torch.tensor([length]), padded)
    fits = spans.log_area[0] >= 0
    return spans.start[fits], spans.end[0][fits]


@given(st.integers(1, 3000), st.integers(0, 200), st.randoms())
def test_candidates_are_linear_in_number_cover_every_span_and_ignore_padding(length, padding, random):
    start, end = candidates(length, length)
    assert len(start) <= 1.5 * BAND * length and (start < end).all() and end.max() == length
    assert all(map(torch.equal, (start, end), candidates(length, length + padding)))
    first, last = sorted(random.sample(range(length + 1), 2))
    assert iou(start, end, torch.tensor(first), torch.tensor(last)).max() >= 0.88


@given(st.integers(1, 8), st.integers(1, 3), st.integers(0, 99))
def test_alignment_equals_trying_every_division(length, steps, seed):
    random = torch.Generator().manual_seed(seed)
    evidence, cuts = torch.randn(1, 3, length, generator=random), torch.rand(1, length, generator=random)
    spans = Spans.of(torch.tensor([length]), length)

    def total(edges):
        parts = list(enumerate(itertools.pairwise(edges)))
        gained = sum(evidence[0, step, a:b].sum() if b > a else -1.5 for step, (a, b) in parts)
        return float(gained + sum(cuts[0, a] for _, (a, b) in parts if edges[0] < a < b))

    expected = [
        max(total((a, *inner, b)) for inner in itertools.combinations_with_replacement(range(a, b + 1), steps - 1))
        for a, b in zip(spans.start.tolist(), spans.end[0].tolist(), strict=True)
    ]
    assert spans.align(evidence, torch.tensor([steps]), cuts, 1.5)[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_agreeing_spans_beat_a_likelier_lone_one_which_comes_second():
    start, end = torch.tensor([[50.0, 10, 11, 10]]), torch.tensor([[60.0, 20, 20, 21]])
    found = decode.by_expected_overlap(start, end, torch.tensor([[0.4, 0.2, 0.2, 0.2]]), 100)
    assert 10 < found.start[0, 0] < 11 and 20 < found.end[0, 0] < 21
    assert (found.start[0, 1], found.end[0, 1], found.score[0, 1]) == pytest.approx((50, 60, 0.4))


def test_suppression_drops_only_spans_that_overlap_a_better_one():
    start, end = torch.tensor([[0.0, 1, 6]]), torch.tensor([[10.0, 10, 16]])
    found = decode.by_suppression(start, end, torch.tensor([[0.9, 0.8, 0.7]]), 3, 0.7)
    assert found.start[0, :2].tolist() == [0, 6] and found.score[0].tolist() == pytest.approx([0.9, 0.7, 0])


def test_beam_search_moves_a_span_onto_the_relevant_clips():
    flat, relevance = torch.zeros(1, 12), torch.full((1, 12), -4.0).index_fill(1, torch.arange(4, 8), 4)
    starts = flat.index_fill(1, torch.tensor([3, 4]), 1)
    start, end = decode.beam_search(
        torch.tensor([[3]]), torch.tensor([[9]]), (starts, starts.roll(4), relevance), torch.tensor([12])
    )
    assert (start.item(), end.item()) == (4, 8)
