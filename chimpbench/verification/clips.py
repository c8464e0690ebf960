"""What the page plays for a detection: a clip in a format that browsers decode, and its spectrogram."""

import io
import wave
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.config.constraints import Channel
from chimpbench.errors import MediaError
from chimpbench.files import translate_read_errors
from chimpbench.media.audio_excerpts import read_excerpt
from chimpbench.media.clips import write_video_clip
from chimpbench.media.container import is_still, probe_media
from chimpbench.media.video import read_frames
from chimpbench.study.detections import has_box_detections, select_track_boxes
from chimpbench.study.tables import Study
from chimpbench.study.tracks import build_tracks, clip_tracks
from chimpbench.verification.spectrogram import draw_band_spectrogram

MAX_VIDEO_SIDE = 854
MAX_VIDEO_FPS = 31
MAX_IMAGE_SIDE = 2048
ENCODER_OPTIONS = {
    "preset": "ultrafast",
    "crf": "26",
    "maxrate": "4M",
    "bufsize": "4M",
    "g": "50",
    "threads": "1",
}
MIN_PLAYBACK_RATE = 8000  # Hz; browsers refuse lower sample rates
MAX_GAIN = 100.0
POINT_MARGIN_SECONDS = 0.25
# Without `context`, a clip extends beyond its detection by the detection's duration, within these limits.
CONTEXT_RANGE_SECONDS = (0.25, 2.0)


class Detection(NamedTuple):
    """The columns of a detection that `review` uses."""

    file: str
    start: float
    end: float
    label: str
    track: str
    score: float


@dataclass(frozen=True)
class Clip:
    """The files that the page loads for one detection.

    Attributes:
        description: The `kind` of media, the `start` and `end` that it shows, the spectrogram's `band` in
            Hz, the `size` of the recording's frames, and `boxes`: segments of (time, x1, y1, x2, y2).
    """

    description: dict[str, Any]
    media: bytes = field(repr=False)
    media_type: str
    spectrogram: bytes = field(default=b"", repr=False)


