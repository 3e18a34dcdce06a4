import dataclasses
import functools
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from diffusers import CogVideoXDDIMScheduler
from mamba_vmr.base.errors import UserError
from mamba_vmr.model.encoders.hub import Model
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.encoders import picture_encoder
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.pipeline import calibrate
from mamba_vmr.tasks.priors import cogvideox as module
from mamba_vmr.tasks.priors.cogvideox import CogVideoX, Shape, load_pipeline
from mamba_vmr.tasks.priors.profiles import profiles
from mamba_vmr.tasks.priors.render import Render
from mamba_vmr.tasks.priors.speedups import Fp8Linear, use_fp8
from mamba_vmr.tasks.priors.stills import _parts
from support.projects import computed
from support.renderers import SCHEDULER, cogvideox_parts, save_cogvideox

PROMPTS, SEEDS = ["a dog runs", "rain falls on a roof", "she waves"], [1, 2, 3]


def renderer(folder, profile="exact", steps=4, adapter=None, batch=None, device="cpu"):
    return CogVideoX(
        load_pipeline(Model(str(folder)), adapter, device), profiles()[profile], Shape(steps=steps), device, batch
    )


def stage(folder, encoder=None, **prior):
    encoder = {"model": str(encoder)} if encoder else {}
    settings = Settings(dataset={"name": "test"}, prior=prior, encoder=encoder, run={"device": "cpu"})
    return Render(settings, Workspace(folder / "none"))


def clips(renderer):
    return torch.stack(list(renderer.render(PROMPTS, SEEDS))).clamp(0, 1).cpu()


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))],
)
@pytest.mark.parametrize("is_5b", [False, True])
def test_exact_equals_the_stock_pipeline_whatever_the_batch(tmp_path, is_5b, device):
    folder = save_cogvideox(tmp_path, rotary=is_5b)
    stock = load_pipeline(Model(str(folder)), None, device).to(device)
    options = {"num_inference_steps": 4, "use_dynamic_cfg": is_5b, "output_type": "pt"}
    alone = [
        stock(p, generator=torch.Generator().manual_seed(s), **options).frames
        for p, s in zip(PROMPTS, SEEDS, strict=True)
    ]
    expected = torch.cat(alone).permute(0, 1, 3, 4, 2).float().cpu()
    for batch in (1, 3):
        torch.testing.assert_close(
            clips(renderer(folder, batch=batch, device=device)), expected, atol=2e-4 if device == "cpu" else 0.1, rtol=0
        )


@pytest.mark.parametrize(
    ("profile", "passes", "size"), [("exact", 100, (32, 48)), ("fast", 31, (32, 48)), ("draft", 4, (32, 32))]
)
def test_each_profile_makes_the_passes_that_it_claims_at_the_models_size(cogvideox, profile, passes, size):
    made, counted, encoded = renderer(cogvideox, profile, 50), [], []
    made.blocks.blocks[0].register_forward_hook(lambda _, __, output: counted.append(output[0].shape[:2]))
    made.pipeline.text_encoder.register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    assert clips(made).shape == (3, 9, *size, 3)
    assert sum(batch for batch, _ in counted) == 3 * passes == 3 * profiles()[profile].passes(50) and encoded == [4]
    assert {tokens for _, tokens in counted} == {3 * 2 * 3}, "every profile denoises the model's whole frame"


def test_draft_merges_its_adapter_and_steps_as_ddim_does(cogvideox, adapter):
    assert not torch.allclose(
        clips(renderer(cogvideox, "draft", adapter=next(adapter.glob("*.safetensors")))),
        clips(renderer(cogvideox, "draft")),
    )
    scheduler = CogVideoXDDIMScheduler(**SCHEDULER, clip_sample=False)
    scheduler.set_timesteps(4)
    velocity, latents = torch.randn(2, 5, dtype=torch.float64)
    for timesteps in ([999, 749], [499, 249], [249]):
        expected = scheduler.step(velocity, timesteps[0], latents).prev_sample
        torch.testing.assert_close(module._ddim_step(scheduler.alphas_cumprod, velocity, latents, timesteps), expected)


