"""Only a file's own faults are reported as the file's."""

import errno
import importlib.util

import av
import pytest
from mamba_vmr.media import decoding
from mamba_vmr.media.containers import open_video
from mamba_vmr.media.decord_frames import sample_with_decord
from mamba_vmr.media.frames import sample_video
from mamba_vmr.model.encoders.framing import Framing
from support.videos import encode

SQUARE = Framing(64, 64)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("blame") / "plain.mp4", "-metadata", "title=cafXX", frames=20)


def test_tags_that_are_not_utf_8_are_no_fault(video, tmp_path):
    old = tmp_path / "old.mp4"
    old.write_bytes(video.read_bytes().replace(b"cafXX", b"caf\xe9\xff"))
    with open_video(old) as container:
        assert container.metadata["title"].startswith("caf")
    assert len(list(sample_video(old, 1.0, SQUARE))) == 2


def test_a_full_disk_is_not_an_unreadable_video(video):
    with pytest.raises(OSError, match="No space"), open_video(video):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_part_that_ffmpeg_lacks_is_not_an_undecodable_video(video):
    with pytest.raises(av.error.ProtocolNotFoundError), open_video(video):
        av.open("no-such-protocol://clip", "r")


def test_a_bug_while_reading_packets_is_not_the_end_of_the_video(video, monkeypatch):
    monkeypatch.setattr(decoding, "packet_end", lambda _: [][0])
    with pytest.raises(IndexError):
        list(sample_video(video, 1.0, SQUARE))


@pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="needs decord")
def test_a_bug_in_decords_process_is_not_an_undecodable_video(video):
    with pytest.raises(RuntimeError, match="TypeError"):
        list(sample_with_decord(video, 1.0, None, 30))
