import json
import re
from pathlib import Path

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine.config import load_settings
from mamba_vmr.tasks.engine.settings import Settings
from support.projects import command

DOCS = Path(__file__).parents[2] / "docs"


def test_help_imports_nothing_heavy():
    done = command("search", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--like" in done.stdout and "typer" in imported and not imported & {"torch", "numpy", "prefect", "pyarrow"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere.toml"], "nowhere.toml: no such file"),
        (["run", "tvr"], "tvr_train_release.jsonl does not exist"),
        (["run", "demo.toml", "--until", "polish"], "no stage is named polish"),
        (["run", "demo.toml", "--limit", "0"], "--limit"),
        (["predict", "demo.toml", "--out", "out.jsonl"], "not trained yet"),
        (["predict", "demo.toml", "--out", "val.jsonl"], "val.jsonl exists and is not a file of predictions"),
        (["report", "demo.toml", "--out", "demo.toml"], "demo.toml exists and is not a report"),
        (["report", "demo.toml"], "no results"),
        (["report", "demo.toml", "--out", "x.pdf"], "ends in .html, .tex or .md"),
        (["predict", "demo.toml", "--out", "out.jsonl", "--set", "prior.source=oracle"], "cannot predict"),
        (["diff"], "there is no workspace"),
        (["sql", "SELECT 1"], "there is no workspace"),
        (["score", "val.jsonl", "train.jsonl"], "neither TVR predictions"),
        (["search", " ", "videos"], "the query is empty"),
        (["search", "a cat", "empty"], "no videos in"),
        (["search", "a cat", "absent"], "absent: no such file or folder"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_is_written(fresh, arguments, message):
    (fresh.folder / "empty").mkdir()
    done = command(*arguments, cwd=fresh.folder, ok=False)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout and not fresh.location.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[dataset\n", "line 1"),
        ("[prior]\nseed = 1", "dataset: Field required"),
        ("[dataset]\nname = 'a'\n[prior]\nsorce = 'none'", "unknown setting prior.sorce; did you mean prior.source"),
        ("[dataset]\nname = 'a'\nfeatures = 'f'", "need `clip_seconds`"),
        (
            "[dataset]\nname = 'a'\n[language]\nthreshold = 2",
            "language.threshold: Input should be less than or equal to 1",
        ),
        ("[dataset]\nname = 'a'\n[language]\nurl = 'http://me:secret@host/v1'", "a key goes in MAMBA_VMR_API_KEY$"),
        ("[dataset]\nname = 'a'\n[model]\nwidth = 50", "must be a multiple of `head_dim`"),
    ],
)
def test_a_wrong_config_names_its_setting(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text, "utf-8-sig")
    with pytest.raises(UserError, match=message):
        load_settings(tmp_path / "c.toml")


@pytest.mark.parametrize(
    ("written", "override", "message"),
    [
        ("", "prior.sorce=none", "^--set: unknown setting prior.sorce"),
        ("", "train.epochs=many", "^--set: train.epochs: "),
        ("", "model.width=50", "^--set: model: `width`"),
        ("", "language.vllm_args=--name 'a", "^--set: language.vllm_args: No closing quotation"),
        ("[train]\nepochs = 0\npatience = 0", "train.epochs=1", "c.toml: train.patience: "),
    ],
)
def test_a_mistake_is_blamed_on_where_it_was_made(tmp_path, written, override, message):
    (tmp_path / "c.toml").write_text(f"[dataset]\nname = 'a'\n{written}")
    with pytest.raises(UserError, match=message):
        load_settings(tmp_path / "c.toml", [override])


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("evaluation.splits", "val", ("val",)),
        ("evaluation.splits", "train, val", ("train", "val")),
        ("evaluation.splits", "[train,val]", ("train", "val")),
        ("evaluation.splits", '["test"]', ("test",)),
        ("dataset.extract_subtitles", "speech,text", ("speech", "text")),
        ("language.vllm_args", "--seed 1 --name 'a b'", ("--seed", "1", "--name", "a b")),
        ("prior.revision", "1234e56", "1234e56"),
    ],
)
def test_an_override_needs_no_quotes_or_brackets(key, text, value):
    section, name = key.split(".")
    assert getattr(getattr(load_settings("tvr", [f"{key}={text}"]), section), name) == value


def test_paths_are_relative_to_the_config_and_shipped_ones_to_the_data_folder(fresh, monkeypatch):
    monkeypatch.setenv("MAMBA_VMR_DATA", "/data")
    assert fresh.settings().dataset.videos == fresh.folder / "videos"
    shipped = load_settings("tvr-paper")
    assert (shipped.dataset.videos, shipped.model.preset, shipped.prior.source) == (
        Path("/data/tvr/frames"),
        "paper",
        "cogvideox",
    )


def test_sql_prints_rows_and_keeps_escape_codes_from_the_terminal(built):
    statement = "SELECT count(*) AS n, chr(27) || '[2J' AS text, 'nan'::DOUBLE AS odd FROM queries"
    assert json.loads(command("sql", statement, "--json", cwd=built.folder).stdout) == [
        {"n": 28, "text": "\x1b[2J", "odd": None}
    ]
    assert "\\x1b[2J" in command("sql", statement, cwd=built.folder).stdout
    assert "nothing does not exist" in command("sql", "FROM nothing", cwd=built.folder, ok=False).stderr


def test_priors_are_exported_by_config_or_by_name_and_the_names_are_listed(built):
    def export(*arguments, ok=True):
        return command("export-priors", *arguments, "--json", cwd=built.folder, ok=ok)

    def priors(*arguments):
        return json.loads(export(*arguments).stdout)[-1]["rows"]

    built.run("prior.source=none", until="embed-priors")
    assert priors("demo.toml", "a", "--set", "train.epochs=9") > 0
    assert priors("demo", "b") == priors("demo.toml", "c", "--set", "prior.source=none") == 0
    for arguments in (["kitchen", "d"], ["demo.toml", "d", "--set", "prior.seed=1"]):
        assert "it has those of the data sets demo" in export(*arguments, ok=False).stderr
    assert not (built.folder / "d").exists()


def test_the_docs_name_every_setting_and_their_sql_runs(built):
    page = (DOCS / "configuration.md").read_text()
    assert [
        key
        for field in Settings.model_fields.values()
        for key in field.annotation.model_fields
        if f"`{key}`" not in page
    ] == []
    statements = re.findall(r"```sql\n(.*?)```", (DOCS / "tables.md").read_text(), re.DOTALL)
    assert len([built.sql(statement) for statement in statements]) >= 4
