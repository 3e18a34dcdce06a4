"""What cameras save as subtitles."""

from mamba_vmr.media.subtitles import write_subtitles

TELEMETRY = [
    '<font size="28">FrameCnt: {n}, DiffTime: 40ms 2024-05-01 12:00:01.{n:03} [iso: 100] [shutter: 1/640.0] '
    "[ev: 0] [color_md: default] [latitude: 59.30{n:04}] [longitude: 18.203059] [rel_alt: 10.2 abs_alt: 142.7]</font>",
    "F/2.8, SS 320, ISO 100, EV 0, GPS (8.61{n:02}, 47.2512, 19), D 24.26m, H 6.00m, H.S 2.10m/s, V.S 0.00m/s",
    "HOME(149.0251,-20.2532) 2017.08.05 14:11:{n:02} GPS(149.0251,-20.2533,16) BAROMETER:1.9 ISO:100 Shutter:60",
    "signal:4 ch:1 flightTime:{n} uavBat:16.5V glsBat:11.6V delay:26ms bitrate:25.4Mbps",
    "$GPRMC,1235{n:02},A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A",
    "2009-07-14 16:20:{n:02}",
]


def telemetry(cue=TELEMETRY[0]):
    return write_subtitles([(cue.format(n=n), n * 0.04, n * 0.04 + 0.04) for n in range(50)], "srt")
