"""Writing arrays as lossless media files, so that they are resampled, mixed and resized as files are."""

import math
from fractions import Fraction
from numbers import Real
from pathlib import Path

import av
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.io import wavfile

from chimpbench.errors import InputError

MAX_CHANNEL_COUNT = 64
SAMPLE_RATE_RANGE = (1000, 1_000_000)
FPS_RANGE = (0.01, 1000)


def write_waveform(directory: Path, waveform: ArrayLike, sample_rate: float | None) -> Path:
    """Write [samples], or two axes with the channels on the shorter one, as a WAV file. Return its path."""
    path = directory / "waveform.wav"
    samples = _to_samples(waveform)
    wavfile.write(path, _validate_sample_rate(sample_rate), samples)
    return path


def write_image(directory: Path, image: ArrayLike) -> Path:
    """Write uint8 RGB [height, width, 3] as an uncompressed image file. Return its path."""
    path = directory / "image.bmp"
    Image.fromarray(_to_pixels(image, "An image", ("height", "width"))).save(path)
    return path


def write_frames(
    directory: Path, frames: ArrayLike, fps: float, waveform: ArrayLike | None, sample_rate: float | None
) -> Path:
    """Write uint8 RGB [frames, height, width, 3], and any `waveform`, as an uncompressed video file."""
    path = directory / "video.mov"
    pixels = _to_pixels(frames, "A video", ("frames", "height", "width"))
    _require_range("fps", fps, FPS_RANGE)
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("rawvideo", Fraction(float(fps)).limit_denominator(1001))
        encoder = video_stream.codec_context
        encoder.height = pixels.shape[1]
        encoder.width = pixels.shape[2]
        encoder.pix_fmt = "rgba"  # rows of rgb24 with an odd width are read back misaligned
        if waveform is not None:
            _write_audio_stream(container, _to_samples(waveform), _validate_sample_rate(sample_rate))
        for image in pixels:
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(video_stream.encode(None))
    return path


def _write_audio_stream(
    container: av.container.OutputContainer, samples: np.ndarray, sample_rate: int
) -> None:
    layout = f"{samples.shape[1]} channels"
    stream = container.add_stream("pcm_f32le", sample_rate, layout=layout)
    for start_index in range(0, len(samples), sample_rate):
        block = samples[start_index : start_index + sample_rate]
        frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), "flt", layout)
        frame.sample_rate = sample_rate
        frame.pts = start_index
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))


def _to_samples(waveform: ArrayLike) -> np.ndarray:
    """Return contiguous float32 [samples, channels], with signed integers scaled to the range -1 to 1."""
    samples = np.asarray(waveform)
    description = f"{samples.dtype} {list(samples.shape)}"
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    is_supported_type = samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)
    if samples.ndim != 2 or not samples.size or samples.shape[1] > MAX_CHANNEL_COUNT or not is_supported_type:
        raise InputError(
            f"A waveform must be float, int16 or int32 [samples] or [channels, samples], not {description}."
        )
    if samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if not np.isfinite(samples).all():
        raise InputError("The waveform has NaN or infinite samples. Replace them with 0.")
    return np.ascontiguousarray(samples, np.float32)


def _to_pixels(array: ArrayLike, subject: str, axis_names: tuple[str, ...]) -> np.ndarray:
    pixels = np.asarray(array)
    if pixels.dtype != np.uint8 or pixels.shape[len(axis_names) :] != (3,) or not pixels.size:
        raise InputError(
            f"{subject} must be uint8 RGB [{', '.join(axis_names)}, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}."
        )
    return np.ascontiguousarray(pixels)


def _validate_sample_rate(sample_rate: float | None) -> int:
    if sample_rate is None:
        raise InputError("A waveform needs its sample_rate=, in Hz.")
    _require_range("sample_rate", sample_rate, SAMPLE_RATE_RANGE)
    if sample_rate != math.floor(sample_rate):
        raise InputError(f"sample_rate={sample_rate}: use a whole number of Hz.")
    return int(sample_rate)


def _require_range(name: str, value: object, bounds: tuple[float, float]) -> None:
    if not isinstance(value, Real) or not bounds[0] <= float(value) <= bounds[1]:
        raise InputError(f"{name}={value}: use a number from {bounds[0]:,} to {bounds[1]:,}.")
