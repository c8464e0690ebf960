"""Cutting clips from a recording, for manual annotation."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from chimpbench.files import write_atomically
from chimpbench.media.audio import NoAudioStreamError
from chimpbench.media.audio_readers import StreamingAudioReader
from chimpbench.media.container import probe_media
from chimpbench.media.mp4 import PREVIEW_ENCODER_OPTIONS, write_mp4
from chimpbench.media.video import Frame, read_frames
from chimpbench.report.overlay import Overlay

SAMPLE_RATE = 48_000


def write_clips(
    path: Path, intervals: np.ndarray, stems: Sequence[Path], overlay: Overlay | None
) -> list[tuple[float, Path]]:
    """Write a clip of each interval in one pass, and return each clip's start time in the recording and path.

    Args:
        path: The recording.
        intervals: [n, 2] seconds, sorted and disjoint.
        stems: The path of each clip, without a suffix.
        overlay: Draws on the frames of an MP4 clip. Without it, or without frames, a clip is a WAV file.
    """
    media_info = probe_media(path)
    has_video = overlay is not None and media_info.has_video
    audio_reader = StreamingAudioReader(path, SAMPLE_RATE, "mix") if media_info.channels else None
    frame_groups = _group_frames_by_interval(path, intervals) if has_video else iter(())
    group_index, frames = next(frame_groups, (-1, None))
    clips = []
    for index, ((start_time, end_time), stem) in enumerate(zip(intervals.tolist(), stems, strict=True)):
        if overlay and frames and index == group_index:
            first_frame = next(frames)
            start_time = first_frame.time  # a clip can only start on a frame
            clip_path = stem.with_suffix(".mp4")
            annotated_frames = overlay.draw_frames(chain([first_frame], frames))
            images = ((time - start_time, image) for time, image in annotated_frames)
            blocks = None
            if audio_reader:
                samples = _read_samples(audio_reader, start_time, end_time)
                blocks = np.array_split(samples, 1 + len(samples) // SAMPLE_RATE)
            write_mp4(clip_path, images, blocks, SAMPLE_RATE, PREVIEW_ENCODER_OPTIONS)
            group_index, frames = next(frame_groups, (-1, None))
        elif audio_reader is None:
            raise NoAudioStreamError("has no sound track")
        else:
            clip_path = stem.with_suffix(".wav")
            samples = np.nan_to_num(_read_samples(audio_reader, start_time, end_time))
            with write_atomically(clip_path) as partial_path:
                wavfile.write(partial_path, SAMPLE_RATE, (samples.clip(-1, 1) * 32767).astype(np.int16))
        clips.append((round(start_time, 6), clip_path))
    return clips


def _read_samples(reader: StreamingAudioReader, start_time: float, end_time: float) -> np.ndarray:
    return reader.read(round(start_time * SAMPLE_RATE), round((end_time - start_time) * SAMPLE_RATE))


def _group_frames_by_interval(path: Path, intervals: np.ndarray) -> Iterator[tuple[int, Iterator[Frame]]]:
    """Yield the index and the frames of each interval that has any."""
    boundaries = np.maximum.accumulate(intervals.ravel())

    def count_passed_boundaries(frame: Frame) -> int:
        return int(boundaries.searchsorted(frame.time + 1e-6))

    for boundary_count, frames in groupby(read_frames(path, intervals), count_passed_boundaries):
        if boundary_count == len(boundaries):
            return
        if boundary_count % 2:
            yield boundary_count // 2, frames
