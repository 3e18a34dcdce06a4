"""Chooses the frames that need no decoding. FFmpeg then skips those that no other frame refers to, or all but keys."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import av
import numpy as np

from ..base.iterators import with_next
from .containers import packet_start

REORDER = 16
"""H.264 shows a frame at most this many packets away from where it is stored."""

LONGEST_GROUP = 300
"""The most packets that are held at once, where key frames are far apart."""

NEIGHBOURS = 12
"""A packet's size is compared with this many on either side."""

Skip = Literal["DEFAULT", "NONREF", "NONKEY"]
"""FFmpeg's `skip_frame`: nothing, frames that no other refers to, or all but key frames."""

Wanted = Callable[[float, float], bool]
"""Whether the frame that is on screen between two times is of use."""

Plan = Callable[[Iterable[av.Packet], float], Iterator[tuple[av.Packet, Skip]]]
"""From the packets and the timestamp that is shown as 0, to what may be skipped at each."""


def skip_nothing(packets: Iterable[av.Packet], _origin_s: float) -> Iterator[tuple[av.Packet, Skip]]:
    return ((packet, "DEFAULT") for packet in packets)


def unless(wanted: Wanted) -> Plan:
    """Skips frames that are not `wanted`. It reads ahead, since a frame ends where the next one shown starts."""

    def plan(packets: Iterable[av.Packet], origin_s: float) -> Iterator[tuple[av.Packet, Skip]]:
        nearby_starts_s: collections.deque[float] = collections.deque(maxlen=2 * REORDER + 1)
        waiting: collections.deque[tuple[av.Packet, float]] = collections.deque()

        def decide_oldest() -> tuple[av.Packet, Skip]:
            packet, start_s = waiting.popleft()
            end_s = min((time_s for time_s in nearby_starts_s if time_s > start_s), default=None)
            is_needed = end_s is None or start_s <= 0 or wanted(start_s, end_s)
            return packet, "DEFAULT" if is_needed else "NONREF"

        for packet in packets:
            start_s = math.nan if packet.pts is None else packet_start(packet) - origin_s
            nearby_starts_s.append(start_s)
            waiting.append((packet, start_s))
            if len(waiting) > REORDER:
                yield decide_oldest()
        while waiting:
            yield decide_oldest()

    return plan


def between_cuts(every_s: float) -> Plan:
    """A cut shows in the packets: the encoder puts a key frame there, or spends far more than on the frames around.

    Only there is every frame decoded. Elsewhere the key frames do, if they come `every_s` or so, as a camera's do.
    A cut that the packets hide is still found, at the next frame that is decoded.
    """

    def plan(packets: Iterable[av.Packet], _origin_s: float) -> Iterator[tuple[av.Packet, Skip]]:
        was_calm = False
        for group, next_group in with_next(_groups(packets)):
            large_packets = _large_packets(group)
            is_calm = not large_packets and next_group is not None and _are_alike(group, next_group, every_s)
            possible_cuts = [0, *large_packets, len(group)]
            key_frame_s = packet_start(group[0])
            for index, packet in enumerate(group):
                # A frame that is stored after a key frame and shown before it needs the group before.
                belongs_to_previous = packet_start(packet) < key_frame_s
                if was_calm if belongs_to_previous else is_calm:
                    yield packet, "NONKEY"
                elif any(abs(index - cut) <= REORDER // 2 for cut in possible_cuts):
                    yield packet, "DEFAULT"
                else:
                    yield packet, "NONREF"
            was_calm = is_calm

    return plan


def _groups(packets: Iterable[av.Packet]) -> Iterator[list[av.Packet]]:
    """Groups of pictures. Each begins with a key frame, unless those are far apart."""
    group: list[av.Packet] = []
    for packet in packets:
        if group and (packet.is_keyframe or len(group) == LONGEST_GROUP):
            yield group
            group = []
        group.append(packet)
    if group:
        yield group


def _large_packets(group: list[av.Packet]) -> list[int]:
    """The indexes of the packets, after the first, that are over twice the size of the third largest near them."""
    sizes = np.array([packet.size for packet in group])
    sizes[0] = 0
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(sizes, NEIGHBOURS), 2 * NEIGHBOURS + 1)
    third_largest = np.sort(nearby)[:, -3]
    return np.flatnonzero(sizes > 2 * third_largest).tolist()


def _are_alike(group: list[av.Packet], next_group: list[av.Packet], every_s: float) -> bool:
    """Whether the next key frame came on schedule, and is about as large as this one."""
    return (
        group[0].is_keyframe
        and 0 < packet_start(next_group[0]) - packet_start(group[0]) < 1.1 * every_s
        and abs(math.log(next_group[0].size / group[0].size)) < 0.25
        and abs(len(next_group) - len(group)) <= 4
    )
