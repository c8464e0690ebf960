"""The base class of audio and visual encoders: which input a chunk of points needs, and how it is pooled."""

import math
from functools import cached_property
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from chimpbench.config.constraints import PositiveInt, validate_arguments
from chimpbench.networks.base import Configurable
from chimpbench.networks.pooling import AttentionWeights, pool_windows
from chimpbench.runtime.input_timing import InputTiming, TemporalGeometry

WindowSeconds = Annotated[float, Field(ge=0.01, le=3600)]
StrideSeconds = Annotated[float, Field(ge=0.01, le=60)]
Pooling = Literal["centred", "mean", "attention"]

DEFAULT_CHUNK_POINT_COUNT = 7  # the 3 s windows in 6 s, at a stride of 0.5 s


class Encoder(Configurable):
    """Embeds all scored points of a chunk in one pass. Subclass `BaseAudioEncoder` or `BaseVisualEncoder`.

    Args:
        window_seconds: The time that is pooled around each point.
        stride_seconds: The time between points.
        pooling: `mean` averages the window. `centred` also appends the mean of its middle stride.
            `attention` is as `centred`, with a learned weight for each step of the window.
        chunk_point_count: The number of points in a training chunk.

    Attributes:
        max_chunk_seconds: The input that one pass covers in prediction. Longer chunks repeat less context,
            but need more memory.
        accepts_input_transform: Whether `embed_batch` applies its `input_transforms` to the prepared input.
        frozen: Whether the backbone's features never change, so that they are cached and are its input.
    """

    max_chunk_seconds = 60.0
    frozen = False
    accepts_input_transform = True

    @validate_arguments
    def __init__(
        self,
        window_seconds: WindowSeconds = 3.0,
        stride_seconds: StrideSeconds = 0.5,
        pooling: Pooling = "centred",
        chunk_point_count: PositiveInt = DEFAULT_CHUNK_POINT_COUNT,
    ) -> None:
        super().__init__()
        self.window_seconds = window_seconds
        self.stride_seconds = stride_seconds
        self.pooling = pooling
        self.chunk_point_count = chunk_point_count

    @cached_property
    def timing(self) -> InputTiming:
        """The position of the input around scored points. Unless a subclass sets it, it is measured."""
        return self.measure_timing()

    @property
    def output_dim(self) -> int:
        """The size of a point's embedding."""
        return self.timing.geometry.feature_dim * len(self._list_pooling_seconds())

    def build_attention(self) -> None:
        """Create the layers of `pooling="attention"`, whose size is unknown until the backbone is built."""
        if self.pooling == "attention" and not hasattr(self, "attention"):
            self.attention = AttentionWeights(self.timing.geometry.feature_dim)

    def list_backbones(self) -> list[nn.Module]:
        """Return the pretrained modules that are trained, for `backbone_lr` and `trainable_blocks`."""
        return []

    def measure_timing(self) -> InputTiming:
        """Return the timing of `extract_features`, from its output for random input."""
        raise NotImplementedError

    def prepare_input(self, inputs: Tensor, valid_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the input of `extract_features`, zero where invalid, and its bool mask [batch, steps]."""
        raise NotImplementedError

    def extract_features(self, inputs: Tensor) -> Tensor:
        """Return [batch, feature_dim, output_steps] for the result of `prepare_input`."""
        raise NotImplementedError

    def forward(self, inputs: Tensor, valid_mask: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return embeddings [batch, points, output_dim], and bool [batch, points]: which had any input.

        Args:
            inputs: From `prepare_input`.
            valid_mask: From `prepare_input`.
            points: [batch, points], in samples from the start of the chunk.
        """
        timing = self.timing
        features = self.extract_features(inputs).float()
        point_steps = points / timing.hop

        def pool_features(values: Tensor, seconds: float) -> tuple[Tensor, Tensor]:
            window_steps = seconds * timing.rate / timing.hop
            return pool_windows(values, valid_mask, point_steps, window_steps, timing.geometry)

        with torch.autocast(features.device.type, enabled=False):
            pooled = [pool_features(features, seconds) for seconds in self._list_pooling_seconds()]
            embeddings = [means for means, _ in pooled]
            if self.pooling == "attention":
                weights = self.attention(features)
                weighted_means, _ = pool_features(features * weights, self.window_seconds)
                mean_weights, _ = pool_features(weights, self.window_seconds)
                embeddings[0] = weighted_means / mean_weights.clamp(min=1e-6)
        _, has_input = pooled[0]
        return torch.cat(embeddings, dim=2), has_input

    def _list_pooling_seconds(self) -> list[float]:
        # A window's mean is the same wherever in it an event lies, so its middle is also pooled separately.
        if self.pooling != "mean":
            return [self.window_seconds, self.stride_seconds]
        return [self.window_seconds]

    def _count_chunk_steps(self, rate: float, hop: int) -> int:
        """Return the number of input steps in a training chunk."""
        chunk_seconds = self.window_seconds + (self.chunk_point_count - 1) * self.stride_seconds
        return max(1, round(chunk_seconds * rate / hop))

    def _compute_max_output_stride(self, rate: float, hop: int) -> int:
        """Return the largest power of two, in input steps, at which neighbouring points still differ."""
        step_count = min(self.stride_seconds, self.window_seconds / 2) * rate / hop
        return 2 ** max(0, math.floor(math.log2(step_count) + 1e-6))

    def _build_timing(self, rate: float, hop: int, geometry: TemporalGeometry) -> InputTiming:
        chunk_length = self._count_chunk_steps(rate, hop) * hop
        return InputTiming(rate, hop, self.window_seconds, chunk_length, geometry)
