import json

import av
import numpy as np
import pytest
from mamba_vmr.media import decoding
from mamba_vmr.media.containers import open_video
from mamba_vmr.media.decoding import Decoder, Frame
from mamba_vmr.media.frames import sample_video
from mamba_vmr.media.shots import with_cuts
from mamba_vmr.media.skipping import between_cuts
from mamba_vmr.model.encoders.framing import Framing
from PIL import Image
from support.videos import scene, write

SQUARE = Framing(32, 32)


def cuts(pictures, rate=25):
    frames = (av.VideoFrame.from_ndarray(np.clip(p, 0, 255).astype(np.uint8), "rgb24") for p in pictures)
    return [n for n, frame in enumerate(with_cuts(Frame(n / rate, f) for n, f in enumerate(frames))) if frame.cut]


def cuts_of(video):
    with open_video(video) as container:
        return [frame.time_s for frame in with_cuts(Decoder(container).frames()) if frame.cut]


@pytest.mark.parametrize("shown", [1, 2, 3])
@pytest.mark.parametrize("speed", [0, 3, 12])
def test_cuts_are_found_to_the_frame_however_the_camera_moves_and_frames_repeat(speed, shown):
    pictures = scene(1, 12, speed) + scene(2, 3, speed) + scene(3, 12, speed)
    assert cuts(np.repeat(pictures, shown, 0)) == [12 * shown, 15 * shown]


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("flash", [lambda p: 255 + 0 * p, lambda p: 0 * p, lambda p: 1.5 * p + 70, lambda p: p + 90.0])
def test_a_flash_or_a_dropout_is_no_cut(flash, length):
    assert cuts(flash(p.astype(float)) if 15 <= n < 15 + length else p for n, p in enumerate(scene(4, 30))) == []


def test_a_whip_pan_is_no_cut():
    wide = np.hstack([scene(5, 6, 160)[n] for n in range(6)])
    places = np.cumsum([0] * 10 + [5, 15, 30, 40, 40, 40, 30, 15, 5] + [0] * 10)
    assert cuts(wide[:, place : place + 160] for place in places) == []


@pytest.mark.parametrize(("fade", "black"), [(25, 0), (6, 0), (12, 20)])
def test_a_fade_through_black_is_cut_where_it_is_darkest(fade, black):
    light = np.r_[np.ones(10), (np.arange(fade, 0, -1) - 0.3) / fade]
    out, back = (np.multiply(scene(seed, len(light)), light[:, None, None, None]) for seed in (6, 7))
    expected = sorted({len(light), len(light) + black})
    assert cuts([*out, *[0 * out[0]] * black, *back[::-1]]) == pytest.approx(expected, abs=2)


def test_the_cuts_of_a_real_film_and_none_in_hand_held_footage(data):
    """Model-labelled from contact sheets."""
    truth = [2.17, 5.08, 6.58, 9.21, 12.88, 29.79, 32.83, 36.33, 37.54, 41.12, 46.96, 48.21, 50.12, 51.42, 51.92, 53.5]
    truth += [56.04, 57.42, 59.58, 61.33, 63.54, 65.46, 67.42, 68.75, 70.38]
    assert cuts_of(data / "films/tears_of_steel.webm") == pytest.approx(truth, abs=0.01)
    assert cuts_of(data / "uncut/videos/OHOFG.mp4") == cuts_of(data / "uncut/videos/YSKX3.mp4") == []


def test_the_joins_of_spliced_reels_are_cuts(data):
    for query in map(json.loads, (data / "reels/val.jsonl").read_text().splitlines()[:24:6]):
        found = np.array([0, *cuts_of(data / f"reels/videos/{query['vid']}.mp4"), query["duration"]])
        assert all(np.abs(found - edge).min() < 0.05 for window in query["relevant_windows"] for edge in window)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("keys", ["keyint=25:scenecut=0", "keyint=25:scenecut=0:open-gop=1", "keyint=250"])
def test_large_frames_are_mostly_skipped_and_cuts_stay_exact(tmp_path, monkeypatch, codec, keys):
    monkeypatch.setattr(decoding, "LARGE_PIXELS", 0)
    grain = np.random.default_rng(0).normal(0, 12, (96, 160, 1))
    shots = [
        np.clip(np.add(scene(seed, n, 0), grain * (-1) ** seed), 0, 255) for seed, n in enumerate([112, 3, 135, 111])
    ]
    pictures = np.concatenate(shots) + np.random.default_rng(1).normal(0, 2, (361, 96, 160, 1))
    video = write(tmp_path / "large.mp4", pictures.clip(0, 255), "-c:v", codec, f"-{codec[3:]}-params", keys)
    samples = list(sample_video(video, 1.0, SQUARE, by_shots=True))
    assert [sample.start_s for sample in samples if sample.cut] == pytest.approx([4.48, 4.6, 10])
    for sample in samples:
        assert (
            np.abs(
                sample.picture
                - SQUARE(Image.fromarray(pictures[int(sample.at_s * 25)].clip(0, 255).astype(np.uint8))).astype(int)
            ).mean()
            < 6
        )
    resumed = list(sample_video(video, 1.0, SQUARE, 8, by_shots=True))
    assert [(s.picture.tobytes(), s[1:]) for s in resumed] == [
        (s.picture.tobytes(), s[1:]) for s in samples if s.at_s >= 8
    ]
    with open_video(video) as container:
        assert len(list(Decoder(container).frames(plan=between_cuts(1.0)))) < 0.7 * len(pictures)
