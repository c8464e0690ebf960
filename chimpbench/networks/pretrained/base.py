"""The contract of a pretrained audio or video model, whatever its source."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor

from chimpbench.config.constraints import NonNegativeInt
from chimpbench.networks.base import Configurable

# One layer, or several whose outputs are concatenated. 0 is the input of the first.
Layers = NonNegativeInt | Annotated[list[NonNegativeInt], Field(min_length=1)]
SegmentSeconds = Annotated[float, Field(ge=0.1, le=300)]


class Backbone(Configurable):
    """A pretrained model whose features may be cached."""

    def describe_computation(self) -> object:
        """Return plain data that covers all that affects the features, besides the weights."""
        config = self.export_config()
        # A model has the same features under any name or path.
        return {key: value for key, value in config.items() if key != "backbone"}


class AudioBackbone(Backbone):
    """Converts waveforms [batch, samples], with a full scale of 1, to features [batch, frames, feature_dim].

    It applies the preprocessing that its weights expect, and pads its input if they need a fixed length.

    Attributes:
        sample_rate: The rate of the waveforms, in Hz.
        feature_dim: The number of features of a frame.
        segment_samples: The longest input.
        frame_samples: The samples between frames. None if there is one frame for a whole segment.
    """

    sample_rate: int
    feature_dim: int
    segment_samples: int
    frame_samples: int | None = None

    def freeze_weights(self) -> None:
        """Stop training the weights. A subclass may also replace layers with faster, untrainable ones."""
        self.eval().requires_grad_(False)

    def embed_segments(self, waveforms: Tensor) -> Tensor:
        """Call the backbone, and repeat or drop its last frames so that they cover exactly `waveforms`."""
        features = self(waveforms)
        frame_count = math.ceil(waveforms.shape[1] / (self.frame_samples or self.segment_samples))
        if features.shape[1] >= frame_count:
            return features[:, :frame_count]
        return features[:, [min(index, features.shape[1] - 1) for index in range(frame_count)]]


class VideoBackbone(Backbone):
    """Converts normalized clips [batch, 3, frames, height, width] to features [batch, steps, feature_dim].

    The number of frames is a multiple of `step_frames`.

    Attributes:
        image_size: The height and width of a frame, in pixels.
        mean: The RGB mean that its weights expect, for values from 0 to 1.
        std: The matching standard deviation.
        feature_dim: The number of features of a step.
        segment_frames: The most frames in a clip.
        step_frames: The frames per output step.
    """

    image_size: int
    mean: list[float]
    std: list[float]
    feature_dim: int
    segment_frames: int
    step_frames: int = 1

    def embed_segments(self, clips: Tensor) -> Tensor:
        """Return [batch, frames, feature_dim] for clips of up to `segment_frames`: each frame's step."""
        frame_count = clips.shape[2]
        if remainder := frame_count % self.step_frames:
            clips = repeat_last_frame(clips, frame_count + self.step_frames - remainder)
        return self(clips).repeat_interleave(self.step_frames, dim=1)[:, :frame_count]


def repeat_last_frame(clips: Tensor, frame_count: int) -> Tensor:
    """Extend clips [batch, 3, frames, height, width] to `frame_count` frames."""
    return clips[:, :, [min(index, clips.shape[2] - 1) for index in range(frame_count)]]
