"""The stage, with an encoder whose vector is the picture itself."""

import random

import numpy as np
import pytest
from mamba_vmr.base.errors import RowError
from mamba_vmr.media.clips import thumbnail, write_clip
from mamba_vmr.media.probe import describe
from mamba_vmr.model.encoders.framing import Framing
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine import pieces
from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.engine.runner import Observer, ensure
from mamba_vmr.tasks.engine.settings import DatasetSettings, Settings
from mamba_vmr.tasks.video import embed, embed_videos
from PIL import Image
from support.videos import encode, ffmpeg, number, scene, write

H264 = ["-c:v", "libx264", "-preset", "veryfast", "-g", 20]


class Pixels:
    prepare, encoded = Framing(32, 32), 0

    def embed_images(self, images, precision):
        self.encoded += len(images)
        return images.reshape(len(images), -1)


@pytest.fixture
def encoder(monkeypatch):
    monkeypatch.setattr(embed_videos, "picture_encoder", lambda *_: pixels)
    return (pixels := Pixels())


@pytest.fixture
def stage(tmp_path, encoder):
    (workspace := Workspace(tmp_path / "workspace")).create()

    def make(sampling="shots", partial=True):
        settings = Settings(dataset=DatasetSettings(name="library"))
        video = {"video.sampling": sampling, "video.partial": partial}
        return embed_videos.EmbedVideos(override(settings, video), workspace)

    return make


def row_of(stage, source):
    (row,) = stage.compute([Row("key", "subject", source)])
    return row


def test_every_shot_has_a_vector_however_short_and_a_still_one_only_one(stage, encoder, tmp_path):
    black = [np.zeros_like(scene(0)[0])] * 30
    shots = [scene(1, 135, speed=0), scene(2, 2), scene(1, 38, speed=0), black, scene(3, 100, speed=4), scene(4, 5)]
    row = row_of(stage(), write(tmp_path / "edit.mp4", [frame for shot in shots for frame in shot]))
    assert row.cuts_s == pytest.approx([5.4, 5.48, 7, 8.2, 12.2]) and row.duration_s == pytest.approx(12.4)
    assert row.starts_s == pytest.approx([0, 5.4, 5.48, 7, 8.2, 9, 10, 11, 12.2])
    assert row.blank == [False] * 3 + [True] + [False] * 5 and encoder.encoded == row.clips == 9
    assert np.abs(row.vectors[1].reshape(32, 32, 3) - Framing(32, 32)(Image.fromarray(shots[1][0]))).mean() < 8


def test_a_small_movement_counts_under_a_fixed_camera_but_not_under_a_shaking_one(stage, tmp_path):
    def starts(shake):
        room = scene(5, 8, speed=0)[0]
        frames = [np.roll(room, shake * (n // 25 % 2), 1) for n in range(250)]
        for frame in frames[150:175]:
            frame[40:52, 70:82] = 255
        return row_of(stage(), write(tmp_path / f"{shake}.mp4", frames))

    assert starts(0).starts_s == [0, 6, 7]
    assert len(np.unique(starts(4).vectors, axis=0)) <= 2


@pytest.mark.parametrize("sampling", ["clips", "shots"])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi", "a.h264"])
def test_a_row_that_is_interrupted_after_every_piece_comes_out_the_same(stage, tmp_path, monkeypatch, sampling, name):
    monkeypatch.setattr(embed, "PIECE_CLIPS", 4)
    lengths = random.Random(name).choices([2, 7, 25, 50, 110], k=14)
    video = write(
        tmp_path / name, [f for n, length in enumerate(lengths) for f in scene(n, length, speed=n % 3)], "-g", 40
    )
    with video.open("rb") as file:
        whole = row_of(stage(sampling), file)

    def interrupt(share):
        raise KeyboardInterrupt

    resumed, stops = stage(sampling), 0
    resumed.on_share = interrupt
    for _ in range(30):
        try:
            row = row_of(resumed, video)
            break
        except KeyboardInterrupt:
            stops += 1
            so_far = resumed.assemble(pieces.saved_pieces(resumed, video))
            assert np.array_equal(so_far.vectors, whole.vectors[: so_far.clips])
    assert stops >= whole.duration_s // 4 > 2
    assert np.array_equal(row.vectors, whole.vectors) and row[1:] == whole[1:]
    assert sampling == "clips" or whole.cuts_s == pytest.approx(np.cumsum(lengths)[:-1] / 25, abs=1e-3)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.flv"])
def test_a_recording_that_was_cut_off_fails_in_a_data_set_and_is_searched_by_what_plays(stage, tmp_path, name):
    picture = encode(tmp_path / "picture.mp4", *H264, frames=120)
    flags = ["-movflags", "faststart"] * name.endswith("4")
    ffmpeg("-i", picture, "-f", "lavfi", "-i", "sine=d=12", *H264, "-c:a", "aac", *flags, video := tmp_path / name)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])

    def outcome(partial):
        own = stage("clips", partial)
        keys, failures = ensure(own, {0: video}, own.ask_for_file, Observer())
        return failures[0].reason if failures else own.cells(keys.values(), "vectors")[keys[0]]

    assert outcome(False) == "truncated"
    assert [number(vector.reshape(32, 32, 3)) for vector in outcome(True)[:7]] == pytest.approx(range(5, 70, 10), abs=2)
    assert outcome(False) == "truncated"
    row = row_of(stage(), video)
    assert 7 < row.duration_s < 10 and " of the 12." in row.damage


@pytest.mark.parametrize("name", ["hole.mp4", "hole.mkv", "hole.ts"])
def test_what_follows_a_damaged_stretch_keeps_its_times(stage, tmp_path, name):
    video = encode(tmp_path / name, *H264, "-g", 1, frames=250)
    content = bytearray(video.read_bytes())
    content[len(content) * 3 // 10 : len(content) // 2] = bytes(len(content) // 2 - len(content) * 3 // 10)
    video.write_bytes(content)
    row = row_of(stage("clips"), video)
    assert [number(vector.reshape(32, 32, 3)) for vector in row.vectors[-5:]] == [205, 215, 225, 235, 245]
    assert row.damage.startswith("frames are damaged between") and row.duration_s == 25


def test_a_recording_without_its_index_is_named_as_unfinished(stage, tmp_path):
    video = encode(tmp_path / "unfinished.mp4", *H264)
    video.write_bytes(video.read_bytes().partition(b"moov")[0][:-100])
    assert "the recording was not finished" in str(row_of(stage(), video))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.mpg", "a.flv", "a.wmv", "a.rm"])
def test_no_damage_raises_anything_but_a_row_error(stage, tmp_path, name):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:r=25:d=1", "-f", "lavfi", "-i", "sine=d=1", video := tmp_path / name)
    content, chance, read = video.read_bytes(), random.Random(name), 0
    for trial in range(8):
        damaged = bytearray(content[: chance.randrange(len(content))] if trial % 4 == 0 else content)
        for _ in range(chance.choice([2, 30])):
            damaged[chance.randrange(min(len(damaged), chance.choice([600, 10**9])))] = chance.randrange(256)
        video.write_bytes(damaged)
        read += not isinstance(row_of(stage(), video), RowError)
        for use in (describe, lambda v: thumbnail(v, 0.5), lambda v: write_clip(v, 0.5, 0.7, tmp_path / "o.mp4", True)):
            try:
                use(video)
            except RowError:
                continue
    assert read
