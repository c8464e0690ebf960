"""Interpolation of track boxes to video frames."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chimpbench.errors import MediaError
from chimpbench.media.video import Frame, read_frames

Tracks = Mapping[str, Sequence[np.ndarray]]
Box = tuple[float, float, float, float]

# A box's time may differ from its frame's by half a frame, up to this many seconds. A larger difference is
# not a rounding error, so the box belongs to the long frame that is being displayed.
MAX_TOLERANCE_SECONDS = 0.05
END_TOLERANCE_SECONDS = 0.25  # the same as in study validation
SMOOTHING_KERNEL = np.bartlett(25) / np.bartlett(25).sum()


class TrackObservation(NamedTuple):
    """A track's box (x1, y1, x2, y2) on one frame, and the time from which the track is visible on it."""

    box: Box
    visible_from: float


def interpolate_track_boxes(
    frames: Iterable[Frame], tracks: Tracks
) -> Iterator[tuple[Frame, dict[str, TrackObservation]]]:
    """Yield each frame with the observations of its tracks, by track id.

    Args:
        frames: The frames, in display order.
        tracks: Each track's segments: [n, 5] rows of (time, x1, y1, x2, y2), sorted by time. Boxes are
            interpolated within a segment and never between two.
    """
    track_segments = [(track, segment) for track, segments in tracks.items() for segment in segments]
    pending = deque(sorted(track_segments, key=lambda entry: entry[1][0, 0]))
    active: list[tuple[str, np.ndarray]] = []
    previous_tolerance = MAX_TOLERANCE_SECONDS
    for frame in frames:
        tolerance = _get_tolerance(frame)
        while pending and pending[0][1][0, 0] <= get_frame_boundary(frame):
            active.append(pending.popleft())
        active = [
            (track, segment) for track, segment in active if segment[-1, 0] >= frame.time - previous_tolerance
        ]
        observations = {}
        for track, segment in active:
            visible_from = _get_visibility_start(float(segment[0, 0]), frame.time, tolerance)
            observations[track] = TrackObservation(_interpolate_box(segment, frame.time), visible_from)
        yield frame, observations
        previous_tolerance = tolerance


def get_track_intervals(*tracks: Sequence[np.ndarray]) -> np.ndarray:
    """Return [segments, 2]: the start and end, in seconds, of every segment of `tracks`."""
    return np.array([segment[[0, -1], 0] for segments in tracks for segment in segments]).reshape(-1, 2)


def get_frame_boundary(frame: Frame) -> float:
    """Return the time from which a box belongs to the frame after `frame`."""
    return frame.end - _get_tolerance(frame)


def read_frames_at(path: Path, times: Sequence[float]) -> Iterator[Frame]:
    """Yield the frame to which each of the ascending `times`, in seconds, belongs."""
    frames = read_frames(path, np.column_stack([times, times]))
    frame = next(frames)
    for time in times:
        while time >= get_frame_boundary(frame):
            next_frame = next(frames, None)
            if next_frame is None:
                if time > frame.end + END_TOLERANCE_SECONDS:
                    raise MediaError(f"it has boxes at {time:g} s, but its video ends at {frame.end:g} s")
                break
            frame = next_frame
        yield frame


def select_frames_within(
    frames: Iterable[Frame], intervals: np.ndarray, step_seconds: float
) -> Iterator[Frame]:
    """Yield the first and last frame of each of [n, 2] `intervals`, and one per `step_seconds` between."""
    pending = deque(intervals.tolist())
    next_sample_time = 0.0
    for frame, next_frame in pairwise(chain(frames if pending else (), [None])):
        assert frame
        if frame.time < pending[0][0]:
            continue
        is_last = next_frame is None or next_frame.time > pending[0][1]
        if is_last or frame.time >= next_sample_time - (frame.end - frame.time) / 2:
            next_sample_time = frame.time + step_seconds
            yield frame
        if is_last:
            pending.popleft()
            if not pending:
                return
            next_sample_time = 0.0


def smooth_and_pad_boxes(segment: np.ndarray, smoothing_seconds: float, margin: float) -> np.ndarray:
    """Return an [n, 5] `segment` smoothed over `smoothing_seconds` and padded by `margin` times its size.

    Box jitter moves the whole crop, and a detector's jitter differs from that of annotated boxes.
    """
    times = segment[:, 0]
    # The window narrows towards each end, so constant velocity is followed without lag.
    radius = np.minimum(smoothing_seconds / 2, np.minimum(times - times[0], times[-1] - times))
    window_times = times[:, None] + radius[:, None] * np.linspace(-1, 1, len(SMOOTHING_KERNEL))
    boxes_xyxy = np.column_stack(
        [np.interp(window_times, times, coordinate) @ SMOOTHING_KERNEL for coordinate in segment[:, 1:].T]
    )
    padding = margin * (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2])
    return np.column_stack([times, boxes_xyxy + np.hstack([-padding, padding])])


def clip_to_image(box: Box, width: int, height: int) -> Box | None:
    """Return `box` clipped to the image and at least 1 x 1 pixels, or None if it is outside the image."""
    left, right = sorted(box[::2])
    top, bottom = sorted(box[1::2])
    if not (left < width and top < height and right > 0 and bottom > 0):
        return None
    left = min(max(left, 0), width - 1)
    top = min(max(top, 0), height - 1)
    return left, top, min(max(right, left + 1), width), min(max(bottom, top + 1), height)


def _get_tolerance(frame: Frame) -> float:
    return min((frame.end - frame.time) / 2, MAX_TOLERANCE_SECONDS)


def _interpolate_box(segment: np.ndarray, time: float) -> Box:
    next_index = bisect_right(segment[:, 0], time)
    previous_row = segment[max(next_index - 1, 0)]
    next_row = segment[min(next_index, len(segment) - 1)]
    gap_seconds = next_row[0] - previous_row[0]
    weight = (time - previous_row[0]) / gap_seconds if gap_seconds > 0 else 0.0
    _, x1, y1, x2, y2 = (previous_row + weight * (next_row - previous_row)).tolist()
    return x1, y1, x2, y2


def _get_visibility_start(start: float, time: float, tolerance: float) -> float:
    """Return the time from which a segment that begins at `start` is visible on the frame at `time`.

    If the two are within `tolerance` seconds of each other, that is the smaller one.
    """
    if start > time + tolerance:
        return start
    return max(start, 0.0) if time - tolerance <= start < time else time
