from dataclasses import replace

import numpy as np
import pytest
import torch
from mamba_vmr.base.clock import Clock
from mamba_vmr.model.network import losses
from mamba_vmr.model.network.backbones import sliding_attention
from mamba_vmr.model.network.config import Inputs
from mamba_vmr.model.network.moments import MomentModel
from mamba_vmr.model.retrieval import batches
from mamba_vmr.model.retrieval.arrays import QueryArrays, VideoArrays
from mamba_vmr.model.retrieval.batches import query_batch, video_batch
from mamba_vmr.tasks.engine.settings import ModelSettings
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WIDTH = 64
THINGS = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, WIDTH)))[0]
SMALL = {"width": 32, "layers": 2, "head_dim": 16}
DESIGNS = [{}, {"preset": "paper"}, {"preset": "zero-shot"}, {"bidirectional": False}, {"backbone": "transformer"}]
DESIGNS += [{"backbone": "longformer", "attention_window": 8}, {"preset": "paper", "gate": "pooled"}]


def model_of(spoken=0, **settings):
    torch.manual_seed(0)
    return MomentModel(ModelSettings(**SMALL | settings).network, Inputs(WIDTH, WIDTH, spoken, True, 1.0)).eval()


def video(*scenes, lines=()):
    """Each scene is a thing and a number of clips. Each line is a thing, a start and an end."""
    clips = np.concatenate([THINGS[[thing] * count] for thing, count in scenes])
    clips = clips + 0.02 * np.random.default_rng(len(clips)).standard_normal(clips.shape)
    said = THINGS[[thing for thing, _, _ in lines]]
    times = np.reshape([line[1:] for line in lines], (-1, 2))
    return VideoArrays(
        clips / np.linalg.norm(clips, axis=1, keepdims=True), Clock(len(clips), 1, len(clips)), said, said, times
    )


def query(*things):
    steps = THINGS[list(things)]
    texts = np.vstack([steps.sum(0) / len(things) ** 0.5, steps, np.zeros(WIDTH)])
    return QueryArrays(texts, texts[:-1], steps)


def locate(*arguments):
    return [found.moments for found in batches.locate(*arguments)]


def batch(pairs):
    queries = query_batch([q for _, q in pairs]).to("cpu")
    return video_batch([v for v, _ in pairs], queries).to("cpu"), queries


