import numpy as np
import pyarrow as pa
import pytest
from mamba_vmr.model.retrieval.words import WordIndex
from mamba_vmr.storage.packed import Column
from mamba_vmr.tasks.retrieval import stored_words

VIDEOS = [
    [f"{word} number {line} in Zürich" for line in range(count)]
    for word, count in [("kayak", 5), ("Okonkwo", 0), ("walrus", 9), ("cross skulls", 7), ("E-4417", 6)]
]
QUERIES = ["kayak number 3", "walrus in zurich", "Kruskal", '"E 4417 number 5"', "number"]


@pytest.fixture
def split(monkeypatch):
    """Gains the number of lines each time that some are split into terms for a part."""
    counts, terms_by_line = [], stored_words.terms_by_line
    monkeypatch.setattr(stored_words, "PART_LINES", 4)
    monkeypatch.setattr(stored_words, "terms_by_line", lambda lines: counts.append(len(lines)) or terms_by_line(lines))
    return counts


def check(folder, videos, chosen, torn=b""):
    """The chosen videos' words, from a file of all of them, are those of their lines."""
    cells = ["".join(f"{line}\0" for line in lines).encode() for lines in videos]
    data, places = b"", []
    for cell in cells:
        places.append((len(data), len(cell), 1))
        data += cell + torn
    column = Column(np.frombuffer(data, np.uint8), np.array(places)[chosen], folder / "texts.1")
    loaded = stored_words.load_words(column, np.array([len(videos[video]) for video in chosen]))
    direct = WordIndex(pa.array([line for video in chosen for line in videos[video]]))
    for query in QUERIES:
        np.testing.assert_equal(loaded.match(query, by_sound=True), direct.match(query, by_sound=True))
    assert len(loaded.match("number").lines)


@pytest.mark.parametrize("chosen", [[0, 1, 2, 3, 4], [4, 0], [3, 1, 2, 3]])
@pytest.mark.parametrize("torn", [b"", "a writer was killed in Zü".encode()[:-1]])
def test_stored_words_are_those_of_the_chosen_videos(tmp_path, split, chosen, torn):
    check(tmp_path, VIDEOS, chosen, torn)
    split.clear()
    check(tmp_path, VIDEOS, chosen, torn)
    assert sum(split) < 4


def test_a_growing_library_splits_only_its_last_lines(tmp_path, split):
    check(tmp_path, VIDEOS[:4], [0, 1, 2, 3])
    split.clear()
    check(tmp_path, VIDEOS, [0, 1, 2, 3, 4])
    assert split == [4, 3]


def test_a_damaged_or_outdated_part_is_made_again(tmp_path, split):
    check(tmp_path, VIDEOS, [0, 2, 3, 4])
    files = sorted(tmp_path.iterdir())
    whole = [file.read_bytes() for file in files]
    files[0].write_bytes(whole[0].replace(b"kayak", b"canoe"))
    files[1].write_bytes(b"")
    files[2].write_bytes(whole[3])
    check(tmp_path, VIDEOS, [0, 2, 3, 4])
    assert [file.read_bytes() for file in files] == whole
    check(tmp_path, VIDEOS[::-1], [0, 1, 2, 4])


def test_words_are_found_where_nothing_can_be_stored(tmp_path, split):
    (tmp_path / "file").touch()
    check(tmp_path / "file", VIDEOS, [0, 2, 3, 4])
