"""Reading chunks of a recording as a behaviour network's input, for both training and prediction."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from chimpbench.config.constraints import Channel
from chimpbench.media.audio import NoAudioStreamError
from chimpbench.media.audio_readers import AudioReader, CachedAudioReader, StreamingAudioReader
from chimpbench.media.batch_loading import NoVideoStreamError
from chimpbench.media.cache import Cache
from chimpbench.media.container import MediaInfo, probe_media
from chimpbench.media.crops import BoxEncoder, CropStore, cache_crops
from chimpbench.media.track_interpolation import get_track_intervals, smooth_and_pad_boxes
from chimpbench.media.video import Frame
from chimpbench.runtime.input_timing import InputTiming
from chimpbench.study.tracks import SCENE, Tracks, list_points_between, list_track_points

if TYPE_CHECKING:  # an exported network is run without torch
    from chimpbench.data.audio_cells import AudioCells, AudioCellSource
    from chimpbench.data.frozen_features import VisualFeatureSource
    from chimpbench.networks.behaviour import BehaviourNetwork
    from chimpbench.runtime.devices import DeviceExecutor

MIN_AUDIO_SECONDS = 0.125  # the spectrogram's reflection padding needs some samples

# One example, unbatched, with the keys of a `Batch`.
Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class InputSpec:
    """A behaviour network's input requirements. Unlike the network, it is cheap to send to a worker.

    Attributes:
        timings: By modality, for those in use.
        stride: Seconds between scored points.
        chunk_points: The number of points with a whole window in a training chunk.
        is_dense: True if one pass scores many points; False if each point has its own chunk.
        chunk_seconds: The default length of a scored chunk, if the encoders accept any length.
        channel: The audio channel.
        size: The width and height of a crop, in pixels.
        box_smoothing_seconds: The length of the moving average of a track's boxes.
        box_margin: Added to each edge of a box, as a fraction of its width or height.
        visual_features: Replaces crops with their features, for a frozen visual encoder.
        audio_cells: Replaces waveforms with their cells, for a frozen audio encoder.
    """

    timings: dict[str, InputTiming]
    stride: float
    chunk_points: int
    is_dense: bool
    chunk_seconds: float
    channel: Channel = "mix"
    size: int = 0
    box_smoothing_seconds: float = 0.0
    box_margin: float = 0.0
    visual_features: VisualFeatureSource | None = None
    audio_cells: AudioCellSource | None = None

    @classmethod
    def from_network(cls, network: BehaviourNetwork, executor: DeviceExecutor | None = None) -> InputSpec:
        """Return the requirements of `network`. `executor` computes any frozen features; None is the CPU."""
        from chimpbench.data.audio_cells import AudioCellSource
        from chimpbench.data.frozen_features import VisualFeatureSource
        from chimpbench.runtime.devices import DeviceExecutor

        executor = executor or DeviceExecutor.from_names("cpu")
        input_spec = cls(
            network.timings,
            network.stride_seconds,
            network.chunk_point_count,
            is_dense=network.scoring == "one_pass",
            chunk_seconds=min(encoder.max_chunk_seconds for _, encoder in network.iter_encoders()),
            channel=network.audio.channel if "audio" in network.modalities else "mix",
            audio_cells=AudioCellSource.from_encoder(getattr(network, "audio", None), executor),
        )
        if "visual" not in network.modalities:
            return input_spec
        return replace(
            input_spec,
            size=network.visual.image_size,
            box_smoothing_seconds=network.visual.box_smoothing_seconds,
            box_margin=network.visual.box_margin,
            visual_features=VisualFeatureSource.from_encoder(network.visual, executor),
        )

    @property
    def is_frozen(self) -> bool:
        """Whether every modality's input is features that never change."""
        sources = {"audio": self.audio_cells, "visual": self.visual_features}
        return all(sources[modality] is not None for modality in self.timings)

    @property
    def half_window(self) -> float:
        """Half of the shortest window, in seconds."""
        return min(timing.window for timing in self.timings.values()) / 2

    @property
    def training_chunk_seconds(self) -> float:
        return (self.chunk_points - 1) * self.stride + 2 * self.half_window

    @cached_property
    def training_offsets(self) -> np.ndarray:
        """The seconds from the centre of a training chunk's first whole window to each of its points."""
        # Points within half a window of a chunk's ends are included, since they need no more computation.
        edge_point_count = math.floor(self.half_window / self.stride + 1e-6) if self.is_dense else 0
        return np.arange(-edge_point_count, self.chunk_points + edge_point_count) * self.stride

    def open_crops(
        self,
        cache: Cache,
        path: Path,
        tracks: Tracks | None,
        frames: Iterator[Frame] | None = None,
        encode: BoxEncoder | None = None,
    ) -> CropStore:
        """Return the crops along the smoothed and padded `tracks`; see `cache_crops`."""
        return cache_crops(cache, path, tracks and self.transform_tracks(tracks), self.size, frames, encode)

    def transform_tracks(self, tracks: Tracks) -> Tracks:
        """Return `tracks` with the smoothed and padded boxes that are cropped."""
        return {track: list(map(self._transform_boxes, segments)) for track, segments in tracks.items()}

    def accepts_any_length(self, modality: str) -> bool:
        """Whether the scores of this modality's encoder are independent of the chunk length."""
        return self.is_dense and self.timings[modality].geometry.context is not None

    def count_scoring_points(self, seconds: float | None = None) -> int:
        """Return the points in a scored chunk of `seconds`, or in a training chunk if the length is fixed."""
        if not all(map(self.accepts_any_length, self.timings)):
            return self.chunk_points
        return max(1, round((seconds or self.chunk_seconds) / self.stride))

    def _transform_boxes(self, segment: np.ndarray) -> np.ndarray:
        return smooth_and_pad_boxes(segment, self.box_smoothing_seconds, self.box_margin)