@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_padding_changes_no_output(design):
    model = model_of(WIDTH, **design)
    pairs = [
        (video((1, 1)), query(1)),
        (video((1, 2), (2, 1)), query(2, 1, 3)),
        (video((3, 4), (2, 6), lines=[(2, 5, 7)]), query(2)),
    ]
    pairs += [(video((1, 30), (2, 9), (3, 40)), query(2, 3)), (video((4, 100), (5, 12), (6, 99)), query(5))]
    curves = model.locate(*batch(pairs), 3)[1]
    for index, (pair, together) in enumerate(zip(pairs, locate(model, pairs, 1), strict=True)):
        np.testing.assert_allclose(together, locate(model, [pair], 1)[0], atol=5e-3)
        logits = batches.match(model, [video for video, _ in pairs], pair[1])
        assert logits[index] == pytest.approx(batches.match(model, [pair[0]], pair[1])[0], abs=5e-3)
        alone = model.locate(*batch([pair]), 3)[1][0]
        torch.testing.assert_close(curves[index, : len(alone)], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("design", DESIGNS[:3], ids=str)
@pytest.mark.parametrize("clips", [1, 2, 33, 700])
def test_moments_are_ranked_and_lie_within_the_video(design, clips):
    (found,) = locate(model_of(**design), [(video((1, clips)), query(1, 2))])
    assert 0 < len(found) <= 100 and (np.diff(found[:, 2]) <= 1e-6).all()
    assert (found[:, 0] >= 0).all() and (found[:, 0] < found[:, 1]).all() and (found[:, 1] <= clips).all()


def test_zero_shot_tells_the_order_of_events():
    reel = video((9, 7), (1, 6), (2, 5), (8, 9), (2, 7), (1, 4), (7, 8))
    forward, backward = locate(model_of(preset="zero-shot"), [(reel, query(1, 2)), (reel, query(2, 1))])
    assert forward[0, :2] == pytest.approx([7, 18], abs=0.9) and backward[0, :2] == pytest.approx([27, 38], abs=0.9)


def test_zero_shot_finds_both_occurrences_also_in_the_last_seconds_of_a_long_video():
    filler = [(10 + index % 50, 7) for index in range(700)]
    (found,) = locate(model_of(preset="zero-shot"), [(video((1, 6), *filler, (1, 5)), query(1))])
    np.testing.assert_allclose(sorted(found[:2, :2].tolist()), [[0, 6], [4906, 4911]], atol=1.1)


def test_a_line_is_found_where_it_is_spoken():
    (found,) = locate(model_of(preset="zero-shot"), [(video((1, 60), lines=[(5, 10, 14), (6, 40, 45)]), query(6))])
    assert found[0, :2] == pytest.approx([40, 45], abs=1.1)


@pytest.mark.parametrize(("preset", "sees_order"), [("default", True), ("paper", False)])
def test_only_the_default_model_sees_the_priors_order(preset, sees_order):
    reel = video((1, 6), (2, 6), (3, 6))
    forward, backward = model_of(preset=preset).locate(*batch([(reel, query(1, 2)), (reel, query(2, 1))]), 1)[1]
    assert torch.allclose(forward, backward, atol=1e-5) != sees_order


def test_a_model_trained_on_short_videos_works_on_long_ones():
    model, random = model_of(members=1).train(), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)

    def example(count):
        scenes = [(int(thing), int(random.integers(3, 9))) for thing in random.integers(3, WIDTH, count)]
        place = int(random.integers(count))
        scenes[place:place] = [(1, 5), (2, 4)]
        start = sum(clips for _, clips in scenes[:place])
        return (video(*scenes), query(1, 2)), [[start, start + 9.0]]

    for _ in range(40):
        pairs, truth = zip(*(example(4) for _ in range(8)), strict=True)
        optimizer.zero_grad()
        model(*batch(pairs), torch.tensor(truth), torch.zeros(8)).backward()
        optimizer.step()
    pairs, truth = zip(*(example(500) for _ in range(4)), strict=True)
    np.testing.assert_allclose([found[:1, :2] for found in locate(model.eval(), pairs)], truth, atol=1.5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("design", [d for d in DESIGNS if d.get("preset") != "zero-shot"], ids=str)
def test_on_cuda_a_model_learns_in_bfloat16_and_answers_as_on_a_cpu(design):
    model, random = model_of(WIDTH, members=1, **design).cuda().train(), np.random.default_rng(0)

    def example():
        before, after = random.integers(3, 40, 2).tolist()
        scenes = [(random.integers(3, WIDTH), before), (1, 5), (2, 4), (random.integers(3, WIDTH), after)]
        return (video(*scenes, lines=[(2, 1, 2)]), query(1, 2)), [[before, before + 9.0]]

    def on_cuda(pairs, truth):
        return tuple(part.to("cuda") for part in (*batch(pairs), torch.tensor(truth), torch.arange(len(pairs))))

    steps = [on_cuda(*zip(*(example() for _ in range(8)), strict=True)) for _ in range(80)]
    model.fit_statistics(step[:2] for step in steps)
    model.fit_regressions(steps[:10], 80)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    for step in steps:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(*step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    pairs, truth = zip(*(example() for _ in range(8)), strict=True)
    found = np.array([moments[:1] for moments in locate(model.eval(), pairs, 1)])
    np.testing.assert_allclose(found[..., :2], truth, atol=2)
    np.testing.assert_allclose(found, locate(model.cpu(), pairs, 1), atol=0.05)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_moment_that_covers_its_whole_video_has_a_finite_loss(preset):
    model = model_of(preset=preset).train()
    loss = model(
        *batch([(video((1, 1)), query(1)), (video((2, 9)), query(2))]),
        torch.tensor([[[0, 1.0]], [[0, 9.0]]]),
        torch.arange(2),
    )
    loss.backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


class Work(TorchDispatchMode):
    """The values that all operations read and write. Counting FLOPs would miss all but matrix products."""

    values = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.values += sum(leaf.numel() for leaf in tree_leaves([args, result]) if isinstance(leaf, torch.Tensor))
        return result


@pytest.mark.parametrize("design", [*DESIGNS[:3], {"backbone": "transformer"}], ids=str)
def test_work_is_linear_in_the_length_except_for_a_transformer(design):
    model, counts = model_of(members=1, **design), []
    for clips in (512, 1024, 2048):
        given = batch([(video((1, clips)), query(1, 2))])
        with Work() as work, sdpa_kernel(SDPBackend.MATH):
            model.locate(*given, 5)
        counts.append(work.values)
    growth = (counts[2] - counts[1]) / (counts[1] - counts[0])  # 2 if linear and 4 if quadratic, whatever is constant.
    assert growth > 2.5 if "backbone" in design else 1.8 < growth < 2.15


def test_sliding_attention_equals_masked_attention():
    q, k, v = torch.randn(3, 1, 2, 50, 8, generator=torch.Generator().manual_seed(0))
    mask = torch.arange(50)[None] < 45
    allowed = ((torch.arange(50) - torch.arange(50)[:, None]).abs() <= 6) & mask
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, allowed)
    torch.testing.assert_close(sliding_attention(q, k, v, mask, 6)[:, :, :45], expected[:, :, :45])


def test_the_contrastive_loss_is_infonce():
    logits, covered = torch.tensor([[1.0, 3, 0, -1, 9]]), torch.tensor([[1.0, 1, 0, 0, 0]])
    expected = -np.log(np.exp(2) / (np.exp(2) + np.exp(0) + np.exp(-1)))
    assert losses.contrastive_loss(logits, covered, torch.arange(5)[None] < 4).item() == pytest.approx(expected)


@pytest.mark.parametrize("pace", [1, 4])
def test_zero_shot_follows_a_videos_pace(pace):
    scenes = [(thing, pace * clips) for thing, clips in [(9, 7), (8, 5), (1, 6), (7, 8), (6, 6), (5, 7)]]
    (found,) = locate(model_of(preset="zero-shot"), [(video(*scenes), query(1))], 1)
    assert found[0, :2] == pytest.approx([12 * pace, 18 * pace], abs=pace)


def test_an_ensembles_relevance_is_that_of_its_members_mean_logit():
    model, pair = model_of(members=2, regression=False), batch([(video((1, 6), (2, 6)), query(1))])
    together, members = model.locate(*pair, 1)[1], list(model.members)
    alone = []
    for member in members:
        model.members = torch.nn.ModuleList([member])
        alone.append(model.locate(*pair, 1)[1].logit())
    torch.testing.assert_close(together.logit(), (alone[0] + alone[1]) / 2, atol=1e-4, rtol=0)
    assert not torch.allclose(*alone, atol=0.01)


def gate_of(model, reel, asked):
    return np.array(batches.gate_over_time(model, reel, asked))[:, 1]


@pytest.mark.parametrize(("thing", "clips"), [(2, range(6, 12)), (3, range(12, 18))])
def test_the_papers_gate_opens_where_the_prior_matches_before_any_training(thing, clips):
    reel, asked = video((1, 6), (2, 6), (3, 6), (4, 6)), query(9)
    gate = gate_of(model_of(preset="paper", fusion_weight=1), reel, replace(asked, prior=THINGS[[thing]]))
    assert sorted(np.argsort(-gate)[:6]) == list(clips)


def test_the_papers_gate_opens_at_each_of_the_priors_steps():
    reel = video((1, 6), (2, 6), (3, 6), (4, 6), (5, 6))
    gate = gate_of(model_of(preset="paper", fusion_weight=1), reel, replace(query(9), prior=THINGS[[2, 2, 2, 4]]))
    by_scene = gate.reshape(5, 6).mean(1)
    assert by_scene[3] == pytest.approx(by_scene[1], abs=0.003) and by_scene[[0, 2, 4]].max() < by_scene[3] - 0.02


def test_a_pooled_gate_is_constant_and_some_models_have_none():
    reel = video((1, 6), (2, 6))
    assert np.ptp(gate_of(model_of(preset="paper", gate="pooled"), reel, query(1))) == 0
    assert [time_s for time_s, _ in batches.gate_over_time(model_of(), reel, query(1))] == list(np.arange(12) + 0.5)
    for design in ({"gate": "none"}, {"backbone": "transformer"}, {"preset": "zero-shot"}):
        assert batches.gate_over_time(model_of(**design), reel, query(1)) is None


@pytest.mark.parametrize("subtitle_vectors", [None, True])
def test_the_papers_network_reads_no_subtitles_unless_asked_to(subtitle_vectors):
    model = model_of(WIDTH, preset="paper", subtitle_vectors=subtitle_vectors)
    silent, spoken = (video((1, 6), (2, 6), lines=lines) for lines in ([], [(5, 2, 8)]))
    relevance = model.locate(*batch([(silent, query(1)), (spoken, query(1))]), 1)[1]
    assert torch.allclose(*relevance, atol=1e-5) == (not subtitle_vectors)


def test_without_a_prior_the_events_still_come_in_order():
    reel = video((9, 7), (1, 6), (2, 5), (8, 9), (2, 7), (1, 4), (7, 8))
    pairs = [(reel, replace(query(*things), prior=None)) for things in ((1, 2), (2, 1))]
    forward, backward = locate(model_of(preset="zero-shot"), pairs)
    assert forward[0, :2] == pytest.approx([7, 18], abs=0.9) and backward[0, :2] == pytest.approx([27, 38], abs=0.9)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_prior_made_of_another_encoders_features_is_compared_with_the_clips(preset):
    torch.manual_seed(0)
    inputs = Inputs(WIDTH, 24, 0, clip_space=False, clip_seconds=1.0, prior_like_clips=True)
    model = MomentModel(ModelSettings(**SMALL, preset=preset).network, inputs).eval()
    reel = VideoArrays(video((1, 6), (2, 6), (3, 6)).clips, Clock(18, 1, 18))
    asked = QueryArrays(np.eye(24)[:3], np.zeros((0, 0)), THINGS[[2]])
    model.fit_statistics([batch([(reel, asked)])])
    (found,) = locate(model, [(reel, asked)], 1)
    if preset == "default":
        assert found[0, :2] == pytest.approx([6, 12], abs=1)
    else:
        assert sorted(np.argsort(-gate_of(model, reel, asked))[:6]) == list(range(6, 12))
