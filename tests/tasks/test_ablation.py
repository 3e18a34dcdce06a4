import pytest
from mamba_vmr.tasks.study.ablation import Ablation


def test_more_samples_cost_only_the_further_renders_even_before_any_prompt_is_written(fresh, rendered):
    full, four = Ablation(fresh.settings(*rendered), fresh.workspace, ["samples-4"], 1).costs
    assert full.render_hours > 0 and four.render_hours == pytest.approx(3 * full.render_hours, rel=0.01)


def test_without_subtitles_none_reach_the_prompts_the_model_or_the_answers(built):
    variant = Ablation(built.settings(), built.workspace, ["no-subtitles"], 1).variants["no-subtitles"]
    overrides = [f"dataset.{key}={str(value).lower()}" for key, value in variant.set["dataset"].items()]
    assert built.pipeline().bound["read-subtitles"].rows
    pipeline = built.pipeline(*overrides)
    assert not pipeline.bound["read-subtitles"].rows and not any(scope.video for scope in pipeline.data.scopes)
