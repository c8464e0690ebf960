"""Tracks built from a study's boxes, and the time grid on which they are scored."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.study.tables import Study

SCENE = ""  # the track id of the subject that is the whole recording
MAX_BRIDGED_GAP_SECONDS = 1.0
MAX_KEY_FRAME_GAP_SECONDS = 600.0
GRID_TOLERANCE = 1e-6

# Track id -> its contiguous segments, each float64 [boxes, 5]: time, x1, y1, x2, y2.
Tracks = dict[str, list[np.ndarray]]
# Evaluation level -> tracks by file, or None for the scene level. The primary level is first.
TracksByLevel = Mapping[str, Mapping[str, Tracks] | None]


def group_tracks_by_file(study: Study) -> dict[str, Tracks]:
    """Return the tracks that have timed boxes, by file."""
    return dict(sorted(iter_tracks(study), key=itemgetter(0)))


def iter_tracks(study: Study) -> Iterator[tuple[str, Tracks]]:
    """Yield each file that has tracks with timed boxes, and its tracks, in the order of `study.files`."""
    for file, boxes in study.iter_recordings("boxes", ["track", "time", *XYXY_COLUMNS]):
        is_tracked = (boxes["track"].to_numpy() != "") & ~np.isnan(boxes["time"].to_numpy())
        if is_tracked.any():
            yield file, build_tracks(boxes if is_tracked.all() else boxes[is_tracked])


def build_tracks(boxes: pd.DataFrame) -> Tracks:
    """Build tracks from one video's `boxes`. Boxes with the same track and time are merged.

    A track is split at a gap of over `MAX_BRIDGED_GAP_SECONDS` or, with sparse key frames, of over twice
    its median gap. It is always split at a gap of over `MAX_KEY_FRAME_GAP_SECONDS`.
    """
    track_codes, track_ids = pd.factorize(boxes["track"].to_numpy(), sort=True)
    values = np.column_stack([boxes[name].to_numpy(np.float64) for name in ("time", *XYXY_COLUMNS)])
    order = np.lexsort((values[:, 0], track_codes))
    order = order[~np.isnan(values[order, 0])]
    if not len(order):
        return {}
    track_codes = track_codes[order]
    values = values[order]
    starts = np.flatnonzero(np.r_[True, (np.diff(track_codes) != 0) | (np.diff(values[:, 0]) != 0)])
    merged = np.hstack(
        [np.minimum.reduceat(values[:, :3], starts), np.maximum.reduceat(values[:, 3:], starts)]
    )
    present_codes, first_rows = np.unique(track_codes[starts], return_index=True)
    tracks = {}
    for track, rows in zip(track_ids[present_codes].tolist(), np.split(merged, first_rows[1:]), strict=True):
        gaps = np.diff(rows[:, 0])
        max_gap = max(MAX_BRIDGED_GAP_SECONDS, 2 * float(np.median(gaps))) if len(gaps) else 0.0
        max_gap = min(max_gap, MAX_KEY_FRAME_GAP_SECONDS)
        tracks[track] = np.split(rows, np.flatnonzero(gaps > max_gap + GRID_TOLERANCE) + 1)
    return tracks


def clip_tracks(tracks: Tracks, intervals: np.ndarray) -> Tracks:
    """Return `tracks` clipped to disjoint [n, 2] `intervals`, with boxes interpolated at the limits."""
    clipped: Tracks = {}
    for track, segments in tracks.items():
        for segment in segments:
            times = segment[:, 0]
            is_overlapping = (intervals[:, 0] <= times[-1]) & (intervals[:, 1] >= times[0])
            for start, end in intervals[is_overlapping]:
                start_index, stop_index = times.searchsorted([start, end])
                new_times = np.r_[start, times[start_index:stop_index], end]
                new_times = np.unique(new_times.clip(times[0], times[-1]))
                columns = [np.interp(new_times, times, column) for column in segment.T]
                clipped.setdefault(track, []).append(np.column_stack(columns))
    return clipped


def get_event_tracks(study: Study) -> np.ndarray:
    """Return a tuple of track ids per event: its `track`, else its individual's tracks in `tracks.csv`."""
    identified = study.tracks[study.tracks["individual"].ne("")]
    track_ids: dict[tuple[str, str], tuple[str, ...]] = {}
    for file, individual, track in zip(
        identified["file"], identified["individual"], identified["track"], strict=True
    ):
        track_ids[file, individual] = (*track_ids.get((file, individual), ()), track)
    tracks = np.empty(len(study.events), object)
    rows = study.events[["file", "individual", "track"]].itertuples(index=False)
    for row_index, (file, individual, track) in enumerate(rows):
        tracks[row_index] = (track,) if track else track_ids.get((file, individual), ())
    return tracks


def has_tracked_events(study: Study) -> bool:
    """Return whether any event belongs to a track that has timed boxes."""
    boxes = study.summarize_boxes()
    timed_boxes = boxes[boxes["timed_count"] > 0]
    boxed_tracks = set(timed_boxes[["file", "track"]].itertuples(index=False))
    events = zip(study.events["file"], get_event_tracks(study), strict=True)
    return any((file, track) in boxed_tracks for file, tracks in events for track in tracks)


def list_points_between(start: float, end: float, stride: float) -> range:
    """Return the k with `start` <= k * `stride` <= `end`, or the nearest k if there is none."""
    first_point = np.ceil(start / stride - GRID_TOLERANCE)
    last_point = np.floor(end / stride + GRID_TOLERANCE)
    if first_point > last_point:
        first_point = last_point = round((start + end) / 2 / stride)
    return range(int(first_point), int(last_point) + 1)


def list_track_points(segments: Sequence[np.ndarray], stride: float) -> np.ndarray:
    """Return the sorted k for which a track with these `segments` is scored at k * `stride` seconds."""
    ranges = [list_points_between(segment[0, 0], segment[-1, 0], stride) for segment in segments]
    return np.unique(np.concatenate(ranges))
