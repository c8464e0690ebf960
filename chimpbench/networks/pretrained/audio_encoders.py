"""Audio encoders on a pretrained backbone: fine-tuned, frozen, or replaced by stored embeddings.

A *cell* is the interval of a recording that one cached feature vector describes.
"""

import math
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from chimpbench.config.constraints import Channel, PositiveInt, validate_arguments
from chimpbench.errors import InputError
from chimpbench.files import hash_json
from chimpbench.networks.audio import MIN_SILENCE_SECONDS, SILENCE_FRAME_SECONDS, BaseAudioEncoder
from chimpbench.networks.backbones import hash_weights
from chimpbench.networks.encoder import DEFAULT_CHUNK_POINT_COUNT, Pooling, StrideSeconds, WindowSeconds
from chimpbench.networks.pretrained.base import AudioBackbone
from chimpbench.networks.pretrained.standardizer import FeatureStandardizer
from chimpbench.networks.pretrained.stored_embeddings import StoredEmbeddings
from chimpbench.networks.silence import detect_silence
from chimpbench.networks.temporal_geometry import TemporalGeometry

# The columns that follow a cell's features: the fraction of it that has audio, and 1 if that is silent.
COVERAGE_COLUMN = -2
SILENCE_COLUMN = -1
EXTRA_COLUMN_COUNT = 2
MIN_FRAMES_FOR_STD = 4
SILENCE_MARGIN_SECONDS = 0.25


