"""How an encoder's input is aligned with the points that it scores. This imports no torch.

An *input step* is one column of a backbone's input, such as a spectrogram frame or a video frame. An *output
step* is one column of its feature map.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class TemporalGeometry:
    """The properties of a backbone that running it in chunks depends on.

    Attributes:
        feature_dim: The number of features of an output step.
        output_stride: Input steps per output step.
        centre: The input step on which the first output step is centred.
        context: The radius of the receptive field, in output steps. None if the output depends on the whole
            input, as with attention, or on where the input starts.
    """

    feature_dim: int
    output_stride: int
    centre: float
    context: int | None


@dataclass(frozen=True)
class InputTiming:
    """The position of an encoder's input around scored points, in *samples*: audio samples or video frames.

    Attributes:
        rate: Samples per second.
        hop: Samples per input step of the backbone.
        window: Seconds pooled around each point.
        length: Samples in a chunk of fixed length, as used in training.
        geometry: The backbone's geometry.
    """

    rate: float
    hop: int
    window: float
    length: int
    geometry: TemporalGeometry

    @property
    def cell(self) -> int:
        """Samples per output step."""
        return self.geometry.output_stride * self.hop

    def get_fixed_interval(self, first_point_seconds: float) -> tuple[int, int]:
        """Return (start, stop) in samples of the fixed-length chunk whose first point is at this time."""
        start = round((first_point_seconds - self.window / 2) * self.rate)
        return start, start + self.length

    def get_interval_with_context(
        self, first_point_seconds: float, last_point_seconds: float
    ) -> tuple[int, int]:
        """Return (start, stop) in samples of the receptive field of the points between these times.

        Both are multiples of the output stride, so that all chunks share one grid of output steps.
        """
        assert self.geometry.context is not None
        # One more output step, since pooling interpolates and a spectrogram frame is wider than its hop.
        margin = (
            (self.geometry.context + 1) * self.cell
            + self.window / 2 * self.rate
            + self.geometry.centre * self.hop
        )
        start = first_point_seconds * self.rate - margin
        stop = last_point_seconds * self.rate + margin + self.cell
        return self.align_interval(start, stop)

    def align_interval(self, start: float, stop: float) -> tuple[int, int]:
        """Return an interval of samples, widened to whole output steps."""
        return math.floor(start / self.cell) * self.cell, math.ceil(stop / self.cell) * self.cell
