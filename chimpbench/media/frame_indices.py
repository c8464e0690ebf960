"""Mapping times to frame indices, from packet timestamps where possible so that little is decoded."""

from itertools import islice
from pathlib import Path

import numpy as np

from chimpbench.media.container import get_clock_origin, get_video_stream, open_media
from chimpbench.media.demuxing import demux_stream
from chimpbench.media.selective_decoding import VERIFIED_FRAME_COUNT
from chimpbench.media.video import TIME_TOLERANCE_SECONDS, TIMESTAMP_RESET_SECONDS, read_frames


def find_frame_indices(path: Path, times: np.ndarray) -> np.ndarray:
    """Return the 0-based index of the frame displayed at each of `times`, clamped to the video's range."""
    frame_times = _read_packet_times(path)
    first_times = [frame.time for frame in islice(read_frames(path), VERIFIED_FRAME_COUNT)]
    # Some camcorders store each field of an interlaced frame in a separate packet.
    if len(frame_times) < len(first_times) or not np.allclose(
        frame_times[: len(first_times)], first_times, atol=TIME_TOLERANCE_SECONDS
    ):
        frame_times = np.array([frame.time for frame in read_frames(path)])
    return np.maximum(np.searchsorted(frame_times, times + TIME_TOLERANCE_SECONDS, side="right") - 1, 0)


def _read_packet_times(path: Path) -> np.ndarray:
    """Return the sorted times of the displayed packets, or an empty array if their timestamps reset."""
    origin = get_clock_origin(path) or 0.0
    with open_media(path) as container:
        stream = get_video_stream(container)
        assert stream is not None
        packets = demux_stream(container, stream)
        timestamps = [packet.pts for packet in packets if packet.size and packet.pts is not None]
        times = np.array(timestamps) * float(stream.time_base or 0) - origin
    if (np.diff(times) > -TIMESTAMP_RESET_SECONDS).all():
        return np.sort(times[times > -TIME_TOLERANCE_SECONDS])
    return np.empty(0)
