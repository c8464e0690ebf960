"""The duration, image size and frame times of a recording: measured lazily, or else as declared."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
from PIL import ExifTags

from chimpbench.errors import InputError, MediaError
from chimpbench.formats.options import Size
from chimpbench.media.container import (
    MediaInfo,
    decode_video_frames,
    get_video_stream,
    is_still,
    open_image,
    open_media,
    probe_media,
)
from chimpbench.media.video import read_frames

TRANSPOSED_EXIF_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(eq=False)
class MediaProperties:
    """The properties of one recording's media file.

    Attributes:
        path: The media file, or None if it was not found.
        fps: The value of fps=, which overrides the file's timestamps.
        declared_fps: Like `declared_size` and `declared_duration`, a fallback if the file cannot be measured.
        error: The reason why the file cannot be read. It is set when `media_info` is first accessed.
    """

    name: str
    path: Path | None = None
    fps: float | None = None
    declared_fps: float | None = None
    declared_size: Size | None = None
    declared_duration: float | None = None
    error: str = ""

    @cached_property
    def is_still(self) -> bool:
        return is_still(self.path or Path(self.name))

    @cached_property
    def media_info(self) -> MediaInfo | None:
        try:
            return probe_media(self.path) if self.path else None
        except (MediaError, OSError) as error:
            self.error = str(error)
            return None

    @property
    def duration(self) -> float | None:
        """The duration in seconds."""
        return (self.media_info.duration if self.media_info else None) or self.declared_duration

    @cached_property
    def measured_size(self) -> Size | None:
        """The (width, height) of the upright image, in pixels."""
        if not (self.path and self.media_info and self.media_info.has_video):
            return None
        if not self.is_still:
            return next(read_frames(self.path)).image.size
        with open_image(self.path) as image:
            is_sideways = image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSED_EXIF_ORIENTATIONS
            return (image.height, image.width) if is_sideways else image.size

    @cached_property
    def display_scale(self) -> tuple[float, float]:
        """Displayed pixels per stored pixel, along x and y of the upright image.

        A browser makes non-square pixels square by enlarging one side. It never shrinks the other.
        """
        if not (self.path and self.media_info and self.media_info.has_video) or self.is_still:
            return 1.0, 1.0
        with open_media(self.path) as container:
            stream = get_video_stream(container)
            aspect_ratio = float(stream.sample_aspect_ratio or 1) if stream else 1.0
            if stream is None or aspect_ratio == 1:
                return 1.0, 1.0
            _, frame = next(decode_video_frames(container, stream))
            is_sideways = isinstance(frame, av.VideoFrame) and round(frame.rotation / 90) % 2 == 1
        x_scale = max(aspect_ratio, 1.0)
        y_scale = max(1 / aspect_ratio, 1.0)
        return (y_scale, x_scale) if is_sideways else (x_scale, y_scale)

    @property
    def size(self) -> Size | None:
        return self.measured_size or self.declared_size

    @cached_property
    def _frame_boundaries(self) -> list[float] | None:
        """The start time of each frame, followed by the end time of the last frame, in seconds."""
        if self.fps or not (self.path and self.media_info and self.media_info.has_video):
            return None
        intervals = [(frame.time, frame.end) for frame in read_frames(self.path)]
        return [time for time, _ in intervals] + [intervals[-1][1]]

    def clear_frame_times(self) -> None:
        """Free the memory of the frame times. They are measured again if they are needed."""
        vars(self).pop("_frame_boundaries", None)

    @property
    def has_frame_times(self) -> bool:
        return bool(self._frame_boundaries or self.fps or self.declared_fps)

    @property
    def frame_count(self) -> int | None:
        if self._frame_boundaries:
            return len(self._frame_boundaries) - 1
        return round(self.duration * self.frame_rate) if self.duration else None

    @property
    def frame_rate(self) -> float:
        """Frames per second; the mean, if the rate varies."""
        if self._frame_boundaries:
            return (len(self._frame_boundaries) - 1) / self._frame_boundaries[-1]
        rate = self.fps or self.declared_fps
        if not rate:
            raise InputError(
                f"The frame times of {self.name} are unavailable. Set its frame rate with fps=. "
                "To export a study whose recordings have moved, add media_root=."
            )
        return rate

    @property
    def header_frame_rate(self) -> float:
        """Frames per second according to the container's header, or 0 if unknown."""
        if not (self.path and self.media_info and self.media_info.has_video) or self.is_still:
            return self.fps or 0.0
        with open_media(self.path) as container:
            stream = get_video_stream(container)
            return float((stream and stream.average_rate) or 0)

    def get_frame_time(self, frame_index: int) -> float:
        """Return the start time of a zero-based frame. Past the last frame, extrapolate at the mean rate."""
        boundaries = self._frame_boundaries
        return (
            boundaries[frame_index]
            if boundaries and 0 <= frame_index < len(boundaries)
            else frame_index / self.frame_rate
        )

    def get_frame_index(self, time: float) -> int:
        """Return the index of the frame whose start is nearest to `time`, in seconds."""
        boundaries = self._frame_boundaries
        if not boundaries:
            return round(time * self.frame_rate)
        next_index = bisect_left(boundaries, time, hi=len(boundaries) - 2)
        return (
            next_index - 1
            if next_index and time - boundaries[next_index - 1] < boundaries[next_index] - time
            else next_index
        )
