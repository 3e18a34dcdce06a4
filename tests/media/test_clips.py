import io
import itertools
import struct
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction

import av
import numpy as np
import pytest
from mamba_vmr.media.clips import plays_in_browsers, thumbnail, write_clip
from mamba_vmr.media.frames import sample_video
from mamba_vmr.media.pictures import read_picture
from mamba_vmr.media.probe import describe
from mamba_vmr.model.encoders.framing import Framing
from PIL import Image
from support.masters import frame_numbers, numbered
from support.videos import encode, ffmpeg

WHOLE = Framing(96, 64, "squash")
SPEECH = "sine=440:d=8:r=48000,volume='between(t,5,6)':eval=frame"


def exported(video, start_s, end_s):
    write_clip(video, start_s, end_s, target := video.with_name("export.mp4"))
    return target


def as_played(video, *options):
    """The first frame, by the ffmpeg command."""
    ffmpeg(*options, "-i", video, "-frames:v", 1, "-vf", "scale=96:64", still := video.with_name("played.png"))
    return np.asarray(Image.open(still).convert("RGB"), float)


def sound_of(video, timing=":async=1:min_hard_comp=0.015:first_pts=0"):
    ffmpeg("-i", video, "-ac", 1, "-af", f"aresample=8000{timing}", "-f", "f32le", raw := video.with_name("sound.raw"))
    return np.fromfile(raw, np.float32)


def saturation(picture):
    return np.asarray(Image.fromarray(np.uint8(picture)).convert("HSV"))[..., 1].mean()


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_looks_like_the_film_that_it_was_made_from(data, tmp_path, transfer):
    tags = ["-colorspace", "bt709", "-color_trc", "bt709", "-color_primaries", "bt709", "-color_range", "tv"]
    ffmpeg(
        "-ss", 26.5, "-t", 0.25, "-i", data / "films/sintel_trailer.mp4", "-an", *tags, plain := tmp_path / "sdr.mp4"
    )
    convert = f"zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt2020:t={transfer}:m=bt2020nc:npl=203"
    ffmpeg("-i", plain, "-vf", f"{convert},format=yuv420p10le", "-c:v", "libx264", hdr := tmp_path / "hdr.mp4")
    truth = as_played(plain)
    assert saturation(as_played(hdr)) < 0.75 * saturation(truth)
    for picture in (
        next(sample_video(hdr, 0.01, WHOLE)).picture,
        WHOLE(Image.open(io.BytesIO(thumbnail(hdr, 0)))),
        as_played(exported(hdr, 0, 0.2)),
    ):
        assert saturation(picture) == pytest.approx(saturation(truth), rel=0.1)
        assert np.abs(picture - truth).mean() < 12


def test_an_export_keeps_the_colours_and_says_which_they_are(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "color=0x20c040:s=1280x720:d=0.2", video := tmp_path / "green.mp4")
    clip = exported(video, 0, 0.2)
    assert as_played(clip).mean((0, 1)) == pytest.approx([0x20, 0xC0, 0x40], abs=5)
    with av.open(clip) as container:
        assert next(container.decode(video=0)).colorspace == 1


@pytest.mark.parametrize(("name", "order"), [("camcorder.MOD", "tff"), ("tape.mp4", "bff")])
def test_interlaced_video_is_exported_without_combing(tmp_path, name, order):
    moving = "color=black:s=320x240:r=50:d=1[a];color=white:s=40x240:r=50[b];"
    moving += f"[a][b]overlay=x=t*280:shortest=1,interlace={order}"
    codec = ["-f", "vob", "-c:v", "mpeg2video", "-q:v", 2] * name.endswith("MOD")
    ffmpeg("-f", "lavfi", "-i", moving, "-flags", "+ildct+ilme", "-top", int(order == "tff"), *codec, tmp_path / name)

    def combing(video):
        with av.open(video) as container:
            frames = [frame.to_ndarray(format="gray").astype(int) for frame in container.decode(video=0)]
        return np.mean([np.abs(np.diff(frame, axis=0)).mean() for frame in frames]), len(frames)

    before, (after, count) = combing(tmp_path / name)[0], combing(exported(tmp_path / name, 0.2, 0.8))
    assert before > 5 and after < before / 10 and count == 15
    assert not plays_in_browsers(tmp_path / name)


