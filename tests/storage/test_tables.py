import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.storage import arrow, views
from mamba_vmr.storage.keys import FileHashes
from mamba_vmr.storage.packed import packed
from mamba_vmr.storage.tables import Table, schema_of
from mamba_vmr.storage.workspace import Workspace, WorkspaceError
from mamba_vmr.tasks.pipeline import graph

SCHEMA = schema_of({"vectors": arrow.MATRIX})


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "it's [a] key=value folder")
    workspace.create()
    return workspace


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 4)), min_size=1))
def test_matrices_survive_parquet(shapes):
    cells = [np.arange(rows * width, dtype=np.float16).reshape(rows, width) for rows, width in shapes]
    stored = arrow.to_parquet(arrow.to_table([{"vectors": cell} for cell in cells], SCHEMA))
    table = arrow.from_parquet(io.BytesIO(stored))
    assert [cell.tolist() for cell in arrow.to_cells(table["vectors"].slice(1))] == [c.tolist() for c in cells[1:]]


def test_the_first_of_two_writers_wins_for_python_and_for_sql(workspace):
    views.publish(workspace, graph.schemas())
    for verbs in (1, 2):
        Table(workspace, "decompose").commit([{"key": "k", "verbs": verbs}], graph.schemas()["decompose"])
    table = Table(workspace, "decompose")
    table.add_file(pa.concat_tables(table.scan(["k"])))  # as in the middle of a merge
    assert table.read(["k"], "verbs") == {"k": 1}
    assert views.connect(workspace, graph.schemas()).sql("SELECT verbs FROM rows_decompose").fetchall() == [(1,)]


def test_a_reader_follows_rows_that_are_merged_while_it_reads(workspace):
    table = Table(workspace, "t")
    for key in "ab":
        table.commit([{"key": key, "vectors": np.ones((1, 2))}], SCHEMA)
    reading, old = Table(workspace, "t").scan("ab"), table.files()
    first = next(reading)
    table.add_file(pa.concat_tables(table.scan("ab")))
    for name in old:
        workspace.remove(f"tables/t/{name}")
    assert pa.concat_tables([first, *reading])["key"].to_pylist() == ["a", "b"]


def test_the_noted_index_notices_a_file_that_was_cut_or_deleted(workspace):
    table = Table(workspace, "t")
    for key in range(70):
        table.commit([{"key": str(key)}], SCHEMA)
    assert len(table.keys()) == 70 and table.tidy() == []
    cut, deleted = (f"tables/t/{name}" for name in list(table.files())[:2])
    workspace.write(cut, workspace.read(cut)[:100])
    workspace.remove(deleted)
    again = Table(workspace, "t")
    assert set(again.keys()) == set(map(str, range(2, 70))) and again.tidy() == [cut]


def test_the_mapped_copy_grows_and_mends_itself(workspace):
    table = Table(workspace, "t")
    table.commit([{"key": str(n), "vectors": np.full((n, 3), n)} for n in range(4)], SCHEMA)

    def read(keys):
        column = packed(table, {"vectors": "f2"}, keys)["vectors"]
        return [column[number].tolist() for number in range(len(keys))]

    assert read("1") == [[[1] * 3]] and read(["0", "3", None, "1"]) == [[], [[3] * 3] * 3, [], [[1] * 3]]
    (data,) = workspace.cache.glob("vectors/*/vectors.3")
    for torn in (data, data.with_name("directory")):
        torn.write_bytes(torn.read_bytes() + b"x")
    assert read("23") == [[[2] * 3] * 2, [[3] * 3] * 3]
    data.write_bytes(b"")
    assert read("2") == [[[2] * 3] * 2]
    with pytest.raises(KeyError):
        read("9")


def test_a_hash_follows_content_and_not_the_name(tmp_path):
    hashes, a, b = FileHashes(tmp_path / "memory"), tmp_path / "a", tmp_path / "b"
    a.write_text("one")
    b.write_text("one")
    assert hashes.of(a) == hashes.of(b)
    hashes.save()
    time.sleep(0.02)
    b.write_text("two")
    again = FileHashes(tmp_path / "memory")
    assert again.remembered(a) and not again.remembered(b) and again.of(a) != again.of(b)


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 99}')
    with pytest.raises(WorkspaceError, match="format 99"):
        Workspace(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["workspace.json"]


def test_a_folder_with_the_users_own_media_is_not_taken_over(tmp_path):
    (tmp_path / "media").mkdir()
    with pytest.raises(WorkspaceError, match="its own `media`"):
        Workspace(tmp_path)


def test_columns_that_older_files_lack_are_null_also_after_a_merge(workspace):
    schema = schema_of({"vectors": arrow.MATRIX, "later": arrow.MATRIX, "times": arrow.NUMBERS, "note": pa.string()})
    table, schemas, cell = Table(workspace, "t"), graph.schemas() | {"t": schema}, np.ones((1, 2))
    views.publish(workspace, schemas)
    table.commit([{"key": "old", "vectors": cell}], SCHEMA)
    table.commit([{"key": "new", "vectors": cell, "later": cell, "times": [1], "note": "cut"}, {"key": "bare"}], schema)
    for files in (2, 1):
        assert len(table.files()) == files
        for column in ("later", "times", "note"):
            cells = table.read(["old", "new", "bare"], column)
            assert {key: cell is None for key, cell in cells.items()} == {"old": True, "new": False, "bare": True}
        found = views.connect(workspace, schemas).sql("SELECT later, times, note FROM rows_t ORDER BY key").fetchall()
        assert found == [(None,) * 3, ([[1, 1]], [1], "cut"), (None,) * 3]
        table.merge_small(min_files=2)


def test_no_committed_row_is_ever_missing_while_others_commit_and_merge(workspace):
    committed = []

    def write(name):
        table = Table(workspace, "t")
        for number in range(40):
            table.commit([{"key": f"{name}{number}"}], SCHEMA)
            committed.append(f"{name}{number}")
            table.merge_small(min_files=4)

    with ThreadPoolExecutor() as pool:
        writers, reader = [pool.submit(write, name) for name in "ab"], Table(workspace, "t")
        while not all(writer.done() for writer in writers):
            wanted = set(committed)
            assert reader.read(wanted, "writer").keys() == wanted
    assert [writer.result() for writer in writers] == [None, None]
    assert len(Table(workspace, "t").keys()) == 80 and len(reader.files()) < 8


def test_no_thread_of_arrows_touches_a_python_file():
    """Such a thread aborts the process if it outlives the interpreter."""
    readers = set()

    class Watched(io.BytesIO):
        def read(self, *size):
            readers.add(threading.get_ident())
            return super().read(*size)

    table = pa.table({"a": range(100_000), "b": range(100_000)})
    assert arrow.from_parquet(Watched(arrow.to_parquet(table))) == table and readers == {threading.get_ident()}
