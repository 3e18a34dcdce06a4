import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.datasets.annotations import read_annotations
from mamba_vmr.tasks.datasets.names import NameIndex
from mamba_vmr.tasks.datasets.records import Query

TABLE = 'video,start,end,query\nkitchen,1.5,75,"Zoë enters, smiling"\nhall,0,4.25,a door shuts\n'
EXPECTED = [Query(0, "Zoë enters, smiling", "kitchen", ((1.5, 75),)), Query(1, "a door shuts", "hall", ((0, 4.25),))]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("annotations") / "labels.txt"

    def read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_annotations(file)

    return read


@pytest.mark.parametrize(
    ("file", "count", "first"),
    [
        ("tvr/tvr_val_release.jsonl", 10895, (90200, "friends_s01e03_seg02_clip_19", ((16.48, 33.87),))),
        ("tvr/tvr_test_public_release.jsonl", 200, (107711, None, ())),
        ("charades/val.txt", 389, (0, "AMT7R", ((4.3, 12.5),))),
        ("activitynet/val_1.json", 17505, (0, "v_uqiMw7tQ1Cc", ((0.28, 55.15),))),
        ("qvhighlights/highlight_val_release.jsonl", 1550, (2579, "NUsG9BgSes0_210.0_360.0", ((82, 150),))),
    ],
)
def test_published_files_are_read(data, file, count, first):
    queries = read_annotations(data / file)
    assert len(queries) == count and (queries[0].id, queries[0].video, queries[0].spans) == first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_reads_like_the_clean_file(read, encoding, line_end):
    assert read(TABLE.replace("\n", line_end), encoding) == EXPECTED
    lines = "kitchen 1.5 75##Zoë enters, smiling\n\nhall 0 4.25##a door shuts\n"
    assert read(lines.replace("\n", line_end), encoding) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "Video;Start;End;Query\nkitchen;1,5;75;Zoë enters, smiling\nhall;0;4,25;a door shuts",
        "sep=;\nMy labels;;;\n;;;\nVIDEO;START (s);END (s);QUERY\nkitchen;0:01,5;1:15;"
        "Zoë enters, smiling\n;;;\nhall;0;4,25;a door shuts\n",
        "query\tnotes\tvideo\tend\tstart\nZoë enters, smiling\tok\tkitchen\t00:01:15\t00:01.5\n"
        " a door shuts \t\thall\t4.25\t0\n",
        'video,start,end,query,\nkitchen,"1,5",75,"Zoë enters,\nsmiling",\nhall, 0, 4.25E+00, a door shuts,\n',
    ],
)
def test_spreadsheets_read_like_the_clean_file(read, text):
    assert read(text) == EXPECTED


def test_a_repeated_query_gets_several_true_spans(read):
    assert read(TABLE + "hall,9,12,a door shuts\n")[1].spans == ((0, 4.25), (9, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no queries"),
        ("a,b\n1,2\n", "nor a table with the header"),
        (TABLE + "hall,soon,5,x\n", r"labels.txt:4: `soon` is not a time"),
        (TABLE + "hall,1,5,he sits, then stands\n", r":4: more cells than the header"),
        (TABLE + 'hall,1,5,"he sits\nhall,6,7,he stands\n', r":4: a quote is never closed"),
        ("video;start;end;query\na;1.234;2.500;x\n", "may mark decimals or thousands"),
        ("video,start,end,query\na,01:23:00,01:40:00,x\n", "takes mm:ss for hours"),
        (TABLE + f"hall,1,5,{'x' * 3000}\n", "the limit is 2000"),
        ("id,video,start,end,query\n7,a,1,2,x\n7,b,1,2,y\n", "1 duplicate query ids, such as 7"),
        ("a 1 2##x\nb 1##y\n", r":2: expected `VIDEO start end##sentence`"),
        ('{"qid": 1, "query": "x", "vid": "a"}\n{"qid": 2, "query": "x"\n', ":2: not valid JSON"),
        ('{"qid": 1, "query": "x", "vid": "a"}\n{"qid": 2, "vid": "a"}\n', ":2: 'query' is missing"),
        ('{"desc_id": 1, "desc": " ", "vid_name": "a", "ts": [1, 2]}', "the query is empty"),
        ('{"desc_id": 1, "desc": "x", "vid_name": "a", "ts": [1]}', r"must be \[start, end\]"),
        ('{"v_a": {"timestamps": [[1, 2]], "sentences": []}}', "lists of one length"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


WORDS = st.text("abé \"',;#{}", min_size=1, max_size=12).map(lambda text: " ".join(f"q{text}".split()))
ROWS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6), WORDS), min_size=1, max_size=5)


