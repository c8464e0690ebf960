"""Features of consecutive frames of audio, for the call detector."""

from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torchaudio.transforms import Spectrogram

from chimpbench.config.constraints import NonNegativeFloat, PositiveFloat, validate_arguments
from chimpbench.errors import InputError
from chimpbench.networks.audio import FftSize, LogOffset, MelCount, SampleRate
from chimpbench.networks.backbones import ArchitectureConfig, hash_weights
from chimpbench.networks.base import Configurable
from chimpbench.networks.filterbank import build_filterbank
from chimpbench.study.frame_labels import FRAME_SAMPLES, SAMPLE_RATE

N_FFT = 400
MIN_POWER = 1e-7  # about that of 16-bit rounding


class FrontEnd(Configurable):
    """Converts a waveform [margin + frames * frame_samples + margin] to features [frames, feature_dim].

    Attributes:
        feature_dim: The number of features of a frame.
        sample_rate: The rate in Hz to which audio is resampled.
        frame_samples: The length of a frame, which is even. By default it is 20 ms.
        margin: The extra samples that it takes at each end, so that features are centred on their frames.
        context: The extra frames that it is given at each end of a chunk, whose features are discarded.
    """

    feature_dim: int
    sample_rate = SAMPLE_RATE
    frame_samples = FRAME_SAMPLES
    margin = 0
    context = 0

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate

    @cached_property
    def architecture_config(self) -> ArchitectureConfig:
        """Plain data that covers all that affects the features, as a cache key."""
        return {"config": self.export_config(), "weights": hash_weights(self)}

    def freeze_weights(self) -> None:
        """Stop training any weights."""
        self.eval().requires_grad_(False)

    def optimize_for_inference(self, dtype: torch.dtype) -> "FrontEnd":
        """Return an equivalent front end that is faster, and may compute in `dtype`."""
        return self


class WaveformFrontEnd(FrontEnd):
    """Uses the samples of each frame as its features."""

    feature_dim = FRAME_SAMPLES

    def __init__(self) -> None:
        super().__init__()

    def forward(self, waveform: Tensor) -> Tensor:
        return waveform.view(-1, FRAME_SAMPLES)


class SpectrogramFrontEnd(FrontEnd):
    """The power spectrum of a window that is centred on each frame. None selects a parameter's default.

    Args:
        n_mels: The number of mel bands. None gives a feature for each FFT bin.
        log: Whether to take the logarithm.
        sample_rate: In Hz; by default 16,000.
        n_fft: The length of the window, in samples; by default 400.
        hop_length: The length of a frame, in samples; by default 320.
        f_min: The lowest frequency of the mel bands, in Hz; by default 0.
        f_max: The highest; by default half of `sample_rate`.
        corner_hz: See `WarpedMelScale`; by default the bands are on Slaney's mel scale.
        log_offset: The magnitude whose square is added to the power before the logarithm.
    """

    @validate_arguments
    def __init__(
        self,
        n_mels: MelCount | None = None,
        log: bool = True,
        sample_rate: SampleRate | None = None,
        n_fft: FftSize | None = None,
        hop_length: Annotated[int, Field(ge=8, multiple_of=2)] | None = None,
        f_min: NonNegativeFloat | None = None,
        f_max: PositiveFloat | None = None,
        corner_hz: PositiveFloat | None = None,
        log_offset: LogOffset | None = None,
    ) -> None:
        super().__init__()
        n_fft = n_fft or N_FFT
        self.sample_rate = sample_rate or SAMPLE_RATE
        self.frame_samples = hop_length or FRAME_SAMPLES
        if n_fft < self.frame_samples or n_fft % 2:
            raise InputError(
                f"model.features.fft={n_fft} must be even, and at least hop ({self.frame_samples})."
            )
        self.margin = (n_fft - self.frame_samples) // 2
        self.feature_dim = n_mels or n_fft // 2 + 1
        self.log = log
        self.min_power = MIN_POWER if log_offset is None else log_offset**2
        self.spectrum = Spectrogram(n_fft, hop_length=self.frame_samples, center=False)
        self.bands: nn.Module = nn.Identity()
        if n_mels:
            self.band_hz = (f_min or 0.0, f_max or float(self.sample_rate // 2))
            self.bands = build_filterbank(n_mels, self.sample_rate, n_fft, *self.band_hz, corner_hz, "slaney")

    def forward(self, waveform: Tensor) -> Tensor:
        power = self.bands(self.spectrum(waveform)).T
        return (power + self.min_power).log() if self.log else power
