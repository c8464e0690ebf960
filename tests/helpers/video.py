"""Small videos with known contents, encoded with PyAV."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

WIDTH = 160
HEIGHT = 120
FPS = 25
DURATION_SECONDS = 4
FLASH_START_SECONDS = 2.0
FLASH_END_SECONDS = 2.2
SAMPLE_RATE = 48_000
BEEP_HZ = 1000
AUDIO_CODECS = {".mp4": "aac", ".mov": "aac", ".ts": "aac", ".mts": "ac3", ".mpg": "mp2"}

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample media in ../shared is absent")


def write_video(
    path: Path,
    images: Iterable[np.ndarray],
    *,
    rate: int = FPS,
    ticks: Sequence[int] | None = None,
    start: float = 0.0,
    waveform: np.ndarray | None = None,
    audio_offset: float = 0.0,
    codec: str = "libx264",
    options: Mapping[str, str] | None = None,
    container_options: Mapping[str, str] | None = None,
    rotation: int = 0,
    mirror: bool = False,
    interlaced: bool = False,
    pixel_aspect: Fraction = Fraction(1),
    full_range: bool = False,
    colorspace: str = "itu601",
) -> Path:
    """Write RGB uint8 [height, width, 3] `images` in the container format that the suffix of `path` names.

    Args:
        ticks: Each image's time in units of 1 / `rate`; 0, 1, 2, ... by default.
        start: Seconds added to every timestamp. In MP4, an edit list hides frames before time 0.
        waveform: Mono float32 at `SAMPLE_RATE`, which starts `audio_offset` seconds after the video.
        rotation: Degrees anticlockwise by which a player rotates the frames, before it applies `mirror`.
    """
    frames = [
        av.VideoFrame.from_ndarray(image, format="rgb24").reformat(
            format="yuv420p", dst_colorspace=colorspace, dst_color_range="JPEG" if full_range else "MPEG"
        )
        for image in images
    ]
    default_options = {"g": "50", "bf": "2"} | (
        {"preset": "veryfast", "crf": "12"} if codec == "libx264" else {}
    )
    if interlaced:
        default_options |= {"flags": "+ildct+ilme", "x264-params": "tff=1"}
    with av.open(path, "w", container_options=dict(container_options or {})) as container:
        video = container.add_stream(codec, rate, options=default_options | dict(options or {}))
        encoder = video.codec_context
        encoder.width = frames[0].width
        encoder.height = frames[0].height
        encoder.thread_count = 1
        encoder.color_range = frames[0].color_range
        encoder.colorspace = frames[0].colorspace
        encoder.sample_aspect_ratio = pixel_aspect
        if rotation or mirror:
            video.set_display_rotation(rotation, hflip=mirror)
        packets = [] if waveform is None else _encode_audio(container, path, waveform, start + audio_offset)
        for tick, frame in zip(ticks or range(len(frames)), frames, strict=True):
            frame.pts = tick + round(start * rate)
            frame.time_base = Fraction(1, rate)
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _encode_audio(container, path: Path, waveform: np.ndarray, start: float) -> list[av.Packet]:
    stream = container.add_stream(
        AUDIO_CODECS.get(path.suffix.lower(), "pcm_s16le"), SAMPLE_RATE, layout="mono"
    )
    packets = []
    for start_sample in range(0, len(waveform), 1920):
        frame = av.AudioFrame.from_ndarray(
            waveform[None, start_sample : start_sample + 1920].astype("f4"), format="fltp", layout="mono"
        )
        frame.sample_rate = SAMPLE_RATE
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = start_sample + round(start * SAMPLE_RATE)
        packets += stream.encode(frame)
    return packets + stream.encode()


def write_flash_and_beep(path: Path, *, vfr: bool = False, audio: bool = True, **video_options) -> Path:
    """Write 4 s of black video at 25 fps, with a white flash and a 1 kHz beep from 2.0 to 2.2 s.

    Args:
        vfr: Keep only every fifth frame of the first second, so that the flash is frame 30 of 80.
        video_options: Passed to `write_video`. `start=10` in a `.ts` is a late start; `start=-0.6` in an
            `.mp4` is a clip trimmed without re-encoding, with flash and beep at 1.4 s; `audio_offset=0.5`
            in an `.mkv` moves the beep to 2.5 s.
    """
    ticks = [tick for tick in range(DURATION_SECONDS * FPS) if not vfr or tick >= FPS or tick % 5 == 0]
    images = [
        make_grey_image(255 if FLASH_START_SECONDS <= tick / FPS < FLASH_END_SECONDS else 0) for tick in ticks
    ]
    times = np.arange(DURATION_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    beep = 0.5 * np.sin(2 * np.pi * BEEP_HZ * times)
    beep[(times < FLASH_START_SECONDS) | (times >= FLASH_END_SECONDS)] = 0
    return write_video(
        path, images, ticks=ticks, waveform=beep.astype(np.float32) if audio else None, **video_options
    )


def make_grey_image(level: int, width: int = WIDTH, height: int = HEIGHT) -> np.ndarray:
    return np.full((height, width, 3), level, np.uint8)


def make_patch_image(x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
    """Return a black image with a white rectangle."""
    image = make_grey_image(0)
    image[y1:y2, x1:x2] = 255
    return image


def find_patch_box(image: np.ndarray) -> tuple[int, int, int, int]:
    """Return the bounding box (x1, y1, x2, y2) of the bright pixels."""
    rows, columns = np.nonzero(image.mean(axis=2) > 128)
    return int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1


def corrupt_packets(path: Path, indices: Iterable[int]) -> Path:
    """Overwrite the video packets at `indices` of an MP4 or AVI file, leaving the container intact."""
    with av.open(path) as container:
        byte_ranges = [(packet.pos, packet.size) for packet in container.demux(video=0)]
    with path.open("r+b") as file:
        for offset, size in (byte_ranges[index] for index in indices):
            file.seek(offset)
            file.write(b"\xff" * size)
    return path


def truncate_file(path: Path, fraction: float) -> Path:
    """Truncate `path` to `fraction` of its size."""
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])
    return path
