"""The call detector's frozen frame features, computed in the same segments for training and prediction."""

import copy
import math
from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import torch

from chimpbench.data.frozen_features import LOST_FEATURES_MESSAGE, MAX_FEATURE_VALUE, STORAGE_DTYPE
from chimpbench.errors import InputError
from chimpbench.media.audio_readers import AudioReader
from chimpbench.media.cache import Cache
from chimpbench.networks.backbones import hash_weights
from chimpbench.networks.calls import CallNetwork
from chimpbench.networks.front_ends import FrontEnd
from chimpbench.networks.silence import detect_silence
from chimpbench.networks.spectrum import PowerSpectrum
from chimpbench.runtime.devices import DeviceExecutor

SECONDS_DTYPE = np.dtype("<f4")  # a cache entry starts with the seconds that it took to compute
# A pause between two notes is not silence, and neither is the margin in which a call fades out.
MIN_SILENCE_FRAMES = 50
SILENCE_MARGIN_FRAMES = 10
SILENCE_RADIUS_FRAMES = MIN_SILENCE_FRAMES + SILENCE_MARGIN_FRAMES


class AudioFeatureCache:
    """Runs a front end on each segment of a recording, without padding, which would change its output.

    Args:
        network: Supplies the front end, and the segment length `feature_chunk_seconds`.
        executor: Runs the front end. Its precision applies only to a speech model.
        cache: Stores the segments' features for all epochs and runs.

    Attributes:
        is_frozen: False if the front end is trained, so that examples hold audio in place of features.
        frame_samples: The length of a frame.
        size: The number of features of a frame.
        lookback_samples: How far before a segment's start its input may begin.
    """

    def __init__(self, network: CallNetwork, executor: DeviceExecutor, cache: Cache) -> None:
        front_end = network.front_end if network.frozen else copy.deepcopy(network.front_end)
        front_end = front_end.optimize_for_inference(executor.dtype)
        executor.move_to_device(front_end)
        self._front_end: FrontEnd | None = front_end
        self._executor = executor
        self._margin_samples = network.front_end.margin
        self._context_frames = network.front_end.context
        self._segment_frames = max(1, round(network.feature_chunk_seconds / network.front_end.frame_seconds))
        self._cache_key = {
            "features": network.front_end.architecture_config,
            "precision": executor.precision,
            "chunk": self._segment_frames,
        }
        if not network.frozen:  # its weights have changed since it was built
            self._cache_key["weights"] = hash_weights(network.front_end)
        self.is_frozen = network.frozen
        self.cache = cache
        self.frame_samples = network.front_end.frame_samples
        self.size = network.front_end.feature_dim
        lookback_frames = max(self._context_frames, SILENCE_RADIUS_FRAMES)
        self.lookback_samples = lookback_frames * self.frame_samples + self._margin_samples

    def iter_segments(self, reader: AudioReader) -> Iterator[range]:
        """Yield each segment's frames, decoding little beyond them. A short remainder extends the last."""
        for start in count(0, self._segment_frames):
            limit = start + self._segment_frames * 3 // 2 + 1
            frame_count = self.count_frames(reader, limit)
            if frame_count < limit:
                yield range(start, frame_count)
                return
            yield range(start, start + self._segment_frames)

    def read_segment_audio(self, reader: AudioReader, segment: range) -> tuple[np.ndarray, slice]:
        """Return the samples of `segment` with their context, and its slice of their frames."""
        start = max(0, segment.start - self._context_frames)
        stop = self.count_frames(reader, segment.stop + self._context_frames)
        return self.read_audio(reader, start, stop - start), slice(
            segment.start - start, segment.stop - start
        )

    def read_audio(self, reader: AudioReader, start_frame: int, frame_count: int) -> np.ndarray:
        """Return the samples of these frames, with the front end's margin at each end."""
        sample_count = frame_count * self.frame_samples + 2 * self._margin_samples
        return reader.read(start_frame * self.frame_samples - self._margin_samples, sample_count)

    def compute(self, samples: np.ndarray, frames: slice) -> tuple[np.ndarray, float]:
        """Return float16 [frames, features], NaN for a frame without audio, and the seconds that it took."""
        front_end = self._front_end
        if front_end is None:
            raise InputError(LOST_FEATURES_MESSAGE)

        def run_front_end(waveform: torch.Tensor) -> torch.Tensor:
            return front_end(waveform)[frames].clamp(-MAX_FEATURE_VALUE, MAX_FEATURE_VALUE).half()

        executor = DeviceExecutor(self._executor.device, self._executor.precision)  # with its own timer
        with torch.autocast(executor.device.type, enabled=False):
            features = executor(run_front_end, np.nan_to_num(samples))
        inner_samples = samples[self._margin_samples : len(samples) - self._margin_samples]
        frame_samples = inner_samples.reshape(-1, self.frame_samples)[frames]
        features[np.isnan(frame_samples).all(axis=1)] = np.nan
        return features, executor.busy_seconds

    def load_segment(self, reader: AudioReader, segment: range) -> tuple[np.ndarray, float]:
        """Return the result of `compute` for `segment`, from the cache if it is there."""

        def write_features(file: BinaryIO) -> None:
            features, seconds = self.compute(*self.read_segment_audio(reader, segment))
            file.write(np.array(seconds, SECONDS_DTYPE).tobytes() + features.tobytes())

        cache_key = self._cache_key | {"channel": reader.channel, "first": segment.start}
        with self.cache.open_entry(reader.path, cache_key, write_features) as file:
            payload = file.read()
        seconds = float(np.frombuffer(payload, SECONDS_DTYPE, 1)[0])
        features = np.frombuffer(payload, STORAGE_DTYPE, offset=SECONDS_DTYPE.itemsize)
        return features.reshape(-1, self.size), seconds

    def read_features(self, reader: AudioReader, segments: list[range], frames: range) -> np.ndarray:
        """Return float16 [frames, features], from those of `segments` that contain `frames`."""
        start_index = min(frames.start // self._segment_frames, len(segments) - 1)
        selected = segments[start_index : frames[-1] // self._segment_frames + 1]
        features = np.concatenate([self.load_segment(reader, segment)[0] for segment in selected])
        return features[frames.start - selected[0].start :][: len(frames)]

    def read_silence_context(self, reader: AudioReader, frames: range) -> np.ndarray:
        """Return the samples of `frames`, and of `SILENCE_RADIUS_FRAMES` before and after them."""
        frame_count = len(frames) + 2 * SILENCE_RADIUS_FRAMES
        return reader.read(
            (frames.start - SILENCE_RADIUS_FRAMES) * self.frame_samples, frame_count * self.frame_samples
        )

    def find_silent_frames(self, samples: np.ndarray) -> np.ndarray:
        """Return bool [frames] for the samples from `read_silence_context`; see `detect_silence`."""
        # Half frames, which resolve clicks.
        audio = torch.from_numpy(samples)[None]
        spectrum = PowerSpectrum(self.frame_samples // 2, self.frame_samples // 2)
        is_silent = detect_silence(audio, spectrum, 2 * MIN_SILENCE_FRAMES, 2 * SILENCE_MARGIN_FRAMES)
        return is_silent[0, ::2][SILENCE_RADIUS_FRAMES:-SILENCE_RADIUS_FRAMES].numpy()

    def count_frames(self, reader: AudioReader, limit: float = math.inf) -> int:
        """Return the recording's number of frames, including a partial last one, but at most `limit`."""
        return math.ceil(reader.count_samples(limit * self.frame_samples) / self.frame_samples)

    def __getstate__(self) -> dict[str, Any]:
        # Loader workers only read, and could not use the GPU.
        return self.__dict__ | {"_front_end": None}


def iter_scoring_windows(
    chunk_frames: int, frame_count: int, start_frame: int = 0
) -> Iterator[tuple[range, range]]:
    """Yield overlapping chunks of `chunk_frames`, each with the frames that it scores, from `start_frame`."""
    context_frames = chunk_frames // 6
    while start_frame < frame_count:
        start = max(0, min(start_frame - context_frames, frame_count - chunk_frames))
        stop = min(frame_count, start + chunk_frames)
        scored_frames = range(start_frame, stop if stop == frame_count else stop - context_frames)
        yield range(start, stop), scored_frames
        start_frame = scored_frames.stop
