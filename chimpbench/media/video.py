"""Video frames with times in seconds from the first displayed frame.

Images, and therefore boxes, are in stored pixels after rotation to upright. Non-square pixels are not
rescaled, which matches CVAT. If the frame size changes, later frames are scaled to the first frame's size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, dropwhile, pairwise, takewhile
from pathlib import Path

import av
import numpy as np
from PIL import Image

from chimpbench.console import log_warning
from chimpbench.errors import MediaError
from chimpbench.media.container import (
    decode_video_frames,
    get_clock_origin,
    get_video_stream,
    is_still,
    is_truncated,
    open_media,
)
from chimpbench.media.damage import report_damage
from chimpbench.media.image import FrameConverter, read_image
from chimpbench.media.selective_decoding import TimestampedFrame

# A larger backward jump is a timestamp reset, as in concatenated camcorder files, and not jitter.
TIMESTAMP_RESET_SECONDS = 1.0
# FFmpeg's default for a video that declares neither a frame rate nor frame durations.
DEFAULT_FPS = 25
# A frame's time that was rounded to the millisecond still maps to that frame.
TIME_TOLERANCE_SECONDS = 0.0006
# A container without an index seeks to any packet, so the key frame that follows may be too late.
SEEK_PREROLL_SECONDS = (0.0, 2.0, 20.0)
MIN_SEEK_SECONDS = 1.0


@dataclass(frozen=True)
class Frame:
    """One displayed frame. It is converted to RGB lazily.

    Attributes:
        index: The 0-based index among the frames that could be decoded.
        time: Seconds from the first frame; strictly increasing.
        end: The end of its display time: the next frame's time, unless frames were lost. 0 for an image.
        size: The (width, height) of the upright image.
    """

    index: int
    time: float
    end: float
    size: tuple[int, int]
    _convert: Callable[[tuple[int, int]], Image.Image] = field(repr=False, compare=False)
    _encode: Callable[[tuple[int, int]], av.VideoFrame] | None = field(
        default=None, repr=False, compare=False
    )

    @cached_property
    def image(self) -> Image.Image:
        """The upright Pillow image, in mode RGB or RGBX. Cropping or resizing it is faster than `pixels`."""
        return self._convert(self.size)

    def resize_image(self, longer_side: int) -> Image.Image:
        """Return `image` scaled to `longer_side` pixels, without converting a video frame at full size."""
        return self._convert(compute_scaled_size(self.size, longer_side))

    def to_encoder_frame(self, size: tuple[int, int]) -> av.VideoFrame:
        """Return the upright frame at `size` (width, height), for `write_mp4`."""
        return (
            self._encode(size)
            if self._encode
            else av.VideoFrame.from_image(self._convert(size).convert("RGB"))
        )

    @property
    def pixels(self) -> np.ndarray:
        """The upright image as RGB uint8 [height, width, 3]."""
        return np.array(self.image.convert("RGB"))


def compute_scaled_size(size: tuple[int, int], longer_side: int) -> tuple[int, int]:
    """Return `size` (width, height) scaled to `longer_side` pixels, with the same aspect ratio."""
    width, height = (max(1, round(length * longer_side / max(size))) for length in size)
    return width, height


def read_frames(path: Path, intervals: np.ndarray | None = None) -> Iterator[Frame]:
    """Yield the frames of a video, or the single frame of an image.

    A damaged or truncated video yields the frames that can be decoded, and its damage is passed to
    `report_damage`.

    Args:
        path: A video or an image.
        intervals: Float [n, 2] seconds. Every frame is still yielded, but only those in or adjacent to an
            interval are guaranteed to have pixel data.

    Raises:
        MediaError: No frame can be decoded.
    """
    if is_still(path):
        image = read_image(path)
        resize = partial(image.resize, resample=Image.Resampling.BILINEAR, reducing_gap=2)
        yield Frame(0, 0.0, 0.0, image.size, resize)
        return
    with open_media(path) as container:
        stream = get_video_stream(container)
        if stream is None:
            raise MediaError("has no video stream")
        corrector = _TimestampCorrector(frame_interval=1 / float(stream.guessed_rate or DEFAULT_FPS))
        damage_tracker = _DamageTracker(path)

        def mark_damage() -> None:
            corrector.is_damaged = True
            damage_tracker.mark_next_frame()

        decoded = damage_tracker.count_frames(decode_video_frames(container, stream, mark_damage, intervals))
        for index, (time, end, frame) in enumerate(corrector.assign_times(decoded)):
            if index == 0:
                assert isinstance(frame, av.VideoFrame)
                convert = FrameConverter(frame)
            damage_tracker.report_frame(index, time, end, frame)
            yield _create_frame(index, time, end, convert, frame)
        if is_truncated(path, [stream]):
            report_damage(path, "truncated", end, end)
            log_warning(f"{path}: the file is cut off, and its video ends at {end:.2f} s.")
        elif corrector.is_damaged:
            damage_tracker.report_end()
            log_warning(f"{path}: the video is damaged, so some frames are missing or corrupt.")
        if corrector.has_reset:
            log_warning(
                f"{path}: the video's timestamps reset mid-stream. Later frames continue from the last time."
            )


def read_frames_between(path: Path, start: float, end: float) -> Iterator[Frame]:
    """Yield the frames that are displayed from `start` to `end` seconds, seeking to them where possible.

    After a seek, `Frame.index` counts from the key frame. Raises MediaError if there is no such frame.
    """
    frames: Iterator[Frame] = iter(())
    for preroll_seconds in SEEK_PREROLL_SECONDS:
        if start - preroll_seconds > MIN_SEEK_SECONDS:
            frames = _read_frames_after_seek(path, start - preroll_seconds)
            first_frame = next(frames, None)
            if first_frame and first_frame.time <= start + TIME_TOLERANCE_SECONDS:
                frames = chain([first_frame], frames)
                break
    else:
        frames = read_frames(path, np.array([[start, end]]))
    frames = dropwhile(lambda frame: frame.end <= start + TIME_TOLERANCE_SECONDS, frames)
    if (first_frame := next(frames, None)) is None:
        raise MediaError(f"its video ends before {start:g} s")
    yield first_frame
    yield from takewhile(lambda frame: frame.time < end, frames)


def _read_frames_after_seek(path: Path, time: float) -> Iterator[Frame]:
    """Yield the frames from a key frame near `time` seconds, which may be after it. None if seeking fails."""
    origin = get_clock_origin(path)
    with open_media(path) as container:
        stream = get_video_stream(container)
        if stream is None or origin is None or not stream.time_base:
            return
        if container.format.name == "mpeg":  # only some frames have a timestamp, and the rest are counted
            return
        try:
            container.seek(int((origin + time) / stream.time_base), stream=stream)
            decoded = dropwhile(_is_dependent_frame, decode_video_frames(container, stream))
            timestamp, first_frame = next(decoded, (None, None))
        except (av.FFmpegError, MediaError):
            return
        if timestamp is None:
            return
        assert isinstance(first_frame, av.VideoFrame)
        convert = FrameConverter(first_frame)
        corrector = _TimestampCorrector(frame_interval=1 / float(stream.guessed_rate or DEFAULT_FPS))
        offset = timestamp - origin
        timed_frames = corrector.assign_times(chain([(timestamp, first_frame)], decoded))
        for index, (start, end, frame) in enumerate(timed_frames):
            yield _create_frame(index, offset + start, offset + end, convert, frame)


def _create_frame(
    index: int, time: float, end: float, convert: FrameConverter, frame: av.VideoFrame | av.Packet
) -> Frame:
    return Frame(
        index, time, end, convert.size, partial(convert, frame), partial(convert.to_encoder_frame, frame)
    )


def _is_dependent_frame(timestamped_frame: TimestampedFrame) -> bool:
    timestamp, frame = timestamped_frame
    return timestamp is None or not (isinstance(frame, av.VideoFrame) and frame.key_frame)


class _DamageTracker:
    """Reports the time from each decoding error to the next intact key frame.

    The frames in between decode without an error, but are predicted from damaged ones. Errors are kept by
    frame index because the decoder runs ahead of the frames whose times are known.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._decoded_count = 0
        self._marked_indices: set[int] = set()
        self._previous_end = 0.0
        self._is_damaged = False

    def count_frames(self, decoded: Iterator[TimestampedFrame]) -> Iterator[TimestampedFrame]:
        """Yield `decoded` unchanged, keeping the index for `mark_next_frame`."""
        for timestamped_frame in decoded:
            self._decoded_count += 1
            yield timestamped_frame

    def mark_next_frame(self) -> None:
        self._marked_indices.add(self._decoded_count)

    def report_frame(self, index: int, time: float, end: float, frame: av.VideoFrame | av.Packet) -> None:
        """Report the frame's interval if it is damaged, and that of any frames lost before it."""
        if self._is_damaged or index in self._marked_indices:
            is_key_frame = frame.is_keyframe if isinstance(frame, av.Packet) else frame.key_frame
            self._is_damaged = frame.is_corrupt or not is_key_frame
            damage_end = end if self._is_damaged else time
            if damage_end > self._previous_end:
                report_damage(self._path, "video", self._previous_end, damage_end)
        self._previous_end = end

    def report_end(self) -> None:
        """Report errors that came after the last frame."""
        if self._decoded_count in self._marked_indices:
            report_damage(self._path, "video", self._previous_end, self._previous_end)


