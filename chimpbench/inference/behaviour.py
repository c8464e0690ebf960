"""The predictor of the audio, visual and audiovisual models."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from PIL import Image

from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.data.chunk_reader import ChunkReader
from chimpbench.errors import InputError, MediaError
from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.inference.exported_network import ExportedNetwork
from chimpbench.inference.outputs import EmbeddingOutput, ScoreOutput
from chimpbench.inference.predictor import (
    ErrorExample,
    Predictor,
    RecordingPredictions,
    RenderedExample,
    create_executor,
    reject_postprocessing,
    select_thresholds,
)
from chimpbench.media.audio_readers import StreamingAudioReader
from chimpbench.media.cache import Cache
from chimpbench.postprocessing.events import EventDecoder, to_intervals
from chimpbench.study.scores import TIME_DECIMALS, Scores
from chimpbench.study.tracks import Tracks

if TYPE_CHECKING:  # an exported network is run without torch
    from chimpbench.networks.behaviour import BehaviourNetwork

EXAMPLE_FRAME_COUNT = 5
MIN_EXAMPLE_SECONDS = 1.0
NO_POINTS_MESSAGE = "has no time point to score: the track is shorter than one stride"


class BehaviourPredictor(Predictor):
    """Scores each behaviour at each point of a scene or a track, and decodes the scores into events."""

    scores_suffix = ".csv"

    def __init__(self, inference: ChunkedInference, decoder: EventDecoder) -> None:
        self.inference = inference
        self.decoder = decoder
        self.executor = inference.executor
        self.class_names = inference.network.class_names
        self.stride_seconds = inference.input_spec.stride

    @classmethod
    def from_checkpoint(
        cls, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Self:
        """Build the predictor. Raises InputError if `config` sets a key that does not apply to this model."""
        reject_postprocessing(config)
        if config.smoothing:
            raise InputError(
                f"smoothing={config.smoothing} applies only to calls, since a behaviour's scores are already "
                "pooled over a window. Remove it."
            )
        network = cast("BehaviourNetwork", checkpoint.network)
        if not isinstance(network, ExportedNetwork):
            from chimpbench.networks.pretrained.stored_embeddings import open_stored_embeddings

            open_stored_embeddings(network, config.embeddings_directory)
        inference = ChunkedInference(
            network,
            Cache.from_config(config.cache.directory, config.cache.max_gb),
            create_executor(network, config),
            batch_size=config.batch_size,
            chunk_seconds=config.chunk_seconds,
            channel=config.channel,
            modalities=config.modalities,
            stream=stream,
        )
        thresholds = select_thresholds(checkpoint, config.threshold)
        return cls(inference, EventDecoder(thresholds, config.merge_gap or 0.0, config.min_length or 0.0))

    @property
    def metadata(self) -> dict[str, Any]:
        metadata = {
            "classes": self.class_names,
            "stride": self.stride_seconds,
            "channel": self.inference.input_spec.channel,
            "band_hz": self.inference.network.find_band_hz(),
            **asdict(self.decoder),
        }
        if label_column := self.inference.network.label_column:
            metadata["label_column"] = label_column
        return metadata

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        reader = self.inference.open_recording(path, tracks)
        self.inference.score_recording(reader).save(scores_path)
        return reader.get_duration(), reader.modalities

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        scores = Scores.load(scores_path, self.stride_seconds, self.class_names)
        return self.decode_scores(scores, scores_path, duration_seconds)

    def decode_scores(
        self, scores: Scores, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        """Decode the `scores` that were read from `scores_path`."""
        stride = self.stride_seconds
        scored_intervals = {}
        for track, (points, values) in scores.subjects.items():
            scored_times = points[~np.isnan(values[:, 0])] * stride
            scored_intervals[track] = to_intervals(scored_times, stride, duration_seconds)
        return RecordingPredictions(self.decoder.decode_events(scores, duration_seconds), scored_intervals)

    def predict_scores(self, path: Path, tracks: Tracks | None) -> ScoreOutput:
        with self._open_with_temporary_cache(path, tracks) as reader:
            subjects = self.inference.score_recording(reader).subjects
        if not subjects:
            raise MediaError(NO_POINTS_MESSAGE)
        ((points, scores),) = subjects.values()
        return ScoreOutput(self._to_seconds(points), scores, list(self.class_names))

    def compute_embeddings(self, path: Path, tracks: Tracks | None) -> EmbeddingOutput:
        with self._open_with_temporary_cache(path, tracks) as reader:
            chunks = list(self.inference.iter_embeddings(reader))
        if not chunks:
            raise MediaError(NO_POINTS_MESSAGE)
        points = np.concatenate([chunk.points for chunk in chunks])
        return EmbeddingOutput(self._to_seconds(points), np.concatenate([chunk.values for chunk in chunks]))

    def render_error_example(self, example: ErrorExample) -> RenderedExample:
        """Render a row of crops above a spectrogram, for one window."""
        from chimpbench.media.thumbnails import draw_spectrogram, stack_images  # matplotlib is slow to import

        seconds = max(MIN_EXAMPLE_SECONDS, self.inference.network.window_seconds)
        start_time = example.time - seconds / 2
        reader = self.inference.open_recording(example.path, example.tracks)
        images = []
        if crops := reader.crops:
            times = start_time + (np.arange(EXAMPLE_FRAME_COUNT) + 0.5) * seconds / EXAMPLE_FRAME_COUNT
            if not crops.duration:  # an image
                times = np.zeros(1)
                seconds = 0.0
            crop_indices = crops.find_nearest_crops(example.track, times)
            size = self.inference.network.visual.image_size
            frames = np.zeros((len(times), size, size, 3), np.uint8)
            visible_mask = crop_indices >= 0
            frames[visible_mask] = crops.read(example.track, crop_indices[visible_mask])
            images.append(Image.fromarray(np.hstack(list(frames))))
        audio_reader = reader.audio_reader
        if reader.audio_cells:
            audio_reader = StreamingAudioReader(example.path, reader.audio_cells.rate, reader.inputs.channel)
        if audio_reader:
            samples = audio_reader.read(
                round(start_time * audio_reader.rate), round(seconds * audio_reader.rate)
            )
            images.append(draw_spectrogram(samples))
        return RenderedExample(stack_images(images), seconds)

    @contextmanager
    def _open_with_temporary_cache(self, path: Path, tracks: Tracks | None) -> Iterator[ChunkReader]:
        """Open `path` without adding to the shared cache, where a temporary file's crops would stay."""
        with TemporaryDirectory(prefix="chimpbench-") as directory:
            yield self.inference.open_recording(path, tracks, Cache.from_config(directory))

    def _to_seconds(self, points: np.ndarray) -> np.ndarray:
        return np.round(points * float(self.stride_seconds), TIME_DECIMALS)
