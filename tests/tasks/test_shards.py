import os
import shutil
import time
from typing import NamedTuple

import pytest
from mamba_vmr.base.errors import RowError
from mamba_vmr.storage import views
from mamba_vmr.storage.tables import Table
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import residents, runner
from mamba_vmr.tasks.engine.settings import DatasetSettings, Settings
from mamba_vmr.tasks.engine.stage import Stage, each
from mamba_vmr.tasks.pipeline import graph


class Text(NamedTuple):
    text: str


class Toy(Stage):
    name, output, typical = "toy", Text, 0.01

    def identity(self):
        return self.workspace.location

    def typical_seconds(self):
        return self.typical

    def compute(self, rows):
        return each(lambda input: Text(self.work(input)), rows)

    def stored(self):
        """As another process would find it."""
        table = Table(self.workspace, self.name)
        return sorted(table.read(table.keys(), "text").values())

    def ensure(self, inputs, ask=lambda demand, input: demand.add("a row", input)):
        return runner.ensure(self, {input: input for input in inputs}, ask, runner.Observer())


@pytest.fixture
def toy(tmp_path):
    (workspace := Workspace(tmp_path / "workspace")).create()
    yield Toy(Settings(dataset=DatasetSettings(name="toy")), workspace)
    residents.release()


@pytest.fixture
def spend(monkeypatch):
    """Moves a clock that otherwise stands still."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.mark.parametrize(
    ("times", "every_s", "most_rows"),
    [([3] * 30, 20, 6), ([45, 0, 0] * 4, 20, 0), ([0] * 5, 0, 0), ([25] + [0] * 63, 20, 27)],
    ids=str,
)
def test_a_kill_would_lose_only_the_last_few_seconds(toy, spend, times, every_s, most_rows):
    at_risk, toy.commit_every_s, toy.typical = [], every_s, 10

    def work(number):
        at_risk.append(number - len(toy.stored()))
        spend(times[number])
        return str(number)

    toy.work = work
    toy.ensure(range(len(times)))
    assert most_rows - 1 <= max(at_risk) <= most_rows and len(toy.stored()) == len(times)


@pytest.mark.parametrize("result", ["blue", RowError("undecodable", "not a video")])
def test_nothing_is_stored_of_a_file_that_changed_after_it_was_hashed(toy, tmp_path, result):
    (video := tmp_path / "video").write_text("red")
    backup = shutil.copy(video, tmp_path / "backup")

    def replaced_meanwhile(path):
        path.write_text("blue")
        if isinstance(result, RowError):
            raise result
        return result

    toy.work = replaced_meanwhile
    _, failures = toy.ensure([video], toy.ask_for_file)
    assert (failures[video].reason, failures[video].permanent, toy.stored()) == ("changed", False, [])
    toy.work = lambda path: path.read_text()
    keys, _ = toy.ensure([video, backup], toy.ask_for_file)
    assert toy.cells(keys.values(), "text") == {keys[video]: "blue", keys[backup]: "red"}


@pytest.mark.parametrize(("content", "stored"), [("red", ["red"]), ("blue", [])])
def test_a_file_written_while_its_row_waits_counts_if_its_content_is_the_same(toy, tmp_path, content, stored):
    (video := tmp_path / "video").write_text("red")

    def ask(demand, path):
        key = toy.ask_for_file(demand, path)
        path.write_text(content)
        os.utime(path, (1, 1))
        return key

    toy.work = lambda path: path.read_text()
    toy.ensure([video], ask)
    assert toy.stored() == stored


def test_a_file_that_vanishes_is_tried_again_when_it_is_back(toy, tmp_path):
    (video := tmp_path / "video").write_text("red")

    def unplugged(path):
        path.rename(tmp_path / "away")
        raise RowError("undecodable", "no such file")

    toy.work = unplugged
    assert not toy.ensure([video], toy.ask_for_file)[1][video].permanent
    (tmp_path / "away").rename(video)
    toy.work = lambda path: path.read_text()
    assert toy.ensure([video], toy.ask_for_file)[1] == {} and toy.stored() == ["red"]


@pytest.mark.parametrize(("row_s", "imports_s"), [(0.01, 3), (45, 0)])
def test_start_up_is_not_stored_as_time_per_row(toy, spend, row_s, imports_s):
    def work(number):
        spend(imports_s * (number == 0))
        residents.resident("a family", "a model", lambda: spend(300))
        spend(row_s)
        return ""

    toy.work, toy.typical = work, row_s / 2
    toy.ensure(range(20))
    assert runner.seconds_per_row(toy) == pytest.approx(row_s)


def test_compiling_counts_as_start_up():
    import torch

    before = residents.startup_seconds()
    (doubled := torch.compile(lambda x: 2 * x, backend="eager"))(torch.ones(2))
    compiled = residents.startup_seconds()
    doubled(torch.ones(2))
    assert before < compiled == residents.startup_seconds()


def test_an_unsound_row_is_computed_again_and_the_new_one_wins_for_every_reader(toy):
    schemas = graph.schemas() | {"toy": toy.schema()}
    views.publish(toy.workspace, schemas)
    for bad, made in [(None, "bad"), ("bad", "worse"), ("worse", "good"), ("worse", "needless")]:
        toy.unsound = lambda keys, bad=bad: [key for key, text in toy.cells(keys, "text").items() if text == bad]
        toy.work = lambda _, made=made: made
        toy.ensure([1])
    for _ in range(2):
        assert toy.stored() == ["good"]
        assert views.query(toy.workspace, schemas, "SELECT text FROM rows_toy") == [{"text": "good"}]
        toy.table.merge_small(min_files=2)
    assert len(toy.table.files()) == 1


def test_a_row_whose_file_was_cut_short_is_made_again(toy):
    toy.files, made = lambda key: [f"media/{key}"], []

    def compute(rows):
        for row in rows:
            toy.workspace.write(f"media/{row.key}", b"whole")
            yield Text(made.append(row.input) or "")

    toy.compute = compute
    keys, _ = toy.ensure([1, 2])
    os.truncate(toy.workspace.path(f"media/{keys[2]}"), 3)
    toy.ensure([1, 2])
    toy.ensure([1, 2])
    assert made == [1, 2, 2]
