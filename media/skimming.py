"""About a frame a second, for as little decoding as that allows: the pictures in which on-screen text is sought."""

import math
from collections.abc import Iterable, Iterator

import av

from ..base.iterators import with_next
from .containers import packet_start
from .decoding import Decoder, Frame
from .skipping import Skip, unless

NEAR_S = 2.1
"""Where key frames are at most this far apart, as in most cameras' files, only they are decoded."""

TOO_NEAR_S = 0.45
"""Key frames that follow sooner are dropped too. In an editor's formats, every frame is a key frame."""

STILL_S = 0.25
"""A frame that stays on screen for longer is always decoded."""


class Skimmer(Decoder):
    def skimmed(self, from_s: float = 0.0) -> Iterator[Frame]:
        """The frames that are on screen in the middle of a second, among those that are decoded."""
        for frame, following in with_next(self.frames(from_s, plan=_plan)):
            if following is None or (following.time_s > from_s and round(following.time_s) > round(frame.time_s)):
                yield frame

    def packets_from(self, from_s: float) -> Iterator[av.Packet]:
        packets = super().packets_from(from_s)
        return packets if self._times.by_order else _thinned(packets)


def _plan(packets: Iterable[av.Packet], origin_s: float) -> Iterator[tuple[av.Packet, Skip]]:
    """Any frame will do for its second, but one that stays on screen is needed itself."""
    keep_stills = unless(lambda start_s, end_s: end_s - start_s > STILL_S)
    for (packet, skip), following in with_next(keep_stills(packets, origin_s)):
        next_is_key_frame = following is not None and following[0].is_keyframe
        yield packet, "NONKEY" if packet.is_keyframe and next_is_key_frame else skip


def _thinned(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Without the frames between key frames that are near each other, in any codec."""
    group: list[av.Packet] = []  # From the last key frame on, for as long as the next one may be near.
    group_start_s = -math.inf
    last_kept_s = -math.inf
    for packet in packets:
        time_s = packet_start(packet)
        if time_s - group_start_s > NEAR_S:
            yield from group
            group = []
            group_start_s = -math.inf
        if packet.is_keyframe:
            if group and not 0 <= group_start_s - last_kept_s < TOO_NEAR_S:
                last_kept_s = group_start_s
                yield group[0]
            group = []
            group_start_s = time_s
        group.append(packet)
    yield from group
