"""Cutting crops and thumbnails during the detector's pass over a video, so that it is decoded once.

Tracks are final only at the end of the video. So decoded frames are retained for a few seconds, and are then
cropped along provisional tracks of the recent detections. An image is used only if its box is that of a final
track, and the frames of any other box are decoded again. The results are therefore those of two passes.
"""

import io
import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np

from chimpbench.data.chunk_reader import InputSpec
from chimpbench.media.box_spool import BoxSpool
from chimpbench.media.crops import CropCutter, encode_crop
from chimpbench.media.track_interpolation import interpolate_track_boxes
from chimpbench.media.track_thumbnails import (
    ThumbnailBox,
    encode_thumbnail,
    list_thumbnail_boxes,
    pair_with_frames,
)
from chimpbench.media.video import Frame, read_frames
from chimpbench.runtime.execution import get_thread_count
from chimpbench.study.detection_files import DETECTION_COLUMNS, TIME
from chimpbench.study.tracks import Tracks

CONTEXT_SECONDS = 4.0  # of earlier detections, from which provisional tracks start
STEP_SECONDS = 2.0  # between runs of the tracker
BRIDGED_GAP_SECONDS = 1.0  # the default tracker's timeout; longer gaps are decoded again
# The limits of the retained frames. They hold 7 s of 720p at 25 frames/s for each thread.
BYTES_PER_THREAD = 2**28
MAX_BYTES = 2**30
BYTES_PER_PIXEL = 1.5


class CropPrefetcher:
    """A `DetectionObserver` for one video.

    Args:
        input_spec: That of the behaviour model.
        find_tracks: Returns the tracks of rows of `DETECTION_COLUMNS`.
        intervals: The times that the detector processes: [intervals, 2], in seconds.
        detector_fps: The maximum frame rate of the detector's input.
        file: An empty temporary file for the images.

    Attributes:
        crops: The crops that have been cut.
        thumbnails: A thumbnail of every box, since it is not yet known which will be shown.
    """

    def __init__(
        self,
        input_spec: InputSpec,
        find_tracks: Callable[[np.ndarray], Tracks],
        intervals: np.ndarray,
        detector_fps: float,
        file: BinaryIO,
    ) -> None:
        self.crops = BoxSpool(partial(encode_crop, size=input_spec.size), file)
        self.thumbnails = BoxSpool(encode_thumbnail, file)
        self._input_spec = input_spec
        self._find_tracks = find_tracks
        self._intervals = intervals
        # The later detections on which a frame's smoothed box depends.
        self._lookahead_seconds = (
            BRIDGED_GAP_SECONDS + input_spec.box_smoothing_seconds / 2 + 2 / detector_fps
        )
        self._max_bytes = min(MAX_BYTES, BYTES_PER_THREAD * get_thread_count())
        self._retained_frames: deque[Frame] = deque()
        self._recent_rows = np.empty((0, len(DETECTION_COLUMNS)))
        self._last_crop_time = -math.inf
        self._unread_frames: Iterator[Frame] = iter(())
        self._frame_bounds = array("d")  # the time and the end of each frame
        self._frame_size = (0, 0)

    def observe_frames(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        self._unread_frames = frames
        for frame in frames:
            self._frame_bounds.extend((frame.time, frame.end))
            self._frame_size = frame.size
            # Other frames may be placeholders, without pixels.
            if ((self._intervals[:, 0] <= frame.time) & (frame.time <= self._intervals[:, 1])).any():
                self._retained_frames.append(frame)
            if len(self._retained_frames) * math.prod(frame.size) * BYTES_PER_PIXEL > self._max_bytes:
                self._retained_frames.clear()
                self._max_bytes = 0  # some frames of every GOP would be decoded again
            yield frame

    def observe_detections(self, rows: np.ndarray, end_time: float) -> None:
        start_time = self._retained_frames[0].time if self._retained_frames else end_time
        rows = np.vstack([self._recent_rows, rows])
        self._recent_rows = rows[rows[:, TIME] >= start_time - CONTEXT_SECONDS]
        if end_time - self._lookahead_seconds >= start_time + STEP_SECONDS:
            self._cut_images(end_time - self._lookahead_seconds)

    def replay_frames(self, path: Path, tracks: Tracks) -> Iterator[Frame] | None:
        """Return every frame, with pixels where the spools lack a box of the final `tracks`.

        Return None if no frame was observed, since the detections are from an earlier run.
        """
        if not self._frame_bounds:
            return None
        self._cut_images(math.inf)
        for frame in self._unread_frames:
            self._frame_bounds.extend((frame.time, frame.end))
        cutter = CropCutter(tracks, self.crops.probe_box, io.BytesIO())
        crop_tracks = self._input_spec.transform_tracks(tracks)
        for frame, observations in interpolate_track_boxes(self._iter_placeholders(), crop_tracks):
            cutter.add_frame(frame, observations)
        for frame, boxes in pair_with_frames(self._iter_placeholders(), list_thumbnail_boxes(tracks)):
            for thumbnail in boxes:
                self.thumbnails.probe_box(frame, thumbnail.box)
        if times := self.crops.missed_times + self.thumbnails.missed_times:
            return read_frames(path, np.column_stack([times, times]))
        return self._iter_placeholders()

    def _cut_images(self, end_time: float) -> None:
        """Store the images of the retained frames before `end_time` seconds, and release those frames."""
        if not self._retained_frames:
            return
        tracks = self._find_tracks(self._recent_rows)
        start_time = self._retained_frames[0].time - 1e-3  # times of detections are rounded
        boxes = sorted(
            ThumbnailBox(time, 0, track, (x1, y1, x2, y2))
            for track, segments in tracks.items()
            for time, x1, y1, x2, y2 in np.vstack(segments).tolist()
            if time >= start_time
        )

        def iter_released_frames() -> Iterator[Frame]:
            while self._retained_frames and self._retained_frames[0].time < end_time:
                yield self._retained_frames.popleft()

        def store_thumbnails() -> Iterator[Frame]:
            for frame, frame_boxes in pair_with_frames(iter_released_frames(), boxes):
                for thumbnail in frame_boxes:
                    self.thumbnails.store_box(frame, thumbnail.box)
                yield frame

        cutter = CropCutter(tracks, self.crops.store_box, io.BytesIO())
        cutter.last_crop_time = self._last_crop_time
        crop_tracks = self._input_spec.transform_tracks(tracks)
        for frame, observations in interpolate_track_boxes(store_thumbnails(), crop_tracks):
            cutter.add_frame(frame, observations)
        self._last_crop_time = cutter.last_crop_time

    def _iter_placeholders(self) -> Iterator[Frame]:
        for index, (time, end) in enumerate(np.reshape(self._frame_bounds, (-1, 2)).tolist()):
            yield Frame(index, time, end, self._frame_size, _reject_conversion)


def _reject_conversion(size: tuple[int, int]) -> NoReturn:
    raise RuntimeError(f"A frame that was not decoded again was needed at size={size}.")
