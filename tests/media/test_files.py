import os

import pytest
from mamba_vmr.media.files import VIDEO_SUFFIXES, entries, walk


def found(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return {path.relative_to(root).as_posix() for path in walk(root, VIDEO_SUFFIXES)}


@pytest.mark.parametrize(
    "folder",
    [
        "@eaDir/car.mp4",
        "#recycle",
        "$RECYCLE.BIN/S-1-5-21",
        "$Recycle.Bin",
        "@Recently-Snapshot/GMT+01_2024",
        "#snapshot",
        "@Recycle",
        ".Trash-1000/files",
        "Cut.fcpbundle/Day 1/Render Files",
        "Adobe Premiere Pro Video Previews",
    ],
)
def test_bins_snapshots_and_previews_are_left_out_unless_asked_for(tmp_path, folder):
    assert found(tmp_path, "trip/car.mp4", f"trip/{folder}/car.mp4", "recycle/a.mp4") == {
        "trip/car.mp4",
        "recycle/a.mp4",
    }
    assert found(tmp_path / "trip" / folder) == {"car.mp4"}


@pytest.mark.parametrize(
    ("original", "proxy"),
    [
        ("M4ROOT/CLIP/C0001.MP4", "M4ROOT/SUB/C0001S03.MP4"),
        ("XDROOT/Clip/A001C002_2401019X.MXF", "XDROOT/Sub/A001C002_2401019XS03.MP4"),
        ("day/A001.braw", "day/Proxy/A001.mov"),
        ("day/A001.mov", "day/Proxies/A001_Proxy.mp4"),
        ("A001.mov", "A001_proxy.mp4"),
        ("VID_20240101_120000_00_007.insv", "LRV_20240101_120000_11_007.insv"),
    ],
)
def test_a_proxy_is_left_out_only_where_its_original_is(tmp_path, original, proxy):
    assert found(tmp_path, proxy) == {proxy}
    assert found(tmp_path, original) == {original}


def test_cameras_formats_are_found_and_their_previews_are_not(tmp_path):
    wanted = {"MOV001.MOD", "MOV002.TOD", "a.insv", "tape.dv", "old.rmvb", "A001.R3D", "sub/dive.mp4"}
    assert found(tmp_path, *wanted, "GL010001.LRV", "DJI_0001.LRF", "._a.insv", "list.m3u8", "mp4") == wanted


def test_links_that_loop_or_lead_nowhere_and_a_vanished_folder_stop_nothing(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "self.mp4").symlink_to("self.mp4")
    (tmp_path / "gone.mp4").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert found(tmp_path, "b/a.mp4") == {"b/a.mp4"}
    errors = []
    assert not list(entries(tmp_path / "absent", VIDEO_SUFFIXES, errors.append))
    assert [error.filename for error in errors] == [str(tmp_path / "absent")]
