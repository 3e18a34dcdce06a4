from types import SimpleNamespace

import numpy as np
import pytest
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import pieces


@pytest.fixture
def stage(tmp_path):
    settings = SimpleNamespace(dataset=SimpleNamespace(name="set"))
    return SimpleNamespace(workspace=Workspace(tmp_path / "workspace"), settings=settings, variant="v", on_share=None)


def producer(starts, stop_at=None):
    def produce(from_s):
        starts.append(from_s)
        for second in range(int(from_s), 6):
            if second == stop_at:
                raise KeyboardInterrupt
            yield second + 1.0, {"vectors": np.full((1, 2), second, np.float16), "texts": [f"line {second}"]}

    return produce


def test_an_interrupted_row_goes_on_where_it_stopped(stage, tmp_path):
    (file := tmp_path / "film").write_text("red")
    starts = []
    for stop_at in (2, 5):
        with pytest.raises(KeyboardInterrupt):
            pieces.in_pieces(stage, file, producer(starts, stop_at))
    found = pieces.in_pieces(stage, file, producer(starts))
    assert starts == [0, 2, 5] and [piece["texts"] for piece in found] == [[f"line {n}"] for n in range(6)]
    vectors = np.concatenate([piece["vectors"] for piece in found])
    assert vectors.dtype == np.float16 and vectors[:, 0].tolist() == [*range(6)]


def test_progress_is_on_disk_before_anything_ends_the_row(stage, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "SAVE_EVERY_S", -1)
    (file := tmp_path / "film").write_text("red")
    seen = []
    stage.on_share = lambda share: seen.append((share, len(pieces.saved_pieces(stage, file))))
    pieces.in_pieces(stage, file, producer([]), duration_s=6)
    assert seen == [(n / 6, n) for n in range(1, 7)]


def test_pieces_of_a_file_that_changed_are_not_used(stage, tmp_path):
    (file := tmp_path / "film").write_text("red")
    starts = []
    with pytest.raises(KeyboardInterrupt):
        pieces.in_pieces(stage, file, producer(starts, 3))
    file.write_text("blue")
    pieces.in_pieces(stage, file, producer(starts))
    assert starts == [0, 0]
