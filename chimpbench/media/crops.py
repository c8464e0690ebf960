"""Square crops along tracks, extracted from a video once and stored in the cache.

An entry contains, in order: the JPEGs, a table of their (offset, length) grouped by track, the index as an
`.npz`, and a footer with the offsets of the table and the index.
"""

import hashlib
import io
import math
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from chimpbench.media.cache import Cache
from chimpbench.media.track_interpolation import (
    Box,
    TrackObservation,
    Tracks,
    clip_to_image,
    get_track_intervals,
    interpolate_track_boxes,
)
from chimpbench.media.video import TIME_TOLERANCE_SECONDS, Frame, read_frames

WHOLE_FRAME = ""
# The first quality within MAX_JPEG_BYTES is used. Only detailed images, such as foliage, need the lower ones.
JPEG_QUALITIES = (80, 65, 50)
# For crops up to 128 px, and proportional to area above that. With the index, 0.48 GB per hour at 30 fps.
MAX_JPEG_BYTES = 4400
# Keeps every frame at 30 fps, allowing for jitter, and every second frame at 50 or 60 fps.
MIN_CROP_INTERVAL_SECONDS = 1 / 36

# Returns the JPEG of a box in a frame, or None if the box is outside the frame.
BoxEncoder = Callable[[Frame, Box], bytes | None]

_FOOTER = struct.Struct("<2q")
_TABLE_ROW_BYTES = 16


@dataclass(frozen=True, eq=False)
class _CropCacheEntry:
    """The inputs of one cache entry, from which it is recomputed after an eviction."""

    cache: Cache
    path: Path
    tracks: Tracks | None
    size: int
    boxes_digest: str | None

    @property
    def track_ids(self) -> list[str]:
        return [WHOLE_FRAME] if self.tracks is None else sorted(self.tracks)

    @property
    def parameters(self) -> dict[str, object]:
        return {"crops": self.boxes_digest, "size": self.size, "jpeg": [JPEG_QUALITIES, MAX_JPEG_BYTES]}

    def open_file(self, frames: Iterator[Frame] | None = None, encode: BoxEncoder | None = None) -> BinaryIO:
        return self.cache.open_entry(self.path, self.parameters, partial(self._write_crops, frames, encode))

    def _write_crops(self, frames: Iterator[Frame] | None, encode: BoxEncoder | None, file: BinaryIO) -> None:
        encode = encode or partial(encode_crop, size=self.size)
        cutter = CropCutter(self.track_ids, encode, file)
        for frame, observations in self._iter_observations(frames):
            cutter.add_frame(frame, observations)
        builders = cutter.builders
        table_offset = file.tell()
        for builder in builders.values():
            file.write(builder.byte_ranges)
        index_offset = file.tell()
        np.savez(
            file,
            duration=frame.end,
            frame_times=cutter.frame_times,
            crop_counts=np.array([len(builder.times) for builder in builders.values()], np.int64),
            span_counts=np.array([len(builder.starts) for builder in builders.values()], np.int64),
            times=np.concatenate([[], *(builder.times for builder in builders.values())]),
            spans=np.hstack([np.empty((3, 0)), *(builder.intervals for builder in builders.values())]),
        )
        file.write(_FOOTER.pack(table_offset, index_offset))

    def _iter_observations(
        self, frames: Iterator[Frame] | None
    ) -> Iterator[tuple[Frame, dict[str, TrackObservation]]]:
        if self.tracks is not None:
            frames = frames or read_frames(self.path, get_track_intervals(*self.tracks.values()))
            return interpolate_track_boxes(frames, self.tracks)
        frames = frames or read_frames(self.path)
        unbounded_box = (0.0, 0.0, math.inf, math.inf)
        return ((frame, {WHOLE_FRAME: TrackObservation(unbounded_box, frame.time)}) for frame in frames)


class CropCutter:
    """Selects the crops of consecutive frames, writes their JPEGs to `file`, and indexes them.

    Attributes:
        last_crop_time: That of the last frame on which every track was cropped, in seconds.
    """

    def __init__(self, track_ids: Iterable[str], encode: BoxEncoder, file: BinaryIO) -> None:
        self.builders = {track: _TrackIndexBuilder() for track in track_ids}
        self.frame_times = array("d")
        self.last_crop_time = -math.inf
        self._encode = encode
        self._file = file

    def add_frame(self, frame: Frame, observations: Mapping[str, TrackObservation]) -> None:
        self.frame_times.append(frame.time)
        is_due = frame.time - self.last_crop_time >= MIN_CROP_INTERVAL_SECONDS
        if is_due:
            self.last_crop_time = frame.time
        for track, (box, visible_from) in observations.items():
            builder = self.builders[track]
            # A segment's first frame is always stored, so that a very short track has a crop.
            if is_due or not builder.is_visible_at(visible_from):
                jpeg = self._encode(frame, box)
                if jpeg is None:
                    continue
                builder.add_crop(frame.time, visible_from, self._file.tell(), len(jpeg))
                self._file.write(jpeg)
            builder.ends[-1] = frame.end


