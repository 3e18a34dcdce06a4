import json

import pytest
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.study import tables
from mamba_vmr.tasks.study.report import TABLES
from support import studies
from support.studies import predict


def report(project, out):
    studies.report(project, out=out)


@pytest.mark.parametrize("write", [predict, report])
def test_no_input_is_replaced(fresh, write):
    (fresh.folder / "link").symlink_to("train.jsonl")
    (fresh.folder / "page.html").write_text("<!doctype html><title>Mine</title>")
    rival = {"qid": 0, "query": "x", "vid": "a", "pred_relevant_windows": [], "relevant_windows": [[1, 2]]}
    (fresh.folder / "rival.jsonl").write_text(json.dumps(rival, separators=(",", ":")) + "\n")
    subtitles = min(fresh.folder.rglob("*.srt"))
    for name in ("val.jsonl", "demo.toml", subtitles, "link", "page.html", "rival.jsonl", "videos"):
        with pytest.raises(UserError, match="exists and is not"):
            write(fresh, fresh.folder / name)
    with pytest.raises(UserError, match=r"val\.jsonl is not a folder"):
        write(fresh, fresh.folder / "val.jsonl/a/out")
    assert not fresh.location.exists()


def test_a_table_of_the_users_stops_the_report(built):
    (own := built.folder / "kitchen-training.csv").write_text("video,start,end,query\n")
    with pytest.raises(UserError, match=r"kitchen-training\.csv exists and is not a report's table"):
        report(built, built.folder / "kitchen.html")
    assert list(built.folder.glob("kitchen*")) == [own] and own.read_text() == "video,start,end,query\n"


def test_earlier_output_is_replaced_only_by_its_own_kind(built, tmp_path):
    built.edit_query("val", 0, qid="first", query='a "star" \\ a fish')
    built.workspace.write(tables.MEMORY_FILE, json.dumps({"device": "cpu", "curves": {"a": [[8, 0.1]]}}).encode())
    built.run()
    page, predictions = tmp_path / "report.html", tmp_path / "out.json"
    predictions.touch()
    for format in ("qvhighlights", "tvr", "qvhighlights"):
        predict(built, predictions, format)
        report(built, page)
    assert json.loads(predictions.read_text().splitlines()[0])["qid"] == "first"
    assert len(list(tmp_path.glob("report-*.csv"))) == len(TABLES)
    for write, out in ((predict, page), (report, predictions)):
        with pytest.raises(UserError, match="exists and is not"):
            write(built, out)


def test_our_output_is_the_users_once_it_is_edited(built):
    page, predictions = studies.report(built), predict(built, built.folder / "out.jsonl")
    for write, out, edited in (
        (predict, predictions, predictions),
        (report, page, page.with_name("report-results.csv")),
    ):
        edited.write_text(mine := edited.read_text() + "my own last line\n")
        with pytest.raises(UserError, match="exists and is not"):
            write(built, out)
        assert edited.read_text() == mine
