"""Decoding short intervals of a recording at its own sample rate, by seeking."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from chimpbench.config.constraints import Channel
from chimpbench.errors import MediaError
from chimpbench.media.audio import select_channel
from chimpbench.media.container import get_clock_origin, open_media, probe_media
from chimpbench.media.downmix import Downmixer

PREROLL_SECONDS = 0.1  # lossy decoders need some packets after a seek before their output is valid
VIDEO_PREROLL_SECONDS = (
    1.0  # a video file is searched by its frames, and its audio may be stored ahead of them
)


def iter_excerpts(
    path: Path, intervals: Iterable[tuple[float, float]], channel: Channel, max_sample_count: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the float32 samples and the sample rate of each interval. Raises MediaError.

    Unlike `stream_audio`, this does not track dropouts, so it suits statistics and not scoring.

    Args:
        path: An audio or video file that has an audio stream.
        intervals: (start, end) in seconds. One that cannot be decoded gives fewer samples, or none.
        channel: A 1-based channel number, or `mix`.
        max_sample_count: Only the middle of a longer interval is decoded.
    """
    with open_media(path) as container:
        origin = _find_origin(path, container)
        sample_rate = container.streams.audio[0].codec_context.sample_rate
        for start, end in intervals:
            seconds = min(end - start, max_sample_count / sample_rate)
            start_time = origin + (start + end - seconds) / 2
            channels, _ = _decode_interval(container, start_time, start_time + seconds, sample_rate)
            if not len(channels):
                yield np.empty(0, np.float32), sample_rate
            else:
                yield select_channel(channels, channel, Downmixer(sample_rate)), sample_rate


def read_excerpt(
    path: Path, start: float, end: float, channel: Channel, sample_rate: int | None = None
) -> tuple[np.ndarray, int]:
    """Return float32 samples from `start` to `end` seconds, and their rate. Missing audio is 0.

    `sample_rate` is by default the file's. Raises MediaError.
    """
    with open_media(path) as container:
        origin = _find_origin(path, container)
        sample_rate = sample_rate or container.streams.audio[0].codec_context.sample_rate
        channels, delay_count = _decode_interval(container, origin + start, origin + end, sample_rate)
    samples = np.zeros(max(1, round((end - start) * sample_rate)), np.float32)
    channels = channels[: max(0, len(samples) - delay_count)]
    if len(channels):
        samples[delay_count:][: len(channels)] = select_channel(channels, channel, Downmixer(sample_rate))
    elif not probe_media(path).has_video:
        raise MediaError(f"its audio cannot be decoded at {start:g} s")
    return np.nan_to_num(samples), sample_rate


def _find_origin(path: Path, container: InputContainer) -> float:
    """Return the raw timestamp of time 0, in seconds."""
    stream = container.streams.audio[0]
    origin = get_clock_origin(path)
    return float((stream.start_time or 0) * (stream.time_base or 0)) if origin is None else origin


def _decode_interval(
    container: InputContainer, start_time: float, end_time: float, sample_rate: int
) -> tuple[np.ndarray, int]:
    """Return float32 [samples, channels] between two raw timestamps, up to any damaged packet.

    Also return the number of samples by which the audio starts after `start_time`.
    """
    stream = container.streams.audio[0]
    resampler = av.AudioResampler("flt", stream.codec_context.layout, sample_rate)
    preroll_seconds = VIDEO_PREROLL_SECONDS if container.streams.video else PREROLL_SECONDS
    blocks = []
    first_time = math.inf
    try:
        container.seek(int(max(0.0, start_time - preroll_seconds) * av.time_base))
        for frame in container.decode(stream):
            if frame.time is None or frame.time >= end_time:
                break
            if frame.time + frame.samples / frame.sample_rate <= start_time:
                continue
            first_time = min(first_time, frame.time)
            blocks += [block.to_ndarray().reshape(block.samples, -1) for block in resampler.resample(frame)]
    except (av.FFmpegError, ValueError):  # the resampler raises ValueError if the format changes
        pass
    if not blocks:
        return np.empty((0, 1), np.float32), 0
    skipped_count = round((start_time - first_time) * sample_rate)
    samples = np.concatenate(blocks)[max(0, skipped_count) :][: round((end_time - start_time) * sample_rate)]
    return samples, max(0, -skipped_count)