@dataclass
class _TrackIndexBuilder:
    """Accumulates one track's index while the entry is written.

    Attributes:
        times: The time of each crop, in seconds.
        byte_ranges: The offset and length of each crop's JPEG, interleaved.
        starts: The start of each interval in which the track is continuously visible, in seconds.
        ends: The end of each interval.
        first_crop_indices: The index of each interval's first crop.
    """

    times: array = field(default_factory=lambda: array("d"))
    byte_ranges: array = field(default_factory=lambda: array("q"))
    starts: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    first_crop_indices: list[int] = field(default_factory=list)

    @property
    def intervals(self) -> np.ndarray:
        return np.array([self.starts, self.ends, self.first_crop_indices], np.float64)

    def is_visible_at(self, time: float) -> bool:
        return bool(self.ends) and self.ends[-1] >= time

    def add_crop(self, time: float, visible_from: float, offset: int, length: int) -> None:
        if not self.is_visible_at(visible_from):
            self.starts.append(visible_from)
            self.ends.append(visible_from)
            self.first_crop_indices.append(len(self.times))
        self.times.append(time)
        self.byte_ranges.extend((offset, length))


@dataclass(frozen=True, eq=False)
class _TrackIndex:
    """One track's part of the index.

    Attributes:
        first_row: The row of the track's first crop in the entry's table.
        times: [crops] seconds.
        intervals: [3, intervals]: the start, end and first crop index of each interval of visibility.
    """

    first_row: int
    times: np.ndarray
    intervals: np.ndarray


@dataclass(frozen=True, eq=False)
class CropStore:
    """One video's cached crops. It is picklable, and keeps no file open between calls.

    Attributes:
        duration: The end of the last frame, in seconds.
    """

    duration: float
    _entry: _CropCacheEntry = field(repr=False)
    _frame_times: np.ndarray = field(repr=False)
    _tracks: dict[str, _TrackIndex] = field(repr=False)

    def get_frame_indices(self, times: ArrayLike) -> np.ndarray:
        """Return the index of the source frame displayed at each time, clamped to the video's range."""
        query_times = np.add(times, TIME_TOLERANCE_SECONDS)
        return np.maximum(np.searchsorted(self._frame_times, query_times, side="right") - 1, 0)

    def get_crop_times(self, track: str) -> np.ndarray:
        """Return the times of the stored crops of `track`, as ascending float64 seconds."""
        return self._tracks[track].times.copy()

    def find_nearest_crops(self, track: str, times: ArrayLike) -> np.ndarray:
        """Return the index of the stored crop nearest to each time, or -1 where `track` is not visible.

        A track is visible while a frame with its box is displayed, and at the end time of the video if the
        last frame has its box.
        """
        index = self._tracks[track]
        query_times = np.asarray(times, np.float64)
        if not len(index.times):
            return np.full(query_times.shape, -1)
        starts, ends, first_crop_indices = index.intervals
        interval_indices = np.searchsorted(starts, query_times + TIME_TOLERANCE_SECONDS, side="right") - 1
        ends = np.where(ends == self.duration, ends + TIME_TOLERANCE_SECONDS, ends - TIME_TOLERANCE_SECONDS)
        next_indices = np.minimum(np.searchsorted(index.times, query_times), len(index.times) - 1)
        previous_indices = np.maximum(next_indices - 1, 0)
        is_previous_nearer = (
            query_times - index.times[previous_indices] <= index.times[next_indices] - query_times
        )
        nearest_indices = np.where(is_previous_nearer, previous_indices, next_indices)
        bounds = np.append(first_crop_indices, len(index.times)).astype(np.int64)
        nearest_indices = np.clip(nearest_indices, bounds[interval_indices], bounds[interval_indices + 1] - 1)
        is_visible = (interval_indices >= 0) & (query_times < ends[interval_indices])
        return np.where(is_visible, nearest_indices, -1)

    def read(self, track: str, indices: ArrayLike) -> np.ndarray:
        """Return the crops of `track` at [T] `indices`, as RGB uint8 [T, size, size, 3].

        Raises:
            IndexError: An index is negative or past the last crop.
        """
        index = self._tracks[track]
        size = self._entry.size
        unique_indices, inverse = np.unique(np.asarray(indices, np.int64), return_inverse=True)
        crops = np.empty((len(unique_indices), size, size, 3), np.uint8)
        if not len(unique_indices):
            return crops
        min_index = int(unique_indices[0])
        max_index = int(unique_indices[-1])
        if min_index < 0 or max_index >= len(index.times):
            raise IndexError(
                f"track {track!r} has {len(index.times)} crops; requested {min_index} to {max_index}"
            )
        with self._entry.open_file() as file:
            # Offsets are not kept in memory, because those of a recomputed entry may differ.
            table_offset, _ = _read_footer(file)
            file.seek(table_offset + (index.first_row + min_index) * _TABLE_ROW_BYTES)
            table = file.read((max_index - min_index + 1) * _TABLE_ROW_BYTES)
            byte_ranges = np.frombuffer(table, np.int64).reshape(-1, 2)[unique_indices - min_index]
            image = Image.new("RGB", (size, size))
            for crop, (offset, length) in zip(crops, byte_ranges.tolist(), strict=True):
                file.seek(offset)
                # Twice as fast as Image.open, which parses the header in Python.
                image.frombytes(file.read(length), "jpeg", "RGB", "")
                crop.data.cast("B")[:] = image.tobytes()
        return crops[inverse]

    def open_derived_entry(
        self, parameters: dict[str, object], write: Callable[[BinaryIO], None]
    ) -> BinaryIO:
        """Call `Cache.open_entry` for data that is derived from these crops."""
        return self._entry.cache.open_entry(self._entry.path, self._entry.parameters | parameters, write)