def test_hevc_with_ac3_in_matroska_is_cut_with_its_sound_in_step(data, tmp_path):
    film, codecs = data / "films/tears_of_steel.webm", ["-c:v", "libx265", "-preset", "ultrafast", "-c:a", "ac3"]
    ffmpeg("-t", 56, "-i", film, "-vf", "scale=160:66", *codecs, video := tmp_path / "film.mkv")
    clip = exported(video, 45, 55)
    assert describe(clip).duration_s == pytest.approx(10, abs=0.1) and plays_in_browsers(clip)
    assert np.abs(as_played(clip, "-ss", 4) - as_played(video, "-ss", 49)).mean() < 5
    # This file's timestamps waver, so its sound is compared as one piece, which lies within a frame of them.
    ours, truth = sound_of(clip)[:80000], sound_of(video, timing="")[45 * 8000 : 55 * 8000]
    lag = np.fft.irfft(np.fft.rfft(ours) * np.fft.rfft(truth).conj()).argmax()
    assert min(lag, 80000 - lag) < 8000 / 24 and np.corrcoef(np.roll(ours, -lag), truth)[0, 1] > 0.9


@pytest.mark.parametrize("fault", ["second track", "opposite phase", "unknown codec", "layout changes", "gap"])
def test_an_export_is_audible_at_the_right_time(tmp_path, fault):
    inputs = ["-i", encode(tmp_path / "picture.mp4"), "-f", "lavfi", "-i", SPEECH, "-f", "lavfi", "-i", "anullsrc=d=8"]
    video, common = tmp_path / "video.mkv", [*inputs, "-c:v", "copy", "-map", 0]
    if fault == "layout changes":
        for n, channels in enumerate((2, 6)):
            part = [
                "-ss",
                4 * n,
                "-t",
                4,
                "-c:v",
                "libx264",
                "-c:a",
                "ac3",
                "-ac",
                channels,
                "-output_ts_offset",
                4 * n + 1,
            ]
            ffmpeg(*inputs, "-map", 0, "-map", 1, *part, tmp_path / f"{n}.ts")
        (video := tmp_path / "video.ts").write_bytes(b"".join((tmp_path / f"{n}.ts").read_bytes() for n in (0, 1)))
    elif fault in ("second track", "unknown codec"):
        ffmpeg(*common, "-map", 2, "-map", 1, "-c:a:0", "ac3", "-c:a:1", "aac", video)
        if fault == "unknown codec":
            video.write_bytes(video.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    else:
        effect = "pan=stereo|c0=c0|c1=-1*c0" if fault == "opposite phase" else "aselect='not(between(t,3.2,4.5))'"
        ffmpeg(*common, "-map", 1, "-af", effect, "-c:a", "ac3", video)
    loud = np.flatnonzero(np.abs(sound_of(exported(video, 3, 7))) > 0.02) / 8000
    assert (loud[0], loud[-1]) == pytest.approx((2, 3), abs=0.1)


def test_a_tiled_heic_and_other_photos_read_like_a_png(tmp_path):
    import pillow_heif

    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=768x512", "-frames:v", 1, tmp_path / "photo.png")
    image, truth = Image.open(tmp_path / "photo.png"), read_picture(tmp_path / "photo.png", WHOLE).astype(int)
    pillow_heif.from_pillow(image).save(tmp_path / "photo.heic", tile_size=256, enc_params={"preset": "ultrafast"})
    assert b"grid" in (tmp_path / "photo.heic").read_bytes()
    assert np.abs(read_picture(tmp_path / "photo.heic", WHOLE) - truth).mean() < 4
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(tmp_path / "scan.png")
    assert np.array_equal(read_picture(tmp_path / "scan.png", WHOLE), WHOLE(image.convert("L").convert("RGB")))


def test_a_header_is_described(tmp_path):
    stamps = ["-timecode", "01:00:00;02", "-metadata", "creation_time=2021-06-01T10:00:00Z"]
    video = encode(tmp_path / "camera.mov", "-r", "30000/1001", "-vf", "setsar=2", *stamps, frames=20)
    assert describe(video)[:7] == (
        *(pytest.approx(2, abs=0.05), Fraction(30000, 1001), "01:00:00;02"),
        *(datetime(2021, 6, 1, 10, tzinfo=UTC), 320, 96, False),
    )
    apple = ["-metadata", "com.apple.quicktime.creationdate=2020-01-02T23:30:00-0800", "-movflags", "use_metadata_tags"]
    ffmpeg("-i", video, "-c", "copy", "-metadata:s:v", "rotate=90", *stamps, *apple, tmp_path / "phone.mov")
    phone = describe(tmp_path / "phone.mov")
    assert (phone.width, phone.height) == (96, 320)
    assert phone.recorded == datetime(2020, 1, 2, 23, 30, tzinfo=timezone(timedelta(hours=-8)))
    live = describe(encode(tmp_path / "browser.webm", "-c:v", "libvpx", "-live", 1, frames=20))
    assert (live.duration_s, live.timecode, live.recorded) == (pytest.approx(2), None, None)


@pytest.mark.parametrize("container", ["mp4", "mkv"])
@pytest.mark.parametrize("rate", ["24", "30000/1001", "30"])
def test_a_clip_holds_only_its_shot_though_a_hit_rounds_times_to_milliseconds(tmp_path, rate, container):
    video = numbered(tmp_path / f"shots.{container}", rate, 120)
    for end in (110, 111, 112):
        start_s, end_s = (round(float(frame / Fraction(rate)), 3) for frame in (40, end))
        assert frame_numbers(exported(video, start_s, end_s)) == list(range(40, end))
    if container == "mp4":
        with av.open(tmp_path / "export.mp4") as clip:
            times = sorted(packet.pts * packet.time_base for packet in clip.demux() if packet.size)
        assert {Fraction(later - earlier) for earlier, later in itertools.pairwise(times)} == {1 / Fraction(rate)}


@pytest.mark.parametrize("matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0), (0, 1, -1, 0)])
def test_a_mirrored_video_is_seen_and_exported_as_ffmpeg_shows_it(tmp_path, matrix):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:d=0.2", video := tmp_path / "selfie.mp4")
    data = bytearray(video.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    video.write_bytes(data)
    truth = as_played(video)
    assert np.abs(next(sample_video(video, 0.1, WHOLE)).picture - truth).mean() < 12
    assert np.abs(as_played(exported(video, 0, 0.2)) - truth).mean() < 12


def test_a_picture_that_changes_its_shape_is_padded(tmp_path):
    for part, size in enumerate(("160x120", "68x120")):
        white = f"color=white:s={size}:d=1,setsar=1"
        ffmpeg("-f", "lavfi", "-i", white, "-c:v", "libx264", "-output_ts_offset", part + 1, tmp_path / f"{part}.ts")
    (video := tmp_path / "video.ts").write_bytes((tmp_path / "0.ts").read_bytes() + (tmp_path / "1.ts").read_bytes())
    with av.open(exported(video, 0.5, 1.5)) as clip:
        widths = [(frame.to_ndarray(format="gray")[60] > 128).sum() for frame in clip.decode(video=0)]
    assert (widths[0], widths[-1]) == (160, 68)


def test_a_transparent_video_shows_its_title_and_not_what_is_hidden(tmp_path):
    pixels = np.zeros((64, 96, 4), np.uint8)
    pixels[:, :32] = (0, 0, 0, 255)  # A black title, on a ground that is black under its zero alpha.
    pixels[:, 64:] = (255, 0, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "title.png")
    prores = ["-c:v", "prores_ks", "-profile:v", "4444", "-pix_fmt", "yuva444p10le"]
    ffmpeg("-loop", 1, "-i", tmp_path / "title.png", "-t", 0.2, *prores, video := tmp_path / "title.mov")
    for picture in next(sample_video(video, 0.1, WHOLE)).picture, as_played(exported(video, 0, 0.2)):
        assert picture[32, [16, 48, 80]].ravel() == pytest.approx([0] * 3 + [128] * 6, abs=6)
