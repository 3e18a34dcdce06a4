"""Generators other than CogVideoX, several samples of each, and clips that were made elsewhere."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from mamba_vmr.base.errors import UserError
from mamba_vmr.media.write import to_mp4
from mamba_vmr.storage.collect import collect
from mamba_vmr.storage.tables import open_table
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.dataset import Dataset, Item, Query, Scope, Video
from mamba_vmr.tasks.engine.settings import PriorSettings, Settings
from mamba_vmr.tasks.pipeline.exchange import export_priors, import_priors
from mamba_vmr.tasks.priors.folder import ClipFolder, clip_name
from mamba_vmr.tasks.priors.pool_priors import load_priors, prior_keys
from mamba_vmr.tasks.priors.render import Render
from mamba_vmr.tasks.priors.samples import sample_keys
from mamba_vmr.tasks.priors.sources import check_searchable
from PIL import Image
from support.projects import Project, computed

SMALL = {"frames": 9, "height": 32, "width": 64, "steps": 2}
UNTRAINED = ("model.preset=zero-shot", "evaluation.corpus=false", "language.match_subtitles=false", "prior.vectors=2")


def render_stage(tmp_path, **prior):
    settings = Settings(dataset={"name": "test"}, prior=prior, run={"device": "cpu"})
    return Render(settings, Workspace(tmp_path / "none"))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.fixture
def small(built):
    """Three validation queries, whose videos are embedded."""
    file = built.folder / "val.jsonl"
    file.write_text("\n".join(file.read_text().splitlines()[:3]))
    built.config.write_text("\n".join(line for line in built.config.read_text().splitlines() if "train." not in line))
    return built


@pytest.mark.parametrize("model", ["wan", "ltx"])
def test_diffusers_renders_what_the_stock_pipeline_does(request, tmp_path, model):
    folder = str(request.getfixturevalue(model))
    stage = render_stage(tmp_path, source="diffusers", model=folder, guidance=3, **SMALL)
    stage.check()
    (clip,) = stage.renderer().render(["a dog runs"], [7])
    options = {"num_frames": 9, "height": 32, "width": 64, "num_inference_steps": 2, "guidance_scale": 3}
    stock = DiffusionPipeline.from_pretrained(folder)
    expected = stock(prompt="a dog runs", generator=torch.Generator().manual_seed(7), output_type="pt", **options)
    torch.testing.assert_close(clip, expected.frames[0].permute(0, 2, 3, 1))
    assert clip.shape == (9, 32, 64, 3)


def test_wan_runs_through_the_pipeline_with_two_samples(small, wan):
    settings = [f"prior.{key}={value}" for key, value in (SMALL | {"source": "diffusers", "model": wan}).items()]
    summary = small.run(*UNTRAINED, *settings, "prior.samples=2", "run.device=cpu", limit=2)
    assert summary.status == "complete" and summary.metrics
    clips = list(small.location.glob("media/renders/*/*.mp4"))
    assert len({clip.read_bytes() for clip in clips}) == 4
    with av.open(str(clips[0])) as container:
        assert [(frame.height, frame.width) for frame in container.decode(video=0)] == [(32, 64)] * 9


def test_a_model_of_another_kind_is_refused_in_one_line(tmp_path, wan, ltx, stills):
    image = stills[0].partition("=")[2]
    with pytest.raises(UserError, match=r"is a WanPipeline, not CogVideoX; set prior\.source=diffusers"):
        render_stage(tmp_path, source="cogvideox", model=str(wan)).check()
    with pytest.raises(UserError, match="StableDiffusionXLPipeline, which makes no video"):
        render_stage(tmp_path, source="diffusers", model=image).check()
    with pytest.raises(UserError, match="WanPipeline, which makes no image"):
        render_stage(tmp_path, source="image", image_model=str(wan)).check()
    with pytest.raises(UserError, match="not Stable Video Diffusion"):
        render_stage(tmp_path, source="svd", image_model=image, svd_model=str(wan)).check()
    with pytest.raises(UserError, match=r"lacks model_index\.json"):
        render_stage(tmp_path, source="diffusers", model=str(tmp_path)).check()
    with pytest.raises(UserError, match=r"cannot render with these .* divisible by 32"):
        list(render_stage(tmp_path, source="diffusers", model=str(ltx), height=48).renderer().render(["a"], [0]))


def test_more_samples_render_only_the_new_ones_and_are_pooled_without_what_all_clips_share(small, rendered):
    settings = [*UNTRAINED, *rendered]
    single = small.pipeline(*settings)
    assert computed(single.run())["render"] == 3
    several = small.pipeline(*settings, "prior.samples=3")
    assert computed(several.run()) == {"render": 6, "embed-priors": 6, "pool-priors": 3, "evaluate": 3}

    embedded, scopes = several.bound["embed-priors"], several.data.scopes
    keys = [sample_keys(embedded, scope, 3) for scope in scopes]
    assert [samples[0] for samples in keys] == list(prior_keys(single.bound).values())
    assert len(set(open_table(small.workspace, "render").read(several.bound["render"].rows, "seed").values())) == 9

    clips = np.array([[embedded.column("vectors")[key] for key in samples] for samples in keys], np.float32)
    differences = clips - clips.mean(axis=(0, 1, 2))
    plain = small.pipeline(*UNTRAINED)
    plain.run()
    storyboards = load_priors(small.workspace, list(prior_keys(plain.bound).values()))
    pooled = load_priors(small.workspace, list(prior_keys(several.bound).values()))
    assert {len(storyboard) for storyboard in storyboards} <= {1, 2}
    for prior, storyboard, frames in zip(pooled, storyboards, differences, strict=True):
        by_event = frames if len(storyboard) == 2 else frames.mean(axis=1, keepdims=True)
        np.testing.assert_allclose(prior, unit(storyboard + 0.1 * unit(by_event).sum(axis=0)), atol=2e-3)


def test_an_export_and_gc_keep_every_sample(small, rendered, tmp_path):
    settings = [*UNTRAINED, *rendered, "prior.samples=2"]
    small.run(*settings, until="embed-priors")
    collect(small.workspace, delete=True, renders=True, grace_s=0)
    assert small.sql("SELECT sample, count(*) FROM renders GROUP BY ALL ORDER BY 1") == [(0, 3), (1, 3)]
    export, other = Workspace(tmp_path / "export"), Project(small.folder, workspace=tmp_path / "other")
    export_priors(small.workspace, str(small.config), export, settings)
    import_priors(other.workspace, export)
    assert not {"render", "embed-priors"} & computed(other.run(*settings, until="embed-priors")).keys()


def write_clip(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(to_mp4(np.random.default_rng(seed).integers(0, 255, (4, 32, 32, 3), np.uint8), 8))


def test_exported_prompts_name_the_files_that_folder_reads_and_a_missing_one_fails_one_row(small):
    out, folder = small.folder / "prompts.jsonl", small.folder / "clips"
    small.command("export-prompts", "--out", out, set=[*UNTRAINED, "prior.samples=2"])
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    queries = {item.query.id: item.query.text for item in small.pipeline(*UNTRAINED).data.items}
    assert len({line["file"] for line in lines}) == len({line["seed"] for line in lines}) == 6
    assert all(queries[line["query_id"]][1:-1] in line["prompt"] for line in lines)

    for seed, line in enumerate(lines[:-1]):
        write_clip(folder / line["file"], seed)
    settings = [*UNTRAINED, "prior.source=folder", f"prior.folder={folder}", "prior.samples=2"]
    summary = small.run(*settings)
    assert [(failure.reason, failure.message) for failure in summary.failures] == [
        ("missing clip", f"prior.folder has no {lines[-1]['file']}")
    ]
    assert computed(summary)["evaluate"] == 3, "the query keeps its other sample"

    Image.new("RGB", (40, 30), "red").save((folder / lines[-1]["file"]).with_suffix(".png"))
    write_clip(folder / lines[0]["file"], 99)
    summary = small.run(*settings)
    assert summary.status == "complete" and computed(summary)["embed-priors"] == 2
    shutil.move(folder, small.folder / "moved")
    assert computed(small.run(*settings, f"prior.folder={small.folder / 'moved'}")) == {}


def test_a_folder_without_a_matching_clip_stops_before_any_work(fresh):
    with pytest.raises(UserError, match=r"needs prior\.folder"):
        fresh.run("prior.source=folder")
    with pytest.raises(UserError, match="clips is not a folder"):
        fresh.run("prior.source=folder", f"prior.folder={fresh.folder / 'clips'}")
    write_clip(fresh.folder / "clips/clip-0.mp4", 0)
    with pytest.raises(UserError, match=r"no clip of any query, such as train/.*\.mp4, and it has clip-0\.mp4"):
        fresh.run("prior.source=folder", f"prior.folder={fresh.folder / 'clips'}")
    assert not fresh.location.exists()


def test_a_clip_serves_only_its_own_query_and_subtitles_never_reach_the_corpus(tmp_path):
    video = Video("v")
    shared, other, alone = (Item(Query(id, "a"), split, video) for id, split in [(1, "train"), (1, "val"), (2, "val")])
    for name in ("1.mp4", "train/1+subtitles.mp4", "2.mp4"):
        write_clip(tmp_path / name, 0)
    folder = ClipFolder(tmp_path, Dataset(annotated=[shared, other, alone]))
    assert folder.find(Scope(shared, video), 0) == tmp_path / "train/1+subtitles.mp4"
    assert folder.find(Scope(shared), 0) is folder.find(Scope(other), 0) is folder.find(Scope(alone), 1) is None
    assert folder.find(Scope(alone, video), 0) == tmp_path / "2.mp4"

    ids = ["1", "1@1", "1+subtitles", "../1", "a/b", "a%2Fb", "1.5"]
    scopes = [Scope(Item(Query(id, "a"), "val", video), known) for id in ids for known in (None, video)]
    names = [clip_name(scope, sample) for scope in scopes for sample in (0, 1)]
    assert len(set(names)) == len(names) and {Path(name).parent for name in names} == {Path("val")}


@pytest.mark.parametrize(
    "prior",
    [{"source": source} for source in ("retrieved", "oracle", "shuffled", "folder")]
    + [{"source": "cogvideox", "samples": 2}],
)
def test_search_refuses_a_prior_that_needs_a_data_set(prior):
    with pytest.raises(UserError, match=rf"^search cannot make the prior `{prior['source']}`.*storyboard"):
        check_searchable(PriorSettings(**prior))
    check_searchable(PriorSettings(source="storyboard", samples=2))
