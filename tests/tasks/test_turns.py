"""Two runs at once. The first stops inside its first row until the second has said that it waits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mamba_vmr.base import platform
from mamba_vmr.tasks.engine import cards
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.language.decompose import Decompose
from support.projects import Project, computed

WHOLE = "language.decompose=false"


@pytest.fixture
def side_by_side(monkeypatch):
    def run(first, second):
        began, go_on, notes = threading.Event(), threading.Event(), []

        def compute(stage, rows):
            if not began.is_set():
                began.set()
                assert go_on.wait(60)
            return [stage.output([], 0) for _ in rows]

        class Waits(Observer):
            def note(self, message):
                notes.append(message)
                go_on.set()

        monkeypatch.setattr(Decompose, "compute", compute)
        with ThreadPoolExecutor() as pool:
            earlier = pool.submit(first.run)
            assert began.wait(60)
            later = second.run(observer=Waits())
            go_on.set()
            return computed(earlier.result()), computed(later), " ".join(notes)

    return run


def pipeline(project, *overrides):
    return project.pipeline(WHOLE, "run.device=cpu", *overrides, only="decompose")


def test_two_configs_compute_their_common_rows_once(fresh, side_by_side):
    first, second, notes = side_by_side(pipeline(fresh), pipeline(fresh, "train.seed=1"))
    assert first["decompose"] > 10 and second == {} and "working on the same rows" in notes


def test_configs_without_common_rows_do_not_wait_for_each_other(fresh, side_by_side):
    (other := fresh.folder / "other.txt").write_text("cartoon-00 1 2##someone sits\n")
    _, second, notes = side_by_side(pipeline(fresh), pipeline(fresh, "dataset.train=", f"dataset.val={other}"))
    assert second == {"decompose": 1} and not notes


@pytest.mark.parametrize(("others", "waits"), [(["b", "c"], True), (["c"], False)])
def test_runs_in_two_workspaces_take_turns_on_a_card(fresh, side_by_side, monkeypatch, tmp_path, others, waits):
    visible = iter([["a", "b"], others])
    monkeypatch.setattr(cards, "visible", lambda _: next(visible))
    monkeypatch.setattr(platform, "SHARED_FOLDER", tmp_path)
    first, second, notes = side_by_side(pipeline(fresh), pipeline(Project(fresh.folder, workspace=tmp_path / "w")))
    assert first == second and ("another run on GPU b" in notes) == waits