def test_a_downloaded_adapter_loads_offline(cogvideox, adapter, tmp_path, monkeypatch):
    repository = tmp_path / "models--lab--adapter"
    shutil.copytree(adapter, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    encoder = picture_encoder(stage(tmp_path).settings).folder
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    own = {"source": "cogvideox", "model": str(cogvideox), "profile": "draft"}
    stages = (stage(tmp_path, encoder, **own, adapter=name) for name in ("lab/adapter", str(adapter)))
    named, local = (clips(render.renderer()) for render in stages)
    assert torch.equal(named, local)


def test_blocks_stay_compiled_for_every_size_of_batch(cogvideox):
    made, graphs = renderer(cogvideox, steps=1), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for block in made.blocks.blocks:
        block.compile(dynamic=False, backend=backend)
    made.on_gpu = True
    for made.batch in range(1, 10):
        made._denoise(made._embed(["a"] * made.batch), range(made.batch))
    assert len(graphs) == 9


def test_running_out_of_memory_shrinks_the_batch_and_keeps_denoised_latents(cogvideox, monkeypatch):
    expected, made, denoised = clips(renderer(cogvideox)), renderer(cogvideox, batch=4), []
    denoise, decode = made._denoise, made._decode

    def small_card(prompts, seeds):
        if len(seeds) > 1:
            raise torch.OutOfMemoryError
        denoised.extend(seeds)
        return denoise(prompts, seeds)

    def only_tiled(latents):
        if not made.pipeline.vae.use_tiling:
            raise torch.OutOfMemoryError
        return decode(latents)

    monkeypatch.setattr(made, "_denoise", small_card)
    monkeypatch.setattr(made, "_decode", only_tiled)
    torch.testing.assert_close(clips(made), expected, atol=2e-4, rtol=0)
    assert denoised == SEEDS


def card_for(monkeypatch, pipeline, most_parts):
    """Stands in for a GPU that holds only so many of T5 and the transformer at once. Returns those that it holds."""
    held = set()

    def move(name, device):
        if isinstance(device, str):  # The renderer names the host as text, and its own device as a `torch.device`.
            held.discard(name)
        elif len(held | {name}) > most_parts:
            raise torch.OutOfMemoryError
        else:
            held.add(name)

    for name in ("text_encoder", "transformer"):
        monkeypatch.setattr(getattr(pipeline, name), "to", functools.partial(move, name))
    return held


def test_on_a_card_that_cannot_hold_both_t5_and_the_transformer_take_turns(cogvideox, monkeypatch):
    expected, pipeline = clips(renderer(cogvideox)), load_pipeline(Model(str(cogvideox)), None, "cpu")
    held = card_for(monkeypatch, pipeline, most_parts=1)
    made = CogVideoX(pipeline, profiles()["exact"], Shape(steps=4), "cpu")
    seen = []
    for part in (pipeline.text_encoder, pipeline.transformer):
        part.register_forward_hook(lambda module, *_: seen.append((module is pipeline.transformer, *held)))
    for _ in range(2):
        torch.testing.assert_close(clips(made), expected, atol=2e-4, rtol=0)
    assert set(seen) == {(False, "text_encoder"), (True, "transformer")}


def test_a_card_that_holds_neither_is_told_what_it_needs(cogvideox, monkeypatch):
    pipeline = load_pipeline(Model(str(cogvideox)), None, "cpu")
    card_for(monkeypatch, pipeline, most_parts=0)
    with pytest.raises(UserError, match=r"too little GPU memory.*needs 0\.0 GiB for the text encoder"):
        CogVideoX(pipeline, profiles()["exact"], Shape(steps=4), "cpu")


def test_draft_keeps_the_sides_for_an_encoder_that_sees_them(cogvideox, adapter, tmp_path):
    """As SigLIP 2 does, this encoder squashes the whole frame. For CLIP, the key of release 0.2 stays."""
    config = {"model_cfg": {"embed_dim": 8, "vision_cfg": {}}, "preprocess_cfg": {"resize_mode": "squash"}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    (tmp_path / "open_clip_model.safetensors").touch()
    draft = {"source": "cogvideox", "profile": "draft", "model": str(cogvideox), "adapter": str(adapter)}
    squashing, cropping = stage(tmp_path, tmp_path, **draft), stage(tmp_path, **draft)
    assert clips(squashing.renderer()).shape[2:4] == (32, 48) and clips(cropping.renderer()).shape[2:4] == (32, 32)
    assert squashing.variant != cropping.variant
    assert stage(tmp_path, source="cogvideox", profile="draft").variant == "6dc6bbe49d932cf07d346c2047857416"


def test_overwriting_an_adapter_that_a_relative_path_names_changes_the_key(fresh, adapter, monkeypatch):
    monkeypatch.chdir(fresh.folder)
    file = Path(shutil.copy(next(adapter.glob("*.safetensors")), "mine.safetensors"))

    def variant():
        settings = fresh.settings("prior.source=cogvideox", "prior.profile=draft", f"prior.adapter={file}")
        return Render(settings, fresh.workspace).variant

    before = variant()
    assert variant() == before
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert variant() != before


def test_fp8_layers_are_close_and_independent_of_the_batch(cogvideox):
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(64, 32), torch.randn(2, 16, 64) * torch.tensor([1.0, 500.0])[:, None, None]
    assert torch.cosine_similarity(Fp8Linear(linear)(x), linear(x), 2).min() > 0.995
    assert torch.equal(Fp8Linear(linear)(x)[:1], Fp8Linear(linear)(x[:1]))
    made = renderer(cogvideox)
    use_fp8(made.blocks)
    assert sum(isinstance(layer, Fp8Linear) for layer in made.blocks.modules()) == 8
    assert (clips(made) - clips(renderer(cogvideox))).abs().mean() < 0.03


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_fp8_blocks_compile_and_stay_close_to_half_precision(cogvideox):
    torch._dynamo.utils.counters.clear()
    made, plain = renderer(cogvideox, "draft", device="cuda"), renderer(cogvideox, device="cuda")
    plain.profile = made.profile
    assert (clips(made) - clips(plain)).abs().mean() < 0.03
    frames = torch._dynamo.utils.counters["frames"]
    assert frames["ok"] == frames["total"] > 0
    has_fp8 = torch.cuda.get_device_capability() >= (8, 9)
    assert any(isinstance(layer, Fp8Linear) for layer in made.blocks.modules()) == has_fp8


@pytest.mark.parametrize(("is_5b", "dtype"), [(False, torch.float16), (True, torch.bfloat16)])
def test_the_data_type_follows_the_model(tmp_path, is_5b, dtype):
    for_a_gpu = load_pipeline(Model(str(save_cogvideox(tmp_path, rotary=is_5b))), None, "cuda")
    assert {part.dtype for part in (for_a_gpu.transformer, for_a_gpu.vae, for_a_gpu.text_encoder)} == {dtype}


def test_exact_and_fast_keep_the_keys_of_format_1_and_the_small_drafts_are_not_reused(tmp_path):
    variants = {name: stage(tmp_path, source="cogvideox", profile=name).variant for name in profiles()}
    assert (variants["exact"], variants["fast"]) == (
        "7c17131db328c8fc84a1e76ba94da5ec",
        "cfcfedeeac9f1c68ba025dbfc5f1c30c",
    )
    assert variants["draft"] != "a7ce34f1be1306afb843e927c4adc343"


def test_a_size_that_the_model_does_not_support_is_refused_before_any_work(fresh, rendered, tmp_path):
    with pytest.raises(UserError, match="CogVideoX-2b renders only at 720 x 480"):
        stage(tmp_path, source="cogvideox", width=480, height=320).check()
    with pytest.raises(UserError, match="renders only at 48 x 32"):
        fresh.run(*rendered, "prior.height=16")
    assert not fresh.location.exists()
    assert fresh.run(*rendered, "prior.height=32", "prior.width=48", until="render", limit=1).status == "complete"


def test_sdxl_reads_the_whole_of_a_long_prompt(tmp_path, stills):
    still = stage(tmp_path, source="image", image_model=stills[0].partition("=")[2], steps=2, height=16, width=16)
    still, story = still.renderer(), "A woman walks in, and hands him a coffee. " * 20
    first, second = still.render([story + "A dog barks.", story + "It starts to rain."], [1, 1])
    assert not torch.equal(first, second)
    for prompt in (story, "犬が走る" * 40):
        parts = list(_parts(prompt, still.pipeline.tokenizer))
        assert "".join("".join(parts).split()) == "".join(prompt.split())
        assert max(len(still.pipeline.tokenizer(part).input_ids) for part in parts) <= 77


@pytest.mark.parametrize("value", [0.0, float("nan")])
def test_a_blank_or_non_finite_clip_is_never_stored(fresh, rendered, monkeypatch, value):
    monkeypatch.setattr(CogVideoX, "_decode", lambda *_: torch.full((9, 16, 16, 3), value))
    summary = fresh.run(*rendered, until="embed-priors", limit=1)
    assert summary.status == "failed" and summary.failures[0].reason == "blank render"
    assert not list(fresh.location.rglob("*.mp4"))


def test_only_changed_prompts_and_deleted_clips_are_rendered_again(fresh, rendered):
    (prompts := fresh.folder / "prompts").mkdir()
    settings = [*rendered, f"language.prompts={prompts}"]
    first = computed(fresh.run(*settings, until="embed-priors"))
    assert first["render"] == len(set(fresh.sql("SELECT prompt FROM prompts"))) < len(fresh.sql("FROM priors"))
    (prompts / "narrative.txt").write_text("$events $dialogue $dialogue")
    spoken = len(set(fresh.sql("SELECT prompt FROM prompts WHERE prompt LIKE '%Someone says%'")))
    assert 0 < spoken < first["render"]
    assert computed(fresh.run(*settings, until="embed-priors")) == {
        "fuse": first["fuse"],
        "render": spoken,
        "embed-priors": spoken,
    }
    clip = Path(fresh.sql("SELECT path FROM priors")[0][0])
    clip.unlink()
    assert computed(fresh.run(*settings, until="embed-priors")) == {"render": 1}
    with av.open(str(clip)) as container:
        assert [(f.height, f.width) for f in container.decode(video=0)] == [(32, 48)] * 9


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_rendering_is_refused_before_any_work(fresh):
    with pytest.raises(UserError, match=r"needs a GPU.*prior\.source=storyboard"):
        fresh.run("prior.source=cogvideox")
    assert not fresh.location.exists()


def test_calibrate_compares_profiles_and_plan_learns_the_speed(fresh, rendered):
    rows = {
        row["profile"]: row
        for row in json.loads(fresh.command("calibrate", "--queries", 2, "--json", set=rendered).stdout)
    }
    assert list(rows) == ["exact", "exact, another seed", "fast", "draft"]
    assert rows["exact"]["agreement"] == 1 and 0 < rows["draft"]["agreement"] < 1
    assert rows["exact"]["samples"] == 1 and -1 <= rows["draft"]["pooled_agreement"] <= 1
    render = next(estimate for estimate in fresh.pipeline(*rendered).plan() if estimate.stage == "render")
    assert render.seconds == pytest.approx(render.to_compute * rows["exact"]["seconds_per_clip"], abs=0.1)


def test_profiles_are_compared_at_equal_cost(fresh, rendered, monkeypatch):
    """Here a clip of `draft` is said to take a third of the time of one of `exact`."""
    render = calibrate._render

    def timed(settings, *rest):
        return dataclasses.replace(
            render(settings, *rest), seconds_per_clip=1 + 2 * (settings.prior.profile == "exact")
        )

    monkeypatch.setattr(calibrate, "_render", timed)
    settings = [*rendered, "prior.vectors=1", "language.match_subtitles=false"]
    exact, _, draft = calibrate.calibrate(fresh.settings(*settings), fresh.workspace, 2, ["draft"], Observer())
    assert (exact.samples, draft.samples) == (1, 3)
    assert len(list(fresh.location.glob("media/renders/*/*.mp4"))) == 2 * (1 + 1 + 3)

    assert calibrate.equal_cost(fresh.pipeline()) == []
    (line,) = calibrate.equal_cost(fresh.pipeline("prior.source=cogvideox", "prior.samples=2"))
    assert line.startswith("prior.samples=2 of `exact` costs as much as 6 of `fast` or 30 of `draft` (by estimate")


def test_pooled_agreement_ignores_the_scene_and_grows_with_the_samples():
    random = np.random.default_rng(0)
    meanings = random.normal(size=(20, 256))

    def rendered(samples):
        scene = 10 * random.normal(size=256)
        noise = random.normal(size=(20, samples, 1, 256))
        return calibrate.Rendered(1.0, {str(n): list(scene + meanings[n] + noise[n]) for n in range(20)})

    # With noise as strong as the meaning, the expected cosine is 1 / sqrt(2 * (1 + 1 / samples)).
    for samples in (1, 8):
        expected = (2 * (1 + 1 / samples)) ** -0.5
        assert calibrate._pooled_agreement(rendered(samples), rendered(1)) == pytest.approx(expected, abs=0.03)


def test_the_gpu_benchmark_runs_at_a_tiny_size(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.render import compare

    assert list(compare(cogvideox_parts(), Shape(steps=2), "cpu")) == ["stock", "exact", "fast", "draft"]
