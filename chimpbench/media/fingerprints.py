"""Perceptual fingerprints of decoded media, which are robust to re-encoding. Only an excerpt is decoded."""

import base64
import hashlib
import json
import math
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import ExifTags, Image, ImageOps

from chimpbench.errors import MediaError
from chimpbench.files import hash_json
from chimpbench.media.audio import stream_audio
from chimpbench.media.container import get_video_stream, is_still, open_image, open_media, probe_media
from chimpbench.media.image import read_image
from chimpbench.media.video import read_frames

# Increment this when the computation changes. Fingerprints of different versions are not compared.
FINGERPRINT_VERSION = 1

SAMPLE_RATE = 8000
FFT_SIZE = 256
HOP_SIZE = 128
BAND_EDGES = np.array([4, 8, 12, 17, 22, 28, 35, 43, 52, 63, 76, 91, 108])  # FFT bins: 125 to 3,375 Hz
BAND_COUNT = len(BAND_EDGES) - 1
# In hops. The steps lengthen, so that a clip of one second has enough of them and 15 s have only 64.
STEP_EDGES = np.r_[0, np.repeat([4, 8, 16, 32], 16).cumsum()]
AUDIO_SAMPLE_COUNT = 17 * SAMPLE_RATE
MAX_LEADING_SILENCE_SECONDS = 300
SILENCE_AMPLITUDE = 1e-4
LEVELS_PER_DECIBEL = 4

MAX_VIDEO_SECONDS = 64
MAX_FRAME_COUNT = 8
FRAME_OFFSET_SECONDS = 0.013  # not on a frame boundary at any common frame rate
FRAME_SIZE = 16
IMAGE_SIZE = 32
MIN_CONTRAST = 1  # a standard deviation in grey levels; a blank image has less


def _make_empty_array() -> np.ndarray:
    return np.zeros((0, 0), np.uint8)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """The fields of a modality that is absent, silent or blank are empty.

    Attributes:
        duration: Seconds; 0 for an image.
        band_levels: Uint8 [steps, bands]: the audio's power, in quarter decibels, with the peak at 255.
        onset: Seconds of silence before the first step.
        thumbnails: Uint8 [frames, pixels]: the image, or the video's frames, in grey.
        frame_step: Seconds between those frames, a power of 2.
        exact_digest: A hash of the image's pixels, the video's first packets, or a short file's samples.
        encoding_digest: A hash of the image's size and compression parameters.
        capture_digest: A hash of the image's EXIF capture time.
        pixel_samples: Uint8 [rows, columns]: single pixels of a JPEG image, which include sensor noise.
    """

    duration: float = 0.0
    band_levels: np.ndarray = field(default_factory=_make_empty_array)
    onset: float = 0.0
    thumbnails: np.ndarray = field(default_factory=_make_empty_array)
    frame_step: float = 0.0
    exact_digest: str = ""
    encoding_digest: str = ""
    capture_digest: str = ""
    pixel_samples: np.ndarray = field(default_factory=_make_empty_array)

    def to_text(self) -> str:
        """Serialize to ASCII with no whitespace."""
        fields = json.dumps(
            [FINGERPRINT_VERSION, vars(self)], default=np.ndarray.tolist, separators=(",", ":")
        )
        return base64.b64encode(zlib.compress(fields.encode())).decode()

    @classmethod
    def from_text(cls, text: str) -> "Fingerprint":
        """Parse the result of `to_text`. Raise ValueError if it is corrupt or of another version."""
        try:
            version, fields = json.loads(zlib.decompressobj().decompress(base64.b64decode(text), 2**16))
            if version != FINGERPRINT_VERSION:
                raise ValueError(f"fingerprint version {version} is not {FINGERPRINT_VERSION}")
            for name in ("band_levels", "thumbnails", "pixel_samples"):
                fields[name] = np.array(fields[name], np.uint8)
            return cls(**fields)
        except (zlib.error, KeyError, TypeError, OverflowError) as error:
            raise ValueError(f"corrupt fingerprint: {error}") from None


def compute_fingerprint(path: Path) -> Fingerprint:
    """Fingerprint an audio, video or image file. A stream that cannot be decoded contributes nothing."""
    fingerprint = Fingerprint()
    try:
        if is_still(path):
            return _compute_image_fingerprint(path)
        media_info = probe_media(path)
    except MediaError:
        return fingerprint
    fingerprint = replace(fingerprint, duration=media_info.duration)
    if media_info.channels:
        fingerprint = replace(fingerprint, **_compute_audio_fields(path, media_info.duration))
    if media_info.has_video:
        fingerprint = replace(fingerprint, **_compute_video_fields(path, media_info.duration))
    return fingerprint


def _read_audio_excerpt(path: Path, duration: float) -> tuple[int, np.ndarray]:
    """Return the count of leading silent samples, and up to `AUDIO_SAMPLE_COUNT` samples after them."""
    silent_count = 0
    excerpt = np.zeros(0, np.float32)
    # Stopping before the stream ends leaves the warnings about the file to the code that uses its audio.
    last_index = (duration - 0.1) * SAMPLE_RATE
    for decoded in stream_audio(path, SAMPLE_RATE):
        block = np.nan_to_num(decoded, posinf=0.0, neginf=0.0)
        if not len(excerpt):
            audible = np.flatnonzero(np.abs(block) > SILENCE_AMPLITUDE)
            first_index = int(audible[0]) if len(audible) else len(block)
            silent_count += first_index
            block = block[first_index:]
        excerpt = np.concatenate([excerpt, block])
        if len(excerpt) >= AUDIO_SAMPLE_COUNT or silent_count + len(excerpt) >= last_index:
            break
        if silent_count > MAX_LEADING_SILENCE_SECONDS * SAMPLE_RATE:
            break
    return silent_count, excerpt[:AUDIO_SAMPLE_COUNT]


