"""The linear models of `default`, on a world in which a query's words say nothing of what its moment looks like."""

import copy

import numpy as np
import pytest
import torch
from mamba_vmr.base.clock import Clock
from mamba_vmr.model.network import expectations
from mamba_vmr.model.network.config import Inputs, NetworkConfig
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.model.retrieval.arrays import QueryArrays, VideoArrays
from mamba_vmr.model.retrieval.batches import locate, match, query_batch, video_batch

ACTIONS, CLIP_WIDTH, TEXT_WIDTH = 8, 40, 24
RANDOM = np.random.default_rng(0)
WORDS, LOOKS = RANDOM.standard_normal((ACTIONS, TEXT_WIDTH)), RANDOM.standard_normal((ACTIONS, CLIP_WIDTH))


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def example(seed, action, clips=None):
    """A video with that action and another one, a query for the first, and its span."""
    random = np.random.default_rng(seed)
    count = clips or random.integers(24, 34)
    frames = random.standard_normal(CLIP_WIDTH) + 0.5 * random.standard_normal((count, CLIP_WIDTH))
    starts = random.permutation([random.integers(0, 6), random.integers(12, 18)])
    for start, look in zip(starts, (LOOKS[action], random.standard_normal(CLIP_WIDTH)), strict=True):
        frames[start : start + 6] += look
    text = unit(WORDS[action] + 0.3 * random.standard_normal(TEXT_WIDTH))
    query = QueryArrays(np.stack([text, text, 0 * text]), np.zeros((0, 0), np.float32), None)
    return VideoArrays(unit(frames), Clock(count, 1, count)), query, (starts[0], starts[0] + 6)


def batch(examples, first=0):
    videos, queries, spans = zip(*examples, strict=True)
    queries, numbers = query_batch(queries).to("cpu"), first + expectations.FOLDS * torch.arange(len(videos))
    return video_batch(videos, queries).to("cpu"), queries, torch.tensor(spans).float()[:, None], numbers


def training_batches():
    return [batch([example([fold, n], n % ACTIONS) for n in range(32)], fold) for fold in range(expectations.FOLDS)]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = NetworkConfig(members=1, width=8, head_dim=8)
    model = MomentModel(config, Inputs(CLIP_WIDTH, TEXT_WIDTH, 0, False, 1.0)).eval()
    model.fit_regressions(training_batches(), 160)
    return model


def test_they_find_the_moment_and_the_video_before_any_network_is_trained(model):
    unseen = [example([99, action], action) for action in range(ACTIONS)]
    videos, queries, spans, _ = batch(unseen)
    found, _ = model.locate(videos, queries, 1)
    torch.testing.assert_close(torch.cat([found.start, found.end], 1), spans[:, 0], atol=1.01, rtol=0)
    assert model.matcher(videos, queries).argmax(1).tolist() == list(range(ACTIONS))
    peaks = (videos.clips @ model.matcher.probe(queries).T).amax(1)
    assert peaks.argmax(0).tolist() == list(range(ACTIONS))


def test_padding_changes_none_of_their_outputs(model):
    videos, queries, _ = zip(*(example(n, n, clips) for n, clips in enumerate((1, 2, 30, 70, 200))), strict=True)
    pairs = list(zip(videos, queries, strict=True))
    logits = match(model, videos, queries[0])
    for pair, together, logit in zip(pairs, locate(model, pairs, 1), logits, strict=True):
        (alone,) = locate(model, [pair], 1)
        np.testing.assert_allclose(together.moments, alone.moments, atol=5e-3)
        np.testing.assert_allclose(together.relevance, alone.relevance, atol=1e-4)
        assert logit == pytest.approx(match(model, [pair[0]], queries[0])[0], abs=5e-3)


def test_what_is_expected_of_a_training_example_owes_nothing_to_its_own_video():
    def expected_places(batches):
        return [
            own.place for own in expectations.Expectations(Inputs(CLIP_WIDTH, TEXT_WIDTH, 0, False, 1)).fit(batches)
        ]

    batches = training_batches()
    before = expected_places(batches)
    batches[0][2].add_(3)
    after = expected_places(batches)
    assert [torch.equal(a, b) for a, b in zip(before, after, strict=True)] == [True, False, False, False, False]


def test_the_expected_changes_are_those_into_out_of_and_within_the_moment():
    things = np.eye(CLIP_WIDTH, dtype=np.float32)
    before, first_half, second_half, after = things[:4]
    video = VideoArrays(things[[9] * 3 + [0] * 5 + [1] * 2 + [2] * 2 + [3] * 5 + [9] * 3], Clock(20, 1, 20))
    videos, _, truth, _ = batch([(video, example(0, 0)[1], (8, 12))])
    changes = expectations._describe(videos, truth)[-1][0]
    np.testing.assert_allclose(changes, [first_half - before, after - second_half, second_half - first_half], atol=1e-6)


def test_fitting_again_on_other_actions_keeps_what_was_learned_of_the_first(model):
    tuned = copy.deepcopy(model)
    tuned.fit_regressions([batch([example([7, fold, n], n % 2) for n in range(8)], fold) for fold in range(5)], 40)
    videos, queries, spans, _ = batch([example([99, action], action) for action in range(2, ACTIONS)])
    found, _ = tuned.locate(videos, queries, 1)
    torch.testing.assert_close(torch.cat([found.start, found.end], 1), spans[:, 0], atol=1.5, rtol=0)
