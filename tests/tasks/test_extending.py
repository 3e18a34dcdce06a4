"""The examples in `docs/extending.md`, and what happens when they are broken or edited."""

import re
import sys
from pathlib import Path

import pytest
from mamba_vmr.base import parts
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.training.checkpoints import adopt_checkpoint
from support.projects import computed
from support.studies import ablate, report, study

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
BACKBONE, SOURCE, VARIANTS = (
    "model.backbone=dilated:Dilated",
    "prior.source=cards:Cards",
    "evaluation.variants=variants.toml",
)
QUICK = ("train.epochs=1", "evaluation.corpus=false", "prior.vectors=1")


@pytest.fixture
def project(built, monkeypatch):
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (built.folder / name).write_text(code)
    for split in ("train", "val"):
        file = built.folder / f"{split}.jsonl"
        file.write_text("\n".join(file.read_text().splitlines()[:2]))
    monkeypatch.chdir(built.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(parts, "_imported", {})
    yield built
    for module in ("dilated", "cards", "sizes"):
        sys.modules.pop(module, None)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def test_the_examples_run_as_variants_and_an_edit_reuses_no_row(project):
    Path("sizes.py").write_text("DILATION = 2")
    edit("dilated.py", "dilation=2", "dilation=DILATION")
    edit("dilated.py", "from torch", "from sizes import DILATION\nfrom torch")
    assert list(ablate(project, ["mine"], *QUICK, VARIANTS).runs) == ["full", "dilated", "cards"]
    assert "Dilated convolutions in place of Mamba" in report(project, *QUICK, VARIANTS).read_text()
    assert project.sql("SELECT count(*) FROM rows_embed_priors WHERE source = 'cards:Cards'") == [(4,)]
    assert computed(project.run(*QUICK, BACKBONE)) == computed(project.run(*QUICK, SOURCE)) == {}

    edit("sizes.py", "2", "3")
    edit("cards.py", '"white"', '"wheat"')
    assert [row["run"] for row in study(project, *QUICK, VARIANTS).stale] == ["dilated", "cards"]
    assert list(computed(project.run(*QUICK, SOURCE))) == ["render", "embed-priors", "train", "evaluate"]
    summary = project.run(*QUICK, BACKBONE)
    assert list(computed(summary)) == ["train", "evaluate"]
    _, model = adopt_checkpoint(Path(summary.checkpoint), project.settings(BACKBONE), project.workspace)
    assert model.members[0].backbone.layers[0].conv.dilation == (3,)


def test_a_source_that_asks_for_the_queries_gets_their_ids_and_a_clip_for_each(project):
    edit("cards.py", "prompts, seeds):", "prompts, seeds, queries):\n        CALLS.extend(zip(prompts, queries))")
    edit("cards.py", "class Cards", "CALLS = []\n\n\nclass Cards")
    project.edit_query("val", 0, query="A fish swims.")
    project.edit_query("val", 1, query="A fish swims.")
    settings = (*QUICK, SOURCE, "prior.samples=2", "language.match_subtitles=false")
    assert computed(project.run(*settings, until="render"))["render"] == 8
    (trial_prompt, _), *calls = sys.modules["cards"].CALLS
    assert f"`{trial_prompt}`" in PAGE
    items = project.pipeline(*settings).data.items
    expected = [(item.split, item.query.id, item.query.text, sample) for item in items for sample in (0, 1)]
    assert [(query.split, query.id, query.text, query.sample) for _, query in calls] == expected


@pytest.mark.parametrize(
    ("setting", "old", "new", "message"),
    [
        (BACKBONE, "from torch", "from tourch", "No module named 'tourch'"),
        (BACKBONE, "class Dilated", "class Other", "has no attribute 'Dilated'"),
        (BACKBONE, "x + self.conv(seen.mT).mT", "self.conv(seen.mT)", r"returned \(2, 32, 7\) for \(2, 7, 32\)"),
        (BACKBONE, "query, guide", "query", "TypeError"),
        (SOURCE, "def render(self, prompts, seeds):", "def render(self", "SyntaxError"),
        (SOURCE, "np.stack([card] * self.frames)", "np.array(card)", r"returned \(224, 224, 3\)"),
        (SOURCE, " / 255", "", "from 0 to 1"),
        (SOURCE, "in prompts:", "in prompts[1:]:", "0 clips for 1 prompts"),
    ],
)
def test_a_broken_part_stops_a_run_and_an_ablation_before_any_work(project, setting, old, new, message):
    edit(setting.partition("=")[2].partition(":")[0] + ".py", old, new)
    before = sorted(project.location.rglob("*.parquet"))
    for start in (lambda: project.run(setting), lambda: ablate(project, ["mine"], VARIANTS)):
        with pytest.raises(UserError, match=f"^{setting.replace('=', ' ')}: .*{message}.*$"):
            start()
    assert sorted(project.location.rglob("*.parquet")) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mine.wide]\nset = { model.wdith = 64 }", "variant wide: unknown setting model.wdith"),
        ("[mine.no-gate]\nset = {}", "variant no-gate: that name is taken"),
        ("[mine.wide]\nsets = {}", "variant wide: set: Field required"),
        ("[wide]\nset = { model.width = 64 }", r"under \[GROUP.NAME\]"),
    ],
)
def test_a_wrong_variant_is_named(project, text, message):
    Path("variants.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        ablate(project, [], VARIANTS)


def test_the_command_finds_a_part_in_the_current_folder_and_fails_in_one_line(project):
    edit("dilated.py", "x + self.conv(seen.mT).mT", "self.conv(seen.mT)")
    error = project.command("run", set=[BACKBONE], ok=False).stderr
    assert error.startswith("error: model.backbone dilated:Dilated: it returned") and error.count("\n") == 1
