"""Encoding frames and audio as an H.264 and AAC file that browsers can play."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from PIL import Image

from chimpbench.files import write_atomically

TICKS_PER_SECOND = 90_000
DEFAULT_FPS = 25
AUDIO_OPTIONS = {"aac_coder": "fast"}
PREVIEW_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23"}  # for videos that are not model inputs


def write_mp4(
    path: Path,
    frames: Iterable[tuple[float, Image.Image | av.VideoFrame]],
    audio_blocks: Iterable[np.ndarray] | None,
    sample_rate: int,
    options: Mapping[str, str],
) -> None:
    """Write an MP4 file atomically.

    Args:
        path: The output file.
        frames: (time in seconds, RGB image or frame), ascending from 0. All have the same even dimensions.
        audio_blocks: Consecutive mono float32 blocks from time 0, with NaN in gaps. None writes no audio.
        sample_rate: The sample rate of `audio_blocks`, in Hz.
        options: Encoder options for libx264.
    """
    frames = iter(frames)
    first_frame = next(frames)
    time_base = Fraction(1, TICKS_PER_SECOND)
    blocks = iter(() if audio_blocks is None else audio_blocks)
    written_sample_count = 0
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path), "w", "mp4", {"movflags": "+faststart"}) as container,
    ):
        video_format: dict[str, Any] = {
            "width": first_frame[1].width,
            "height": first_frame[1].height,
            "pix_fmt": "yuv420p",
            "time_base": time_base,
        }
        video_stream: Any = container.add_stream("libx264", DEFAULT_FPS, dict(options), **video_format)
        if isinstance(first_frame[1], av.VideoFrame) and not first_frame[1].format.is_rgb:
            video_stream.codec_context.colorspace = first_frame[1].colorspace
        audio_stream: Any = None
        if audio_blocks is not None:
            bit_rate = 3 * min(sample_rate, 32_000)
            audio_stream = container.add_stream(
                "aac", sample_rate, AUDIO_OPTIONS, layout="mono", bit_rate=bit_rate
            )

        def write_audio_until(seconds: float) -> None:
            nonlocal written_sample_count
            while written_sample_count < seconds * sample_rate and (block := next(blocks, None)) is not None:
                samples = av.AudioFrame.from_ndarray(np.nan_to_num(block)[None], format="fltp", layout="mono")
                samples.sample_rate = sample_rate
                samples.pts = written_sample_count
                written_sample_count += len(block)
                container.mux(audio_stream.encode(samples))

        for time, image in chain([first_frame], frames):
            write_audio_until(time)
            frame = image
            if isinstance(frame, Image.Image):
                frame = av.VideoFrame.from_ndarray(np.asarray(frame), format="rgb24")
            frame.pict_type = PictureType.NONE  # the encoder would otherwise copy a decoded frame's type
            frame.pts = round(time * TICKS_PER_SECOND)
            frame.time_base = time_base
            container.mux(video_stream.encode(frame))
        write_audio_until(np.inf)
        container.mux(video_stream.encode() + (audio_stream.encode() if audio_stream else []))
