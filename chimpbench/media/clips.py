"""Cutting one short clip from anywhere in a recording, by seeking."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import av
import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.media.audio_excerpts import read_excerpt
from chimpbench.media.container import probe_media
from chimpbench.media.mp4 import write_mp4
from chimpbench.media.video import Frame, compute_scaled_size, read_frames_between

VIDEO_SAMPLE_RATE = 48_000


def write_video_clip(
    path: Path,
    interval: tuple[float, float],
    clip_path: Path,
    encoder_options: Mapping[str, str],
    channel: Channel = "mix",
    max_side: int | None = None,
    max_fps: float = np.inf,
) -> tuple[int, int]:
    """Write `interval` (seconds) as an MP4 file, and return the (width, height) of the recording's frames.

    Args:
        path: The video.
        interval: Its start becomes time 0 of the clip.
        clip_path: The output file.
        encoder_options: For libx264.
        channel: The audio channel.
        max_side: Larger frames are scaled down to this many pixels.
        max_fps: Frames are dropped to stay below this rate.
    """
    start, end = interval
    frames = read_frames_between(path, start, end)
    first_frame = next(frames)
    longer_side = min(max(first_frame.size), max_side or max(first_frame.size))
    audio_blocks = None
    if probe_media(path).channels:
        samples, _ = read_excerpt(path, start, end, channel, VIDEO_SAMPLE_RATE)
        audio_blocks = np.array_split(samples, 1 + len(samples) // VIDEO_SAMPLE_RATE)
    # H.264 needs even sides.
    width, height = (length + length % 2 for length in compute_scaled_size(first_frame.size, longer_side))
    clip_frames = _iter_clip_frames(chain([first_frame], frames), start, (width, height), 1 / max_fps)
    write_mp4(clip_path, clip_frames, audio_blocks, VIDEO_SAMPLE_RATE, encoder_options)
    return first_frame.size


def _iter_clip_frames(
    frames: Iterator[Frame], start: float, size: tuple[int, int], min_step_seconds: float
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield each frame at `size`, with its time in the clip."""
    previous_time = -np.inf
    for frame in frames:
        time = max(0.0, frame.time - start)
        if time - previous_time > max(min_step_seconds, 1e-3):
            previous_time = time
            yield time, frame.to_encoder_frame(size)
