"""About a frame a second, for as little decoding as that allows."""

import itertools
import math
from collections.abc import Iterable, Iterator

import av

from .containers import packet_start
from .decoding import Decoder, Frame
from .skipping import Skip, unless

NEAR_S = 2.1
"""Where key frames are at most this far apart, as in most cameras' files, only they are decoded."""


class Skimmer(Decoder):
    def skimmed(self, from_s: float = 0.0) -> Iterator[Frame]:
        """The frames that are on screen in the middle of a second, among those that are decoded."""
        shown = None
        for frame in self.frames(from_s, plan=_plan):
            if shown and frame.time_s > from_s and round(frame.time_s) > round(shown.time_s):
                yield shown
            shown = frame
        if shown:
            yield shown

    def packets_from(self, from_s: float) -> Iterator[av.Packet]:
        packets = super().packets_from(from_s)
        return packets if self._times.by_order else _thinned(packets)


def _plan(packets: Iterable[av.Packet], origin: float) -> Iterator[tuple[av.Packet, Skip]]:
    """Any frame will do for its second, but one that stays on screen is needed itself."""
    planned = unless(lambda start_s, end_s: end_s - start_s > 0.25)(packets, origin)
    for own, following in itertools.pairwise(itertools.chain(planned, [None])):
        if own:
            yield own[0], "NONKEY" if own[0].is_keyframe and following and following[0].is_keyframe else own[1]


def _thinned(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Without the frames between key frames that are near each other, in any codec."""
    held: list[av.Packet] = []
    key_s = kept_s = -math.inf
    for packet in packets:
        time_s = packet_start(packet)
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
