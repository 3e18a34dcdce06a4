"""Chooses the frames that need no decoding. FFmpeg then skips those that no other frame refers to, or all but keys."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import av
import numpy as np

from .containers import packet_start

REORDER = 16
"""H.264 shows a frame at most this many packets away from where it is stored."""
LONGEST_GROUP = 300

Skip = Literal["DEFAULT", "NONREF", "NONKEY"]
Wanted = Callable[[float, float], bool]
"""Whether the frame that is on screen between two times is of use."""
Plan = Callable[[Iterable[av.Packet], float], Iterator[tuple[av.Packet, Skip]]]
"""From the packets and the timestamp that is shown as 0, to what may be skipped at each."""


def unless(wanted: Wanted) -> Plan:
    def plan(packets: Iterable[av.Packet], origin: float) -> Iterator[tuple[av.Packet, Skip]]:
        times: collections.deque[float] = collections.deque(maxlen=2 * REORDER + 1)
        waiting: collections.deque[tuple[av.Packet, float]] = collections.deque()
        for packet in itertools.chain(packets, [None]):
            if packet is not None:
                times.append(math.nan if packet.pts is None else packet_start(packet) - origin)
                waiting.append((packet, times[-1]))
            while len(waiting) > (0 if packet is None else REORDER):
                oldest, start = waiting.popleft()
                end = min((time for time in times if time > start), default=None)
                yield oldest, "DEFAULT" if end is None or start <= 0 or wanted(start, end) else "NONREF"

    return plan


def between_cuts(every_s: float) -> Plan:
    """A cut shows in the packets: the encoder puts a key frame there, or spends far more than on the frames around.

    Only there is every frame decoded. Elsewhere the key frames do, if they come `every_s` or so, as a camera's do.
    A cut that the packets hide is still found, at the next frame that is decoded.
    """

    def plan(packets: Iterable[av.Packet], _: float) -> Iterator[tuple[av.Packet, Skip]]:
        skipped = False
        for group, following in itertools.pairwise(itertools.chain(_groups(packets), [[]])):
            key_s, sizes = packet_start(group[0]), np.array([packet.size for packet in group])
            inner = np.lib.stride_tricks.sliding_window_view(np.pad(np.r_[0, sizes[1:]], 12), 25)
            surprising = np.flatnonzero(sizes[1:] > 2 * np.sort(inner)[1:, -3]) + 1
            # Frames that are stored after a key frame and shown before it need the group before.
            leading = [packet_start(packet) < key_s for packet in group]
            still = (
                bool(following)
                and group[0].is_keyframe
                and not len(surprising)
                and 0 < packet_start(following[0]) - key_s < 1.1 * every_s
                and abs(math.log(following[0].size / group[0].size)) < 0.25
                and abs(len(following) - len(group)) <= 4
            )
            busy = [0, *surprising, len(group)]
            for place, packet in enumerate(group):
                near = any(abs(place - other) <= REORDER // 2 for other in busy)
                yield packet, "NONKEY" if (skipped if leading[place] else still) else "DEFAULT" if near else "NONREF"
            skipped = still

    return plan


def _groups(packets: Iterable[av.Packet]) -> Iterator[list[av.Packet]]:
    """Each begins with a key frame, unless those are far apart."""
    group: list[av.Packet] = []
    for packet in packets:
        if group and (packet.is_keyframe or len(group) == LONGEST_GROUP):
            yield group
            group = []
        group.append(packet)
    if group:
        yield group