class ChunkReader:
    """Reads chunks of one recording's audio and crops.

    Args:
        path: The recording.
        inputs: The network's input requirements.
        tracks: The subjects. None makes the whole scene the only subject.
        cache: Stores decoded audio and crops.
        stream: Do not cache the audio if it will be read only once, from start to end.
        media_info: The result of `probe_media`, if the caller has it.

    Raises:
        MediaError: The recording cannot be read, or has none of the network's modalities.
    """

    def __init__(
        self,
        path: Path,
        inputs: InputSpec,
        tracks: Tracks | None,
        cache: Cache,
        stream: bool = False,
        media_info: MediaInfo | None = None,
    ) -> None:
        self.path = path
        self.inputs = inputs
        self.tracks = tracks
        self.media_info = media_info or probe_media(path)
        self.audio_reader: AudioReader | None = None
        self.audio_cells: AudioCells | None = None
        self.crops: CropStore | None = None
        if "audio" in inputs.timings and self.media_info.channels:
            sample_rate = int(inputs.timings["audio"].rate)
            if inputs.audio_cells:
                self.audio_cells = inputs.audio_cells.open_recording(
                    path, self.media_info, inputs.channel, cache
                )
            elif stream and tracks is None:
                self.audio_reader = StreamingAudioReader(path, sample_rate, inputs.channel)
            else:
                self.audio_reader = CachedAudioReader(path, sample_rate, inputs.channel, cache)
        if "visual" in inputs.timings and self.media_info.has_video:
            self.crops = inputs.open_crops(cache, path, tracks)
        if not self.modalities:
            if "audio" in inputs.timings:
                raise NoAudioStreamError("has no sound track")
            raise NoVideoStreamError("has no video stream")

    @property
    def modalities(self) -> list[str]:
        """The network's modalities that this recording has."""
        sources = {"audio": self._audio, "visual": self.crops}
        return [modality for modality, source in sources.items() if source is not None]

    @property
    def _audio(self) -> AudioReader | AudioCells | None:
        return self.audio_reader or self.audio_cells

    @property
    def subjects(self) -> list[str]:
        """The track ids, or only `SCENE`."""
        return [SCENE] if self.tracks is None else sorted(self.tracks)

    def get_duration(self, limit: float = math.inf) -> float:
        """Return the longer of the audio and video durations. A stream is decoded only to `limit` seconds."""
        duration = self.crops.duration if self.crops else 0.0
        if audio := self._audio:
            duration = max(audio.count_samples(limit * audio.rate + 1) / audio.rate, duration)
        return duration

    def get_visible_intervals(self, track: str) -> np.ndarray:
        """Return float64 [intervals, 2]: the start and end of each interval in which `track` is visible."""
        if self.tracks is None:
            return np.array([[0.0, self.get_duration()]])
        return get_track_intervals(self.tracks[track])

    def list_points(self, track: str) -> np.ndarray:
        """Return every k for which `track` is scored at `k * stride` seconds."""
        if self.tracks is None:
            return np.array(list_points_between(0, self.get_duration(), self.inputs.stride))
        return list_track_points(self.tracks[track], self.inputs.stride)

    def iter_chunks(self, track: str, max_point_count: int) -> Iterator[np.ndarray]:
        """Yield the points of `track` in consecutive runs. A stream is decoded only to the end of each."""
        if self.tracks is not None:
            accepts_any_length = all(map(self.inputs.accepts_any_length, self.modalities))
            for run in split_consecutive(self.list_points(track)):
                if accepts_any_length:  # equal lengths balance the load of the threads
                    yield from np.array_split(run, math.ceil(len(run) / max_point_count))
                else:
                    yield from np.split(run, range(max_point_count, len(run), max_point_count))
            return
        stride = self.inputs.stride
        for start in count(0, max_point_count):
            stop = start + max_point_count
            stop = min(stop, list_points_between(0, self.get_duration(stop * stride), stride).stop)
            if stop <= start:
                return
            yield np.arange(start, stop)

    def read_scoring_example(self, track: str, points: np.ndarray) -> Example:
        """Return the input for `points`, one item of `iter_chunks`."""
        times = points * self.inputs.stride
        example: Example = {}
        for modality in self.modalities:
            start, stop = self.get_scoring_interval(modality, track, points)
            example |= self._read_modality(modality, track, start, stop, times)
        return example

    def get_scoring_interval(self, modality: str, track: str, points: np.ndarray) -> tuple[int, int]:
        """Return (start, stop) of the samples or frames that `read_scoring_example` reads."""
        first_time, last_time = points[[0, -1]] * self.inputs.stride
        timing = self.inputs.timings[modality]
        if not self.inputs.accepts_any_length(modality):
            return timing.get_fixed_interval(first_time)
        start, stop = timing.get_interval_with_context(first_time, last_time)
        min_start, max_stop = timing.align_interval(*self._get_input_range(modality, track, stop))
        start = max(start, min_start)
        return start, max(min(stop, max_stop), start + timing.cell)

    def read_training_example(
        self, track: str, start_time: float, times: np.ndarray, rng: np.random.Generator | None
    ) -> Example:
        """Return a chunk of the training length whose first whole window is centred on `start_time`."""
        example: Example = {}
        for modality, timing in self.inputs.timings.items():
            start, stop = timing.get_fixed_interval(start_time)
            example |= self._read_modality(modality, track, start, stop, times, rng)
        return example

    def _get_input_range(self, modality: str, track: str, limit: int) -> tuple[float, float]:
        """Return the range of samples or frames that exist. A stream is decoded only to sample `limit`."""
        rate = self.inputs.timings[modality].rate
        if modality == "audio" and self._audio:
            return 0, max(self._audio.count_samples(limit), MIN_AUDIO_SECONDS * rate)
        if self.tracks is None and self.crops:
            return 0, self.crops.duration * rate + 1
        intervals = self.get_visible_intervals(track)
        return intervals[0, 0] * rate, intervals[-1, 1] * rate + 1

    def _read_modality(
        self,
        modality: str,
        track: str,
        start: int,
        stop: int,
        times: np.ndarray,
        rng: np.random.Generator | None = None,
    ) -> Example:
        """Return the samples or frames from `start` to `stop`, and the positions of `times` in them."""
        rate = self.inputs.timings[modality].rate
        length = stop - start
        if modality == "audio" and self.inputs.audio_cells:
            return self._read_cells(self.inputs.audio_cells, start, length, times)
        example = {f"{modality}_points": (times * rate - start).astype(np.float32)}
        if modality == "audio":
            if self.audio_reader is None:
                return example | {"audio": np.full(length, np.nan, np.float32)}
            return example | {"audio": self.audio_reader.read(start, length)}
        frame_positions = np.arange(start, stop, dtype=float)
        if rng is not None:  # each training frame is drawn from its own time interval, as in the paper
            frame_positions += rng.uniform(-0.5, 0.5, length)
        indices = np.full(length, -1)
        if self.crops:
            indices = self.crops.find_nearest_crops(track, frame_positions / rate)
        return example | {"visual": self._read_frames(track, indices), "visual_present": indices >= 0}

    def _read_cells(self, source: AudioCellSource, start: int, length: int, times: np.ndarray) -> Example:
        """Return the cells that cover `length` samples from `start`: as many for any `start`."""
        first_cell = start // source.cell_samples
        cell_count = math.ceil(length / source.cell_samples) + 1
        if self.audio_cells:
            cells = self.audio_cells.read_cells(first_cell, cell_count)
        else:
            cells = np.full((cell_count, source.column_count), np.nan, np.float32)
        points = times * source.rate - first_cell * source.cell_samples
        return {"audio_points": points.astype(np.float32), "audio": cells}

    def _read_frames(self, track: str, indices: np.ndarray) -> np.ndarray:
        """Return the crops at `indices`, or their cached features. An index of -1 gives zeros."""
        visual_features = self.inputs.visual_features
        if visual_features:
            frames = np.zeros((len(indices), visual_features.feature_dim), np.float32)
        else:
            frames = np.zeros((len(indices), self.inputs.size, self.inputs.size, 3), np.uint8)
        visible_mask = indices >= 0
        if self.crops and visible_mask.any():
            if visual_features:
                frames[visible_mask] = visual_features.read(
                    self.path, self.crops, track, indices[visible_mask]
                )
            else:
                frames[visible_mask] = self.crops.read(track, indices[visible_mask])
        return frames


def split_consecutive(points: np.ndarray) -> Sequence[np.ndarray]:
    """Return the sorted integers `points` as runs of consecutive values."""
    return np.split(points, np.flatnonzero(np.diff(points) > 1) + 1) if len(points) else []
