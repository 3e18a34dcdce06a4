import numpy as np
import pytest
from mamba_vmr.model.retrieval import index, sketch
from mamba_vmr.model.retrieval.index import Track


@pytest.mark.parametrize("filtered", [False, True])
def test_the_sketched_first_pass_gives_what_the_exact_one_does(tmp_path, monkeypatch, filtered):
    for name, value in {"FEWEST_ROWS": 1000, "PART_ROWS": 4096, "TRAINING_ROWS": 1024}.items():
        monkeypatch.setattr(sketch, name, value)
    monkeypatch.setattr(index, "FEWEST_READS", 64)
    random, width = np.random.default_rng(0), 64
    counts = random.integers(1, 200, 200)
    matrix = (random.normal(size=(counts.sum(), width)) + 1).astype(np.float16)
    places = np.c_[(counts.cumsum() - counts) * width, counts, np.full(200, width)]
    places = random.permutation(places)[:180]  # The file also holds videos that have left the library.
    blanks = np.array([(video, row) for video in range(0, 180, 2) for row in range(0, places[video, 1], 3)])
    within = random.random(180) < 0.8 if filtered else None
    sketched = sketch.sketch_of(tmp_path / "vectors", matrix.ravel(), places)
    exact, quick = (Track(matrix.ravel(), places, int, blanks, own) for own in (None, sketched))
    offers, candidates = [], sketched.candidates
    monkeypatch.setattr(sketched, "candidates", lambda *given: offers.append(given) or candidates(*given))
    for query in random.normal(size=(10, width)):
        found, expected = (track.nearest(query, 5, within) for track in (quick, exact))
        assert [peak[:2] for peak in found] == [peak[:2] for peak in expected]
    assert len(offers) == 10 and len(list(tmp_path.glob("*.faiss"))) == len(matrix) // 4096