def _find_onset(samples: np.ndarray) -> int:
    """Return the index at which 10 ms of background energy has accumulated, which skips a codec's delay."""
    power = np.square(samples, dtype=np.float64)
    block_power = power[: len(power) // FFT_SIZE * FFT_SIZE].reshape(-1, FFT_SIZE).mean(axis=1)
    background_power = max(np.quantile(block_power[:32], 0.4), 1e-5 * block_power.max())
    return int(np.searchsorted(power.cumsum(), background_power * 0.01 * SAMPLE_RATE))


def _compute_audio_fields(path: Path, duration: float) -> dict[str, Any]:
    try:
        silent_count, samples = _read_audio_excerpt(path, duration)
    except MediaError:
        return {}
    if len(samples) < 8 * FFT_SIZE or np.ptp(samples[FFT_SIZE:-FFT_SIZE]) < SILENCE_AMPLITUDE:
        return {}
    fields: dict[str, Any] = {}
    if len(samples) < AUDIO_SAMPLE_COUNT:
        fields["exact_digest"] = hash_json([silent_count, hashlib.sha256(samples.tobytes()).hexdigest()])
    onset_index = _find_onset(samples)
    if len(samples) - onset_index < 8 * FFT_SIZE:
        return fields
    windows = sliding_window_view(samples[onset_index:], FFT_SIZE)[::HOP_SIZE]
    spectrum = np.abs(np.fft.rfft(windows * np.hanning(FFT_SIZE))) ** 2
    band_power = np.add.reduceat(spectrum, BAND_EDGES, axis=1)[:, :-1]
    # Triangular weights over two steps make the levels insensitive to a small shift in time.
    edges = STEP_EDGES[len(band_power) > STEP_EDGES]
    hops = np.arange(len(band_power))
    weights = np.array([np.interp(hops, edges[i : i + 3], [0, 1, 0]) for i in range(len(edges) - 2)])
    step_power = weights @ band_power / weights.sum(axis=1, keepdims=True)
    levels = LEVELS_PER_DECIBEL * 10 * np.log10(step_power + 1e-20)
    fields["band_levels"] = (levels - levels.max() + 255).clip(0).round().astype(np.uint8)
    fields["onset"] = (silent_count + onset_index) / SAMPLE_RATE
    return fields


def _compute_video_fields(path: Path, duration: float) -> dict[str, Any]:
    # A power of 2, so that two copies whose durations differ slightly still share every other frame.
    seconds = min(max(duration - 0.1, 0.1), MAX_VIDEO_SECONDS)
    frame_step = 2.0 ** math.ceil(math.log2(seconds / MAX_FRAME_COUNT))
    times = np.arange(0, seconds, frame_step) + FRAME_OFFSET_SECONDS
    thumbnails: list[np.ndarray] = []
    try:
        for frame in read_frames(path, np.column_stack([times, times])):
            while len(thumbnails) < len(times) and frame.end > times[len(thumbnails)]:
                thumbnails.append(_make_thumbnail(frame.resize_image(8 * FRAME_SIZE), FRAME_SIZE))
            if len(thumbnails) == len(times):
                break
        if not thumbnails or np.std(thumbnails) < MIN_CONTRAST:
            return {"exact_digest": ""}
        exact_digest = _hash_video_packets(path)
    except MediaError:
        return {}
    return {"thumbnails": np.array(thumbnails), "frame_step": frame_step, "exact_digest": exact_digest}


def _hash_video_packets(path: Path) -> str:
    hasher = hashlib.sha256()
    with open_media(path) as container:
        stream = get_video_stream(container)
        assert stream is not None
        packets = container.demux(stream)
        for _, packet in zip(range(25 * MAX_VIDEO_SECONDS), packets, strict=False):
            hasher.update(bytes(packet))
    return hasher.hexdigest()[:24]


def _compute_image_fingerprint(path: Path) -> Fingerprint:
    with open_image(path) as stored:
        quantization = getattr(stored, "quantization", None)
        # WebP does not expose its quality, so two such files may have been compressed differently.
        encoding_digest = "" if stored.format == "WEBP" else hash_json([sorted(stored.size), quantization])
        capture_time = stored.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        if quantization:
            stored.draft("RGB", (8 * IMAGE_SIZE, 8 * IMAGE_SIZE))
            image = ImageOps.exif_transpose(stored).convert("RGB")
        else:
            image = read_image(path)
    thumbnail = _make_thumbnail(image, IMAGE_SIZE)
    if thumbnail.std() < MIN_CONTRAST:
        return Fingerprint()
    pixel_samples = _make_empty_array()
    if quantization:
        pixel_samples = np.asarray(image.resize((8, 8), Image.Resampling.NEAREST).convert("L"))
    return Fingerprint(
        thumbnails=thumbnail[None],
        exact_digest=hashlib.sha256(image.tobytes()).hexdigest()[:24],
        encoding_digest=encoding_digest,
        capture_digest=hash_json(capture_time) if capture_time else "",
        pixel_samples=pixel_samples,
    )


def _make_thumbnail(image: Image.Image, size: int) -> np.ndarray:
    return np.asarray(image.convert("L").resize((size, size), Image.Resampling.BILINEAR)).ravel()
