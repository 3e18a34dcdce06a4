import errno

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.model.retrieval import nearest, sketch
from mamba_vmr.model.retrieval.nearest import TrackVectors


@given(st.integers(0, 70), st.sampled_from([1, 7, 384, 768]), st.integers(0, 2**32))
def test_a_rows_product_is_exact_and_does_not_depend_on_its_neighbours(rows, width, seed):
    random = np.random.default_rng(seed)
    matrix, vector = (random.normal(0, width**-0.5, shape).astype(np.float16) for shape in ((rows, width), width))
    matrix.flags.writeable = False
    products = nearest.dot(matrix, vector.astype(np.float32))
    np.testing.assert_allclose(products, matrix.astype(float) @ vector.astype(float), atol=1e-6)
    assert products.tolist() == [nearest.dot(row[None], vector)[0] for row in matrix]


@pytest.fixture
def small_parts(monkeypatch):
    pytest.importorskip("faiss")
    for name, value in {"FEWEST_ROWS": 1000, "PART_ROWS": 4096, "TRAINING_ROWS": 1024}.items():
        monkeypatch.setattr(sketch, name, value)
    monkeypatch.setattr(nearest, "FEWEST_READS", 64)


@pytest.fixture
def one_video(tmp_path, small_parts):
    """The arguments of `sketch_of`."""
    matrix = np.random.default_rng(0).normal(size=(4096, 64)).astype(np.float16)
    matrix.tofile(tmp_path / "vectors")
    return tmp_path / "vectors", matrix.ravel(), np.array([[0, *matrix.shape]])


@pytest.mark.parametrize("kept_share", [0, 0.01, 0.999])
def test_a_truncated_sketch_is_rebuilt(tmp_path, one_video, kept_share):
    sketch.sketch_of(*one_video)
    (part,) = tmp_path.glob("*.faiss")
    whole = part.read_bytes()
    part.write_bytes(whole[: int(kept_share * len(whole))])
    rebuilt = sketch.sketch_of(*one_video)
    assert part.stat().st_size == len(whole)
    assert 7 in rebuilt.candidates(rebuilt.matrix[7], 10, np.full(512, 255, np.uint8))


def test_a_sketch_that_cannot_be_stored_leaves_nothing_and_the_search_is_exact(tmp_path, one_video, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sketch.platform, "replace", fail)
    assert sketch.sketch_of(*one_video) is None
    assert [file.name for file in tmp_path.iterdir()] == ["vectors"]


@pytest.mark.parametrize("filtered", [False, True])
def test_the_sketched_first_pass_gives_what_the_exact_one_does(tmp_path, monkeypatch, small_parts, filtered):
    random, width = np.random.default_rng(0), 64
    counts = random.integers(1, 200, 200)
    matrix = (random.normal(size=(counts.sum(), width)) + 1).astype(np.float16)
    places = np.c_[(counts.cumsum() - counts) * width, counts, np.full(200, width)]
    places = random.permutation(places)[:180]  # The file also holds videos that have left the library.
    blanks = np.array([(video, row) for video in range(0, 180, 2) for row in range(0, places[video, 1], 3)])
    within = random.random(180) < 0.8 if filtered else None
    matrix.tofile(tmp_path / "vectors")
    sketched = sketch.sketch_of(tmp_path / "vectors", matrix.ravel(), places)
    exact, quick = (TrackVectors(matrix.ravel(), places, blanks, choice) for choice in (None, sketched))
    offers, candidates = [], sketched.candidates
    monkeypatch.setattr(sketched, "candidates", lambda *given: offers.append(given) or candidates(*given))
    for query in random.normal(size=(10, width)):
        found, expected = (track.nearest(query, 5, within) for track in (quick, exact))
        assert [peak[:2] for peak in found] == [peak[:2] for peak in expected]
    assert len(offers) == 10 and len(list(tmp_path.glob("*.faiss"))) == len(matrix) // 4096