@dataclass
class _TimestampCorrector:
    """Derives strictly increasing times from raw timestamps, which may be missing, repeated or outliers.

    Attributes:
        frame_interval: Seconds between the last two frames; initially from the header's frame rate.
        is_damaged: Set by the caller after a decoding error. Later timestamp gaps count as lost frames.
        has_reset: Whether the raw timestamps have reset.
    """

    frame_interval: float
    is_damaged: bool = False
    has_reset: bool = False
    _origin: float = 0.0

    def assign_times(
        self, decoded: Iterator[TimestampedFrame]
    ) -> Iterator[tuple[float, float, av.VideoFrame | av.Packet]]:
        """Yield (time, end, frame) for each frame, in seconds from the first."""
        first_timestamp, frame = next(decoded)
        self._origin = first_timestamp or 0.0
        time = 0.0
        for (next_timestamp, next_frame), (lookahead, _) in pairwise(chain(decoded, [(None, frame)])):
            duration = self._get_declared_duration(frame)
            next_time = self._compute_next_time(time, duration, next_timestamp, lookahead)
            has_lost_frames = self.is_damaged and next_time - time > 1.5 * duration
            end = time + duration if has_lost_frames else next_time
            yield time, end, frame
            if not has_lost_frames:
                self.frame_interval = next_time - time
            time = next_time
            frame = next_frame
        yield time, time + self._get_declared_duration(frame), frame

    def _get_declared_duration(self, frame: av.VideoFrame | av.Packet) -> float:
        return float((frame.duration or 0) * (frame.time_base or 0)) or self.frame_interval

    def _compute_next_time(
        self, previous_time: float, duration: float, timestamp: float | None, lookahead: float | None
    ) -> float:
        """Return the corrected time of the frame after the one at `previous_time`. All values are seconds.

        Args:
            previous_time: The corrected time of the previous frame.
            duration: The declared duration of the previous frame.
            timestamp: The raw timestamp of this frame.
            lookahead: The raw timestamp of the frame after this one.
        """
        if timestamp is None:
            return previous_time + duration
        time = timestamp - self._origin
        if lookahead is not None:
            lookahead_time = lookahead - self._origin
            # If the neighbours are in order and this frame is not between them, it is an outlier.
            if previous_time < lookahead_time and not previous_time < time <= lookahead_time:
                return (previous_time + lookahead_time) / 2
        if time < previous_time - TIMESTAMP_RESET_SECONDS:
            self.has_reset = True
            self._origin = timestamp - (previous_time + duration)
            return previous_time + duration
        # Advancing by half a frame lets the raw timestamps overtake the corrected times again.
        return time if time > previous_time else previous_time + duration / 2
