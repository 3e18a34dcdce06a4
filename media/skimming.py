"""About a frame a second, for as little decoding as that allows."""

import math
from collections.abc import Iterator

import av

from .decoding import Decoder, Frame

NEAR_S = 2.1
"""Where key frames are at most this far apart, as in most cameras' files, only they are decoded."""


class Skimmer(Decoder):
    def skimmed(self, from_s: float = 0.0) -> Iterator[Frame]:
        """The frames that are on screen in the middle of a second, among those that are decoded."""
        shown = None
        for frame in self.frames(from_s, lambda start_s, end_s: end_s - start_s > 0.25):
            if shown and frame.time_s > from_s and round(frame.time_s) > round(shown.time_s):
                yield shown
            shown = frame
        if shown:
            yield shown

    def packets_from(self, from_s: float) -> Iterator[av.Packet]:
        packets = super().packets_from(from_s)
        return packets if self._times.by_order else _thinned(packets)


def _thinned(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    held: list[av.Packet] = []
    key_s = kept_s = -math.inf
    for packet in packets:
        time_s = float((packet.pts or packet.dts or 0) * packet.time_base)
        if time_s - key_s > NEAR_S:
            yield from held
            held, key_s = [], -math.inf
        if packet.is_keyframe:
            if held and not 0 <= key_s - kept_s < 0.45:  # In an editor's formats, every frame is a key frame.
                kept_s = key_s
                yield held[0]
            held, key_s = [], time_s
        held.append(packet)
    yield from held
