"""Decoding only the requested intervals of a video, while every frame keeps its time and index.

A GOP (group of pictures) is the packets from one key frame to the next. There is no seeking: every packet is
demuxed, which is cheap, and a skipped packet is yielded as a placeholder for its frame.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, pairwise

import av
import numpy as np
from av.video.frame import PictureType

# The number of initial frames whose timestamps must equal their packets' before packets replace frames.
VERIFIED_FRAME_COUNT = 6
MAX_GOP_PACKETS = 300  # a longer GOP is always decoded, because skipping it requires buffering it

# A frame's raw timestamp in seconds, or None, and the frame or its placeholder packet.
TimestampedFrame = tuple[float | None, av.VideoFrame | av.Packet]
# Decodes packets that start with a key frame, and yields the frames after a raw timestamp.
DecodeFunction = Callable[[Iterable[av.Packet], float], Iterator[tuple[float | None, av.VideoFrame]]]
Gop = list[av.Packet]


class SelectiveDecoder:
    """Decodes the frames within `intervals`, and the adjacent frame on each side.

    No GOP is skipped until the first frames have been verified to have their packets' timestamps, and the
    key frames to be intra-coded. A non-increasing timestamp disables skipping for the rest of the video.

    Args:
        intervals: Float [n, 2] seconds from the first frame.
        has_display_times: Whether packets are timed by their PTS. Otherwise their DTS is used.
    """

    def __init__(self, intervals: np.ndarray, has_display_times: bool) -> None:
        self._has_display_times = has_display_times
        self._starts, ends = intervals[np.argsort(intervals[:, 0])].T
        self._max_ends = np.r_[-math.inf, np.maximum.accumulate(ends)]  # [i] covers the first i intervals
        self._first_frame_timestamps: list[float | None] = []
        self._first_packet_timestamps: list[float] = []
        self._last_timestamp = -math.inf
        self._is_monotonic = True
        self._intra_key_frame_count = 0

    def decode_frames(
        self, packets: Iterable[av.Packet], decode: DecodeFunction
    ) -> Iterator[TimestampedFrame]:
        """Yield every frame, or its placeholder packet, in display order."""
        skipped_gop: Gop = []
        gop_pairs = pairwise(chain(_split_into_gops(packets), [[]]))
        for can_skip, pairs in groupby(gop_pairs, lambda pair: self._can_skip_gop(*pair)):
            gops = (gop for gop, _ in pairs)
            if can_skip:
                for skipped_gop in gops:
                    for packet in sorted(skipped_gop, key=self._get_timestamp):
                        yield self._get_timestamp(packet), packet
                continue
            # In an open GOP, the first frames reference the previous GOP.
            skip_until = max(map(self._get_timestamp, skipped_gop), default=-math.inf)
            for timestamp, frame in decode(chain(skipped_gop, chain.from_iterable(gops)), skip_until):
                self._record_frame(timestamp, frame)
                yield timestamp, frame

    def _get_timestamp(self, packet: av.Packet) -> float:
        ticks = packet.pts if self._has_display_times else packet.dts
        return math.nan if ticks is None else ticks * float(packet.time_base or 0)

    def _list_displayed_timestamps(self, gop: Gop) -> list[float]:
        return [self._get_timestamp(packet) for packet in gop if not packet.is_discard]

    def _record_frame(self, timestamp: float | None, frame: av.VideoFrame) -> None:
        if len(self._first_frame_timestamps) < VERIFIED_FRAME_COUNT:
            self._first_frame_timestamps.append(timestamp)
        # With periodic intra refresh, only the first key frame is intra-coded.
        if frame.key_frame and frame.pict_type == PictureType.I:
            self._intra_key_frame_count += 1

    def _can_skip_gop(self, gop: Gop, next_gop: Gop) -> bool:
        """Return whether `gop` can be left undecoded. It must be called once for each GOP, in order."""
        next_timestamp = min(self._list_displayed_timestamps(next_gop), default=math.inf)
        timestamps = [self._last_timestamp, *sorted(self._list_displayed_timestamps(gop)), next_timestamp]
        self._is_monotonic &= all(previous < current for previous, current in pairwise(timestamps))
        self._last_timestamp = timestamps[-2]
        first_timestamps = self._first_packet_timestamps
        first_timestamps.extend(timestamps[1:-1][: VERIFIED_FRAME_COUNT - len(first_timestamps)])
        is_verified = (
            len(first_timestamps) == VERIFIED_FRAME_COUNT and first_timestamps == self._first_frame_timestamps
        )
        if not (self._is_monotonic and is_verified and self._intra_key_frame_count > 1):
            return False
        if not (next_gop and next_gop[0].is_keyframe and gop[0].is_keyframe):
            return False
        if any(packet.is_corrupt or packet.is_discard for packet in gop):
            return False
        origin = first_timestamps[0]
        started_count = self._starts.searchsorted(next_timestamp - origin, side="right")
        return bool(self._max_ends[started_count] < timestamps[0] - origin)


def _split_into_gops(packets: Iterable[av.Packet]) -> Iterator[Gop]:
    gop: Gop = []
    for packet in packets:
        if gop and (packet.is_keyframe or len(gop) == MAX_GOP_PACKETS):
            yield gop
            gop = []
        gop.append(packet)
    yield gop