class FineTunedAudioEncoder(BaseAudioEncoder):
    """Trains a pretrained audio model together with the head.

    Args:
        backbone: The model. It must give frames.
        channel: See `BaseAudioEncoder`, also for the remaining parameters.
    """

    @validate_arguments
    def __init__(
        self,
        backbone: AudioBackbone,
        channel: Channel = "mix",
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        rate = backbone.sample_rate
        super().__init__(rate, channel, window_seconds, stride_seconds, pooling, chunk_point_count)
        if backbone.frame_samples is None or not any(True for _ in backbone.parameters()):
            raise InputError(f"{type(backbone).__name__} cannot be fine-tuned. Use model.audio.frozen=true.")
        self.backbone = backbone
        self._segment_samples = _round_down(backbone.segment_samples, backbone.frame_samples)
        geometry = TemporalGeometry(backbone.feature_dim, output_stride=1, centre=0.5, context=None)
        self.timing = self._build_timing(rate, backbone.frame_samples, geometry)

    def list_backbones(self) -> list[nn.Module]:
        return [self.backbone]

    def extract_features(self, inputs: Tensor) -> Tensor:
        segments = inputs[:, 0].split(self._segment_samples, dim=1)
        features = torch.cat([self.backbone.embed_segments(segment) for segment in segments], dim=1)
        return layer_norm(features.float(), features.shape[2:]).transpose(1, 2)


class CellAudioEncoder(BaseAudioEncoder):
    """Pools the cells [batch, cells, features + 2] of a recording, which are NaN where it has no audio.

    Attributes:
        cell_samples: The length of a cell. The first starts at sample 0.
    """

    frozen = True
    cell_samples: int

    def configure_cells(self, cell_samples: int, feature_dim: int) -> None:
        """Set the timing and create the standardizer. A subclass's constructor calls this."""
        self.cell_samples = cell_samples
        self.standardizer = FeatureStandardizer(feature_dim)
        geometry = TemporalGeometry(feature_dim, output_stride=1, centre=0.0, context=0)
        # A chunk need not be a whole number of cells, since the reader rounds it outwards.
        self.timing = replace(self._build_timing(self.sample_rate, 1, geometry), hop=cell_samples)

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return standardized [batch, features, cells], and each cell's coverage as its pooling weight."""
        coverage = inputs[..., COVERAGE_COLUMN].nan_to_num()
        return self.standardizer(inputs[..., :COVERAGE_COLUMN], coverage > 0), coverage

    def extract_features(self, inputs: Tensor) -> Tensor:
        return inputs

    def forward(self, inputs: Tensor, valid_mask: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        # Pooling takes step i to be centred on sample i * hop, and a cell starts there.
        return super().forward(inputs, valid_mask, points - self.cell_samples / 2)

    def find_silent_points(self, waveforms: Tensor, points: Tensor) -> Tensor:
        """Return bool [batch, points]: whether no cell within half a stride of a point has a signal."""
        cells = waveforms
        half_stride = self.stride_seconds * self.sample_rate / 2
        offsets = points.new_tensor([-half_stride, 0, half_stride - 1])
        indices = ((points.round()[..., None] + offsets) // self.cell_samples).long()
        flags = cells[..., SILENCE_COLUMN].gather(1, indices.clamp(0, cells.shape[1] - 1).flatten(1))
        flags = flags.view_as(indices)
        return (flags != 0).all(dim=2) & (flags == 1).any(dim=2)


class FrozenAudioEncoder(CellAudioEncoder):
    """Trains only the head, on a pretrained model's features, which are computed once and cached.

    If the model gives frames, a cell is about one stride long, and has their mean and standard deviation.
    Otherwise it has the embedding of the segment that is centred on it.

    Args:
        backbone: The model.
        overlap: The fraction by which segments overlap, for a model that gives no frames.
        channel: See `BaseAudioEncoder`, also for the remaining parameters.

    Attributes:
        segment_samples: The length of one input of the backbone.
        step_samples: The samples from the start of a segment to the start of the next.
    """

    @validate_arguments
    def __init__(
        self,
        backbone: AudioBackbone,
        overlap: Annotated[float, Field(ge=0, le=0.95)] | None = None,
        channel: Channel = "mix",
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        rate = backbone.sample_rate
        super().__init__(rate, channel, window_seconds, stride_seconds, pooling, chunk_point_count)
        backbone.freeze_weights()
        self.backbone = backbone
        if backbone.frame_samples is None:
            self._cell_frames = 1
            self.segment_samples = backbone.segment_samples
            self.step_samples = round(self.segment_samples * (1 - (overlap or 0)))
            cell_samples = self.step_samples
        elif overlap:
            raise InputError(
                f"model.audio.overlap: {type(backbone).__name__} gives frames, so it needs none."
            )
        else:
            max_cell_samples = min(stride_seconds * rate + 1e-6, backbone.segment_samples)
            self._cell_frames = max(1, int(max_cell_samples // backbone.frame_samples))
            cell_samples = self._cell_frames * backbone.frame_samples
            self.segment_samples = _round_down(backbone.segment_samples, cell_samples)
            self.step_samples = self.segment_samples
        statistic_count = 2 if self._cell_frames >= MIN_FRAMES_FOR_STD else 1
        self.configure_cells(cell_samples, statistic_count * backbone.feature_dim)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self.backbone.eval()
        return self

    def hash_backbone(self) -> str:
        """Return a digest of all that affects `compute_cells`, as a cache key."""
        lengths = [self.segment_samples, self.step_samples, self.cell_samples]
        return hash_json([self.backbone.describe_computation(), hash_weights(self.backbone), lengths])

    def compute_cells(self, segment: Tensor) -> Tensor:
        """Return the cells [cells, features + 2] of one segment [segment_samples], NaN without audio."""
        margin = (self.segment_samples - self.step_samples) // 2
        step = segment[margin : margin + self.step_samples]
        coverage = step.isfinite().view(-1, self.cell_samples).float().mean(dim=1)
        cells = segment.new_full(
            (len(coverage), self.timing.geometry.feature_dim + EXTRA_COLUMN_COUNT), math.nan
        )
        if not coverage.any():
            return cells
        sample_count = int(segment.isfinite().nonzero()[-1]) + 1
        frames = self.backbone.embed_segments(segment[None, :sample_count].nan_to_num())[0].float()
        for index, cell_frames in enumerate(frames.split(self._cell_frames)):
            statistics = [cell_frames.mean(dim=0)]
            if self._cell_frames >= MIN_FRAMES_FOR_STD:
                statistics.append((cell_frames - statistics[0]).square().mean(dim=0).sqrt())
            cells[index, :COVERAGE_COLUMN] = torch.cat(statistics)
        cells[:, COVERAGE_COLUMN] = coverage
        cells[:, SILENCE_COLUMN] = self._find_silent_cells(step)
        return cells.masked_fill(coverage[:, None] == 0, math.nan)

    def _find_silent_cells(self, waveform: Tensor) -> Tensor:
        """Return bool [cells]: whether every 10 ms frame that starts in a cell is silent."""
        frame_samples = self.silence_spectrum.n_fft
        is_silent = detect_silence(
            pad(waveform, (0, -len(waveform) % frame_samples), value=math.nan)[None],
            self.silence_spectrum,
            round(MIN_SILENCE_SECONDS / SILENCE_FRAME_SECONDS),
            round(SILENCE_MARGIN_SECONDS / SILENCE_FRAME_SECONDS),
        )[0]
        has_signal = is_silent.new_zeros(len(waveform) // self.cell_samples)
        has_signal[(~is_silent).nonzero() * frame_samples // self.cell_samples] = True
        return ~has_signal


class StoredAudioEncoder(CellAudioEncoder):
    """Trains only the head, on embeddings that another program computed. A cell is one stride long.

    Args:
        backbone: The files.
        window_seconds: See `Encoder`, also for the remaining parameters.
    """

    @validate_arguments
    def __init__(
        self,
        backbone: StoredEmbeddings,
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        super().__init__(
            window_seconds=window_seconds,
            stride_seconds=stride_seconds,
            pooling=pooling,
            chunk_point_count=chunk_point_count,
        )
        self.backbone = backbone
        self.configure_cells(round(stride_seconds * self.sample_rate), backbone.feature_dim)


def _round_down(length: int, unit: int) -> int:
    return max(1, length // unit) * unit