@given(ROWS, st.sampled_from(",;\t"), st.sampled_from(".,"), st.booleans())
def test_every_format_gives_the_same_records(read, rows, delimiter, mark, as_clock):
    expected = [Query(n, text, f"v{n}", ((a / 100, b / 100),)) for n, (a, b, text) in enumerate(rows)]

    def time(hundredths):
        minutes, rest = divmod(hundredths, 6000)
        return (f"{minutes}:{rest / 100:05.2f}" if as_clock else f"{hundredths / 100:.2f}").replace(".", mark)

    cells = [(f"v{n}", time(a), time(b), text) for n, (a, b, text) in enumerate(rows)]
    csv.writer(table := io.StringIO(), delimiter=delimiter).writerows([("video", "start", "end", "query"), *cells])
    texts = [
        table.getvalue(),
        "\n".join(f"{q.video} {q.spans[0][0]} {q.spans[0][1]}##{q.text}" for q in expected),
        "\n".join(
            json.dumps({"qid": q.id, "query": q.text, "vid": q.video, "relevant_windows": q.spans}) for q in expected
        ),
        json.dumps(
            [{"desc_id": q.id, "desc": q.text, "vid_name": q.video, "ts": q.spans[0]} for q in expected], indent=1
        ),
        json.dumps({q.video: {"sentences": [q.text], "timestamps": q.spans} for q in expected}, indent=1),
    ]
    assert [read(text, "utf-8-sig") for text in texts] == [expected] * len(texts)


@pytest.mark.parametrize(
    ("annotated", "found"),
    [
        ("v_abc", "abc.mkv"),
        ("def", "day 1/v_def.MP4"),
        ("def.mp4", "day 1/v_def.MP4"),
        ("id_1.0_3.5", "id_1.0_3.5.npz"),
        ("b\\twin", "b/twin.mp4"),
        ("CAFÉ", "cafe\u0301.mov"),
        ("../../etc/passwd", None),
    ],
)
def test_videos_are_matched_however_they_are_named(annotated, found):
    names = ["abc.mkv", "day 1/v_def.MP4", "id_1.0_3.5.npz", "a/twin.mp4", "b/twin.mp4", "cafe\u0301.mov"]
    assert NameIndex(names).find(annotated) == found


def test_a_name_that_fits_two_videos_is_refused():
    with pytest.raises(UserError, match=r"a/twin\.mp4 or b/twin\.mp4"):
        NameIndex(["a/twin.mp4", "b/twin.mp4"]).find("twin")


def test_a_moment_after_its_videos_end_is_not_trained_on(built):
    def spans():
        (row,) = built.pipeline().bound["train"].rows.values()
        return [example.spans_s for example in row.input.train]

    before = spans()
    built.edit_query("train", 0, relevant_windows=[[1, 2], [4500, 8750]])
    built.edit_query("train", 1, relevant_windows=[[450, 875]])
    assert spans() == [[(1, 2)], *before[2:]]


def test_moments_after_their_videos_end_are_noted_once_the_durations_are_known(fresh):
    fresh.edit_query("train", 0, qid="ms", relevant_windows=[[1, 2], [4500, 8750]])
    fresh.edit_query("train", 1, relevant_windows=[[1, 875]])
    fresh.edit_query("val", 0, qid="frames", relevant_windows=[[450, 875]])
    fresh.run(only="embed-videos", limit=1)
    pipeline = fresh.pipeline(only="embed-videos")
    assert pipeline.notes == []
    pipeline.run()
    (note,) = pipeline.notes
    assert note.startswith("2 moments start after their video ends")
    assert "train query ms (4500 to 8750 s, in cartoon-" in note and "val query frames (450 to 875 s" in note