class ClipBuilder:
    """Cuts the clips of a prediction's detections. Several threads may use it.

    Args:
        prediction: Its boxes need not be loaded.
        band_hz: The spectrogram's range; None for all that a recording has.
        channel: The audio channel.
        context_seconds: Shown on each side of a detection; None to follow its duration.
        max_seconds: Only this much of the middle of a longer detection is asked about.
    """

    def __init__(
        self,
        prediction: Study,
        band_hz: tuple[float, float] | None,
        channel: Channel,
        context_seconds: float | None,
        max_seconds: float,
    ) -> None:
        self._prediction = prediction
        self._band_hz = band_hz
        self._channel = channel
        self._context_seconds = context_seconds
        self._max_seconds = max_seconds
        self._box_lock = Lock()

    def get_question_interval(self, detection: Detection) -> tuple[float, float]:
        """Return the seconds that a verdict on `detection` is about."""
        if detection.end - detection.start <= self._max_seconds:
            return detection.start, detection.end
        start = round((detection.start + detection.end - self._max_seconds) / 2, 3)
        return start, start + self._max_seconds

    def find_clip_interval(self, detection: Detection) -> tuple[float, float]:
        """Return the seconds that the clip covers. Raises MediaError."""
        path = self._prediction.path(detection.file)
        with translate_read_errors(path):
            duration = probe_media(path).duration
        if is_still(path):
            return 0.0, 0.0
        start, end = self.get_question_interval(detection)
        if start >= duration:
            raise MediaError(f"ends at {duration:g} s, before this detection")
        context = self._context_seconds
        if context is None:
            context = float(np.clip(end - start or np.inf, *CONTEXT_RANGE_SECONDS))
        if start == end:
            context = max(context, POINT_MARGIN_SECONDS)
        return round(max(0.0, start - context), 6), round(min(duration, end + context), 6)

    def get_boxed_study(self) -> Study:
        """Return the prediction with its boxes, which are read on the first call."""
        with self._box_lock:
            return self._boxed_study

    def build_clip(self, detection: Detection) -> Clip:
        """Raises MediaError if the recording cannot be read."""
        start, end = self.find_clip_interval(detection)
        path = self._prediction.path(detection.file)
        description: dict[str, Any] = {"start": start, "end": end}
        with translate_read_errors(path):
            if is_still(path):
                frame = next(read_frames(path))
                image = frame.resize_image(min(MAX_IMAGE_SIDE, max(frame.size)))
                description |= {
                    "kind": "image",
                    "size": frame.size,
                    "boxes": self._list_image_boxes(detection),
                }
                return Clip(description, _encode_image(image, "JPEG"), "image/jpeg")
            media_info = probe_media(path)
            spectrogram = b""
            if media_info.channels:
                samples, sample_rate = read_excerpt(path, start, end, self._channel)
                description["band"] = self._limit_band(sample_rate)
                spectrogram = _encode_image(
                    draw_band_spectrogram(samples, sample_rate, description["band"]), "PNG"
                )
            if media_info.has_video:
                with TemporaryDirectory(prefix="chimpbench-") as directory:
                    clip_path = Path(directory, "clip.mp4")
                    size = write_video_clip(
                        path,
                        (start, end),
                        clip_path,
                        ENCODER_OPTIONS,
                        self._channel,
                        MAX_VIDEO_SIDE,
                        MAX_VIDEO_FPS,
                    )
                    description |= {
                        "kind": "video",
                        "size": size,
                        "boxes": self._list_segments(detection, start, end),
                    }
                    return Clip(description, clip_path.read_bytes(), "video/mp4", spectrogram)
            if not media_info.channels:
                raise MediaError("the audio's codec is not supported")
            if sample_rate < MIN_PLAYBACK_RATE:
                samples, sample_rate = read_excerpt(path, start, end, self._channel, MIN_PLAYBACK_RATE)
        return Clip(
            description | {"kind": "audio"}, _encode_wav(samples, sample_rate), "audio/wav", spectrogram
        )

    @cached_property
    def _boxed_study(self) -> Study:
        if has_box_detections(self._prediction):
            return self._prediction
        return Study.load(self._prediction.root, ["boxes"])

    def _limit_band(self, sample_rate: int) -> tuple[float, float]:
        nyquist_hz = sample_rate / 2
        low_hz, high_hz = self._band_hz or (0.0, nyquist_hz)
        return (low_hz, min(high_hz, nyquist_hz)) if low_hz < 0.9 * nyquist_hz else (0.0, nyquist_hz)

    def _list_segments(self, detection: Detection, start: float, end: float) -> list[list[list[float]]]:
        if not detection.track:
            return []
        tracks = build_tracks(select_track_boxes(self.get_boxed_study(), detection.file, detection.track))
        segments = clip_tracks(tracks, np.array([[start, end]])).get(detection.track, [])
        return [segment.round(3).tolist() for segment in segments]

    def _list_image_boxes(self, detection: Detection) -> list[list[list[float]]]:
        boxes = self.get_boxed_study().select_files([detection.file]).boxes
        corners = boxes.loc[boxes["label"].eq(detection.label), XYXY_COLUMNS]
        return [[[0.0, *box]] for box in corners.to_numpy().tolist()]


def _encode_image(image: Image.Image, image_format: str) -> bytes:
    contents = io.BytesIO()
    image.save(contents, image_format, quality=90, compress_level=1)
    return contents.getvalue()


def _encode_wav(samples: np.ndarray, sample_rate: int) -> bytes:
    """Return 16-bit audio at nearly full scale, since a distant call is inaudible on a laptop."""
    centred = samples - samples.mean()
    gain = 0.9 / max(float(np.abs(centred).max()), 0.9 / MAX_GAIN)
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes((centred * gain * 32767).astype(np.int16).tobytes())
    return contents.getvalue()