def cache_crops(
    cache: Cache,
    path: Path,
    tracks: Tracks | None,
    size: int,
    frames: Iterator[Frame] | None = None,
    encode: BoxEncoder | None = None,
) -> CropStore:
    """Extract the crops of all tracks in one pass over the video, unless they are already cached.

    Args:
        cache: The cache that stores the crops.
        path: A video or an image.
        tracks: Each track's segments: float64 [n, 5] rows of (time, x1, y1, x2, y2), sorted by time, in
            seconds and pixels of the upright frame. Boxes are interpolated within a segment, and there are
            no crops between segments. None selects the whole frame, under the track id `WHOLE_FRAME`.
        size: The side length in pixels to which each box is resized, after clipping to the frame.
        frames: The decoded frames, for a caller that shares the pass. They are not consumed on a cache hit.
        encode: Gives the results of `encode_crop`, for a caller that has computed them before.

    Raises:
        MediaError: The video cannot be read.
    """
    boxes_digest = None if tracks is None else _hash_tracks(tracks)
    entry = _CropCacheEntry(cache, path.absolute(), tracks, size, boxes_digest)
    with entry.open_file(frames, encode) as file:
        _, index_offset = _read_footer(file)
        file.seek(index_offset)
        index = dict(np.load(io.BytesIO(file.read()[: -_FOOTER.size])))
    crop_offsets = np.cumsum([0, *index["crop_counts"]]).tolist()
    interval_offsets = np.cumsum([0, *index["span_counts"]]).tolist()
    track_indices = {}
    for i, track in enumerate(entry.track_ids):
        times = index["times"][crop_offsets[i] : crop_offsets[i + 1]]
        intervals = index["spans"][:, interval_offsets[i] : interval_offsets[i + 1]]
        track_indices[track] = _TrackIndex(crop_offsets[i], times, intervals)
    return CropStore(float(index["duration"]), entry, index["frame_times"], track_indices)


def encode_crop(frame: Frame, box: Box, size: int) -> bytes | None:
    """Return the resized crop of `box` as a JPEG, or None if `box` is outside `frame`."""
    clipped_box = clip_to_image(box, *frame.size)
    if clipped_box is None:
        return None
    crop = frame.image.resize((size, size), Image.Resampling.BILINEAR, clipped_box, reducing_gap=2.0)
    for quality in JPEG_QUALITIES:
        jpeg = io.BytesIO()
        crop.save(jpeg, "JPEG", quality=quality, optimize=True)
        if jpeg.tell() <= MAX_JPEG_BYTES * max(1, size / 128) ** 2:
            break
    return jpeg.getvalue()


def _hash_tracks(tracks: Tracks) -> str:
    hasher = hashlib.sha256()
    for track in sorted(tracks):
        hasher.update(repr((str(track), [len(segment) for segment in tracks[track]])).encode())
        for segment in tracks[track]:
            hasher.update(np.asarray(segment, np.float64).tobytes())
    return hasher.hexdigest()


def _read_footer(file: BinaryIO) -> tuple[int, int]:
    file.seek(-_FOOTER.size, io.SEEK_END)
    table_offset, index_offset = _FOOTER.unpack(file.read(_FOOTER.size))
    return table_offset, index_offset
