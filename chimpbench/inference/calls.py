"""The predictor of the call detector, for recordings of any length."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, fields
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.config.constraints import Channel
from chimpbench.config.schemas import InferenceConfig
from chimpbench.console import track_progress
from chimpbench.data.frame_features import AudioFeatureCache, iter_scoring_windows
from chimpbench.errors import InputError
from chimpbench.inference.outputs import EmbeddingOutput, ScoreOutput
from chimpbench.inference.predictor import (
    ErrorExample,
    Predictor,
    RecordingPredictions,
    RenderedExample,
    reject_postprocessing,
)
from chimpbench.media.audio_readers import AudioReader, CachedAudioReader, StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.media.container import probe_media
from chimpbench.media.thumbnails import draw_spectrogram, draw_timeline, stack_images
from chimpbench.networks.calls import CallNetwork
from chimpbench.postprocessing.calls import CallDecoder, get_scored_intervals
from chimpbench.runtime.devices import DeviceExecutor
from chimpbench.runtime.execution import map_parallel
from chimpbench.study.frame_labels import FrameLabels
from chimpbench.study.labels import Intervals
from chimpbench.study.score_files import load_array, save_array
from chimpbench.study.tracks import SCENE, Tracks

FRAMES_PER_BATCH = 4096
GPU_BATCH_FACTOR = 8  # the number of recordings' batches that it merges
# An error example lasts this many median call durations, clipped to the range in frames.
EXAMPLE_CALL_COUNT = 15
EXAMPLE_FRAMES_RANGE = (100, 600)

# A function that returns a segment's features and their computation time, and the audio to detect silence in.
SegmentJob = tuple[Callable[[], tuple[np.ndarray, float]], np.ndarray]


class FeatureSegment(NamedTuple):
    """Front-end `features` [frames, feature_dim], and a bool [frames] mask of silence."""

    features: np.ndarray
    is_silent: np.ndarray


class ScoringWindow(NamedTuple):
    """A chunk of the training length. Frames outside `scored_frames` are only context."""

    features: np.ndarray
    is_silent: np.ndarray
    scored_frames: slice


class CallPredictor(Predictor):
    """Scores each frame, and decodes the scores into calls.

    Args:
        network: The trained network.
        decoder: Decodes its scores.
        cache: Stores audio and features unless `stream` is set.
        executor: Runs the network.
        batch_size: Chunks per batch; None selects it from the chunk length.
        channel: Overrides the channel that the network was trained on.
        stream: Decode audio directly from the file.
    """

    executor: DeviceExecutor
    scores_suffix = ".npy"

    def __init__(
        self,
        network: CallNetwork,
        decoder: CallDecoder,
        cache: Cache,
        executor: DeviceExecutor,
        batch_size: int | None = None,
        channel: Channel | None = None,
        stream: bool = True,
    ) -> None:
        self.network = network
        self.decoder = decoder
        self.executor = executor
        self.stream = stream
        self.channel = channel or network.channel
        self.feature_cache = AudioFeatureCache(network, executor, cache)
        executor.move_to_device(network)
        self.sample_rate = network.front_end.sample_rate
        self.frame_seconds = network.front_end.frame_seconds
        self.chunk_frame_count = network.chunk_frames
        self.batch_size = batch_size or max(1, FRAMES_PER_BATCH // self.chunk_frame_count)
        self._merged_batch_size = batch_size or GPU_BATCH_FACTOR * self.batch_size
        self._column_count = 1 + len(network.class_names)  # column 0 is background

    @classmethod
    def from_checkpoint(
        cls, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> "CallPredictor":
        """Build the predictor. Raises InputError if `config` sets a key that does not apply to this model."""
        reject_postprocessing(config)
        if config.chunk_seconds or set(config.modalities) - {"audio"}:
            raise InputError(
                "A call detector takes only audio, in chunks of its training length. "
                "Drop chunk= and modalities=."
            )
        network = cast(CallNetwork, checkpoint.network)
        overrides = config.model_dump(
            include={field.name for field in fields(CallDecoder)}, exclude_none=True
        )
        return cls(
            network,
            CallDecoder(**checkpoint.thresholds[network.level] | overrides),
            Cache.from_config(config.cache.directory, config.cache.max_gb),
            DeviceExecutor.from_names(config.device, config.precision),
            batch_size=config.batch_size,
            channel=config.channel,
            stream=stream,
        )

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            "classes": self.network.class_names,
            "level": self.network.level,
            "binary": self.network.binary,
            "calls": self.network.call_labels,
            "labels": self.network.frame_labels,
            "stride": self.frame_seconds,
            "channel": self.channel,
            "band_hz": self.network.find_band_hz(),
            "rule": asdict(self.decoder),
        }

    def open_audio(self, path: Path) -> AudioReader:
        """Open the selected channel of `path` at the front end's sample rate."""
        if self.stream:
            return StreamingAudioReader(
                path, self.sample_rate, self.channel, self.feature_cache.lookback_samples
            )
        return CachedAudioReader(path, self.sample_rate, self.channel, self.feature_cache.cache)

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        audio_reader = self.open_audio(path)
        save_array(scores_path, self._iter_score_blocks(audio_reader), self._column_count)
        duration_seconds = audio_reader.count_samples() / self.sample_rate
        self.executor.scored_seconds += duration_seconds
        return duration_seconds, ["audio"]

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        scores = load_array(scores_path, self._column_count)
        calls = self.decoder.decode_calls(scores, self.frame_seconds)
        events = pd.DataFrame(
            {
                "start": calls.intervals.start,
                "end": calls.intervals.end.clip(max=duration_seconds),
                "label": np.array(self.network.class_names, object)[calls.intervals.label],
                "score": calls.scores.round(6),
            }
        )
        scored_intervals = get_scored_intervals(scores, self.frame_seconds).clip(max=duration_seconds)
        return RecordingPredictions(events.assign(track=SCENE), {SCENE: scored_intervals})

    def predict_scores(self, path: Path, tracks: Tracks | None) -> ScoreOutput:
        scores = np.concatenate(list(self._iter_score_blocks(self.open_audio(path))), dtype=np.float32)
        return ScoreOutput(
            self._get_frame_centres(len(scores)), scores[:, 1:], list(self.network.class_names)
        )

    def compute_embeddings(self, path: Path, tracks: Tracks | None) -> EmbeddingOutput:
        audio_reader = self.open_audio(path)
        if self._has_whole_frame(audio_reader):
            blocks = [segment.features for segment in self._iter_segments(audio_reader)]
        else:
            blocks = [np.full((1, self.network.front_end.feature_dim), np.nan)]
        features = np.concatenate(blocks, dtype=np.float32)
        return EmbeddingOutput(self._get_frame_centres(len(features)), features)

    def render_error_example(self, example: ErrorExample) -> RenderedExample:
        """Render a spectrogram above timelines of the annotated and the predicted calls."""
        frame_labels = FrameLabels(example.annotations, self.network.binary)
        annotated_calls = frame_labels.get_calls(example.file)
        _, predicted_calls = example.predictions.get_event_calls(example.file, frame_labels.classes, None)
        call_durations = annotated_calls.end - annotated_calls.start
        median_seconds = float(np.median(call_durations)) if len(call_durations) else 0.0
        frame_count = np.clip(EXAMPLE_CALL_COUNT * median_seconds / self.frame_seconds, *EXAMPLE_FRAMES_RANGE)
        seconds = float(f"{frame_count * self.frame_seconds:.2g}")
        start_time = example.time - seconds / 2
        audio_reader = self.open_audio(example.path)
        samples = audio_reader.read(round(start_time * self.sample_rate), round(seconds * self.sample_rate))
        images = [
            draw_spectrogram(samples),
            _draw_calls("truth", annotated_calls, frame_labels.classes, start_time, seconds),
            _draw_calls("model", predicted_calls.intervals, frame_labels.classes, start_time, seconds),
        ]
        return RenderedExample(stack_images(images), seconds)

    def _has_whole_frame(self, audio_reader: AudioReader) -> bool:
        frame_samples = self.feature_cache.frame_samples
        return audio_reader.count_samples(frame_samples) >= frame_samples

    def _get_frame_centres(self, frame_count: int) -> np.ndarray:
        return ((np.arange(frame_count) + 0.5) * self.frame_seconds).round(6)

    def _iter_score_blocks(self, audio_reader: AudioReader) -> Iterator[np.ndarray]:
        """Yield consecutive blocks of scores, each [frames, 1 + classes]."""
        if not self._has_whole_frame(audio_reader):
            yield np.full((1, self._column_count), np.nan)
            return
        windows = self._iter_windows(self._iter_segments(audio_reader))
        while batch := list(islice(windows, self.batch_size)):
            yield self._score_batch(batch)

    def _iter_segments(self, audio_reader: AudioReader) -> Iterator[FeatureSegment]:
        feature_cache = self.feature_cache

        def prepare_job(frames: range) -> SegmentJob:
            silence_context = feature_cache.read_silence_context(audio_reader, frames)
            if self.stream:  # only this thread may read a stream
                segment_audio = feature_cache.read_segment_audio(audio_reader, frames)
                return partial(feature_cache.compute, *segment_audio), silence_context
            return partial(feature_cache.load_segment, audio_reader, frames), silence_context

        def run_job(job: SegmentJob) -> tuple[FeatureSegment, float]:
            compute_features, silence_context = job
            features, busy_seconds = compute_features()
            return FeatureSegment(features, feature_cache.find_silent_frames(silence_context)), busy_seconds

        path = audio_reader.path
        expected_count = probe_media(path).duration / self.network.feature_chunk_seconds
        results = map_parallel(run_job, map(prepare_job, feature_cache.iter_segments(audio_reader)))
        for segment, busy_seconds in track_progress(results, path.name, expected_count):
            self.executor.busy_seconds += busy_seconds
            yield segment

    def _iter_windows(self, segments: Iterable[FeatureSegment]) -> Iterator[ScoringWindow]:
        """Yield the windows of `iter_scoring_windows`, each as soon as its frames are buffered."""
        features = np.empty((0, self.network.front_end.feature_dim), np.float16)
        is_silent = np.empty(0, bool)
        buffer_start = 0
        scored_count = 0
        for segment in chain(segments, [None]):
            if segment is not None:
                features = np.concatenate([features, segment.features])
                is_silent = np.concatenate([is_silent, segment.is_silent])
            buffer_stop = buffer_start + len(features)
            for frames, scored in iter_scoring_windows(self.chunk_frame_count, buffer_stop, scored_count):
                if frames.stop == buffer_stop and segment is not None:
                    break  # the next segment may shift the last window
                rows = slice(frames.start - buffer_start, frames.stop - buffer_start)
                scored_frames = slice(scored.start - frames.start, scored.stop - frames.start)
                yield ScoringWindow(features[rows], is_silent[rows], scored_frames)
                scored_count = scored.stop
            dropped_count = max(0, scored_count - self.chunk_frame_count - buffer_start)
            features = features[dropped_count:]
            is_silent = is_silent[dropped_count:]
            buffer_start += dropped_count

    def _score_batch(self, windows: list[ScoringWindow]) -> np.ndarray:
        features = np.stack([window.features for window in windows])
        is_silent = np.stack([window.is_silent for window in windows])
        lengths = np.full(len(windows), features.shape[1])
        batch_scores = self.executor.run_batch(
            self._score_chunks,
            self._merged_batch_size,
            features=features,
            lengths=lengths,
            is_silent=is_silent,
        )
        return np.concatenate(
            [scores[window.scored_frames] for scores, window in zip(batch_scores, windows, strict=True)]
        )

    def _score_chunks(self, batch: Mapping[str, Tensor]) -> Tensor:
        return self.network.predict_scores(**batch)


def _draw_calls(
    title: str, calls: Intervals, class_names: list[str], start_time: float, seconds: float
) -> Image.Image:
    """Draw the calls within `seconds` of `start_time`, longest first so that nested calls stay visible."""
    calls = calls[(calls.end >= start_time) & (calls.start <= start_time + seconds)]
    calls = calls[np.argsort(calls.start - calls.end)]
    starts = (calls.start - start_time) / seconds
    ends = (calls.end - start_time) / seconds
    bars = [
        (start, end, label, class_names[label])
        for start, end, label in zip(starts, ends, calls.label, strict=True)
    ]
    return draw_timeline(title, bars)
